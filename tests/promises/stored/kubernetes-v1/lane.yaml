apiVersion: lanewright.dev/v1
kind: Lane
metadata:
  name: chat
spec:
  engine: llama.cpp
  image: ghcr.io/ggml-org/llama.cpp:server-cuda-b9222
  model: /models/chat.gguf
  knobs:
    max_context: 8192
    gpu_layers: all
  resources:
    limits: {nvidia.com/gpu: 1} # or amd.com/gpu
  placement:
    node: gpu-a
    runtime_class: nvidia
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
  volume:
    claim: models # or host_path: /srv/models
  secrets:
    env:
      HF_TOKEN: {name: hub, key: token}
  twin:
    node: gpu-b
  canaries:
    promote: true
    args: [--rope-freq-base]
