# Two lanes that take turns on one device:
#   lanewright plan chat.yaml writer.yaml
#   lanewright serve chat.yaml writer.yaml
name: chat
engine: llama.cpp
model: HuggingFaceTB/SmolLM2-135M-Instruct
knobs:
  max_context: 4096
  max_sequences: 2
serve:
  aliases: [gpt-4o-mini]  # for clients whose model name cannot be changed
  retired: [chat-2025]    # gets a 400 that names this lane
  group: gpu0
  min_awake: 30           # a conversation is not interrupted by every request for the other lane
