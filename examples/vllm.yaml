# yaml-language-server: $schema=../docs/lane.schema.json
#
# Needs `vllm` on the PATH, or a build section:
#   lanewright canary examples/vllm.yaml --set kv_cache_dtype=fp8_e4m3

name: chat
engine: vllm
model: HuggingFaceTB/SmolLM2-135M-Instruct   # a hub id, perhaps with @revision, or a folder of safetensors

knobs:
  max_context: 8192
  max_sequences: 32
  max_batch_tokens: 2048
  prefix_caching: true
  kv_cache_dtype: auto
  memory_utilization: 0.4    # of the device's total; below a half, both twins can stay up together
  # kv_cache_bytes: 4GiB     # takes the place of memory_utilization
  # speculation: ngram       # or draft, mtp, eagle3, none
  # speculative_tokens: 3
  # lookup_window: 4
  # graph_capture_sizes: [4, 8, 16]   # with speculation, multiples of speculative_tokens + 1
  # attention_backend: FLASH_ATTN
  # tensor_parallel: 2
  # sleep_mode: true
  # scheduling_policy: priority
  # mamba_cache_mode: align  # hybrid models only
  # ssm_state_dtype: float32
  # adapters: {voice: ./adapters/voice}

args: ["--generation-config", "vllm"]   # passed through; a canary proves those that it changes

# env:
#   HF_TOKEN: ${HF_TOKEN}    # taken from your environment, and masked wherever it would be shown or stored

# build:
#   executable: ~/venvs/vllm/bin/vllm
#
# Or a container:
# build:
#   container:
#     image: vllm/vllm-openai:v0.32.0
#     gpus: all
#     options: [--ipc, host]

# twin:
#   device: 1                # a GPU that production does not use
