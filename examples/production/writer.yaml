name: writer
engine: llama.cpp
model: HuggingFaceTB/SmolLM2-360M-Instruct
knobs:
  max_context: 8192
serve:
  group: gpu0
  idle_timeout: 300  # gives its memory back when nobody uses it
