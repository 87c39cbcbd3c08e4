# yaml-language-server: $schema=../docs/lane.schema.json
#
# Runs as it is, on any machine:
#   lanewright canary examples/llamacpp.yaml --set kv_cache_dtype=q8_0

name: chat
engine: llama.cpp
# A local GGUF, a hub GGUF as owner/repo:Q4_K_M, or a Llama-architecture safetensors model, which is converted.
model: HuggingFaceTB/SmolLM2-135M-Instruct

knobs:
  max_context: 4096          # for each request; the engine gets this times max_sequences
  max_sequences: 1           # slots
  prefix_caching: true
  kv_cache_dtype: f16        # both K and V; a quantised type needs flash attention
  flash_attention: true
  max_batch_tokens: 2048
  micro_batch_tokens: 512
  # gpu_layers: all
  # cpu_expert_layers: 12
  # tensor_split: [3, 1]
  # threads: 8
  # host_cache_mib: 2048     # host memory for prompts that have left their slots
  # speculation: draft       # or ngram, mtp, none
  # speculative_tokens: 8
  # draft_model: ./small.gguf
  # idle_sleep_seconds: 300
  # projector: ./mmproj.gguf
  # chat_template_file: ./template.jinja
  # lora: [./voice.gguf]

# Any other flag is passed through. A canary of one, as with --flag=--temp=0.2, shows whether it took effect.
# args: ["--rope-freq-base", "100000"]

# With no build, a pinned llama.cpp is installed from conda-forge.
# build:
#   version: 8646
#   # or: executable: ~/llama.cpp/build/bin/llama-server

# With one GPU, production has to leave it while the twins run.
# twin:
#   production:
#     stop: systemctl stop llama-server
#     start: systemctl start llama-server

# The default margins.
gate:
  slowdown: 0.15
  recall_drop: 0.10
  kl: 0.01
  likelihood_drop: 0.05
  turn: {new_tokens: 64, output_tokens: 64}
