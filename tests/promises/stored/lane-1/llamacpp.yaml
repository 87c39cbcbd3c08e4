version: 1
name: chat
engine: llama.cpp
model: owner/repo:Q4_K_M
knobs:
  max_context: 8192
  max_sequences: 2
  prefix_caching: true
  host_cache_mib: 2048
  kv_cache_dtype: q8_0
  flash_attention: true
  gpu_layers: 20
  tensor_split: [3, 1]
  speculation: ngram
  speculative_tokens: 8
  threads: 4
args: [--rope-freq-base, "100000"]
env: {GGML_CUDA_FORCE_MMQ: "1"}
build: {version: "9222"}
twin:
  device: 0,1
  schedule: turns
  share_device: false
  production: {stop: systemctl stop llama, start: systemctl start llama}
  boot_timeout: 300
  request_timeout: 120
gate:
  slowdown: 0.1
  recall_drop: 0.05
  distance: 0.04
  likelihood_drop: 0.03
  depth: 4096
  turn: {prefix_tokens: 2000, new_tokens: 100, output_tokens: 200}
serve:
  aliases: [default]
  retired: [chat-old]
  device: "0"
  group: card
  min_awake: 30
  idle_timeout: 900
  sleep: stop
  schedule: turns
  queue_size: 64
  queue_timeout: 300
  drain_timeout: 120
