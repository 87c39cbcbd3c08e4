name: writer
engine: vllm
model: owner/repo
knobs:
  max_context: 32768
  prefix_caching: true
  kv_cache_dtype: fp8
  speculation: ngram
  speculative_tokens: 3
  memory_utilization: 0.8
  scheduling_policy: priority
build:
  launcher:
    start: ssh {host} vllm serve {model} --port {port} {args}
    stop: ssh {host} pkill -f port.{port}
twin: {host: me@spare}
serve: {host: me@main}
