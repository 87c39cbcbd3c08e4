# lanewright psyche run --pair --cast examples/casts/harbour.yaml
# Every key may be left out.

names: [Wren, Tamsin]
opening: You step off the night ferry in a town that you left twenty years ago.

budget_tokens: 2500    # each journal's size
reply_tokens: 60       # above 60, replies are no longer held to one sentence
memory_tokens: 120     # of reminiscences in one prompt

voices:
  Shadow:
    temperature: 1.0
    # model: larger-model
    # adapter: bronte
  Child:               # a new voice needs a role
    role: You are small and curious, and notice what grown people walk past.
    question: What do you want to ask? Write one short question.

order: [Shadow, Child, Ego, Anima, Self, Persona]
speaker: Persona

narrator:
  temperature: 0.8

presets:
  fog: Fog rolls in from the harbour, and the far end of the street is gone.
