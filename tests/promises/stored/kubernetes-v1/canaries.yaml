apiVersion: lanewright.dev/v1
kind: Canary
metadata:
  name: smaller-cache
spec:
  lane: chat
  change:
    knobs: {kv_cache_dtype: q8_0}
  promote: true
---
apiVersion: lanewright.dev/v1
kind: Canary
metadata:
  name: speculation
spec:
  lane: chat
  change:
    knobs: {speculation: ngram}
  parked:
    reason: It breaks tool calls in this build.
    image: ghcr.io/ggml-org/llama.cpp:server-cuda
    every: 86400
