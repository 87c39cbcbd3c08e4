version: 1
names: [Wren, Yew]
opening: The ferry is late, and fog lies on the harbour.
budget_tokens: 330
reply_tokens: 24
memory_tokens: 60
voices:
  Child: {role: You are small and curious., question: What do you see?, temperature: 0.4, reply_tokens: 20}
order: [Child, Persona]
speaker: Persona
narrator: {temperature: 0.8, budget_tokens: 400}
presets: {bell: A bell rings across the water.}
