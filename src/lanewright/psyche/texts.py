"""The default voices, prompts and events, which a cast file can override."""

NARRATOR = "Narrator"
WORLD = "World"
NOTE = "Note"  # the guardrails, in the Narrator's journal

NAMES = ("Ash", "Birch")
SPEAKER = "Persona"
OPENING = "You wake in a lighthouse. The lamp is out, and a boat is drifting toward the rocks."

# In the order in which they speak, each with its temperature.
VOICES = {
    "Shadow": (0.9, "You hold what the others would rather not admit: fear, envy, anger and appetite. You are blunt."),
    "Ego": (0.5, "You are practical. You weigh the facts, keep the body safe, and decide what to do next."),
    "Anima": (0.7, "You feel and imagine. You answer in images, and notice longing, beauty and what others need."),
    "Persona": (0.6, "You are the face shown to the world. You speak aloud for the whole, and only you are heard."),
    "Self": (0.3, "You are the calm centre. You hear every other voice, and draw them into one understanding."),
}
NARRATOR_TEMPERATURE = 0.7
NARRATOR_ROLE = (
    "You describe places, weather, things and strangers in plain, neutral words. "
    "Each event is new, and follows from what has happened."
)

# The name comes first, so that no two minds share more of a prefix than the chat template's opening.
VOICE_SYSTEM = (
    "{life}'s {voice} is who you are: one of the voices in the mind of {life}. {role} "
    "Speak only for yourself, in the first person, and never repeat what was said."
)
NARRATOR_SYSTEM = "{life}'s Narrator is who you are. {role} Never speak, think, feel or decide for {life}."

GUIDANCE = {
    "Shadow": "What do you secretly want or fear now?",
    "Ego": "What do you do now?",
    "Anima": "What does this feel like?",
    "Self": "What do all these voices tell you, taken together?",
}
OTHER_GUIDANCE = "What do you make of this?"
SPEAKER_GUIDANCE = "What do you say aloud?"
REPLY_GUIDANCE = "What do you say to {other}?"

# A small model says what the last voice said, unless its sentence begins another way.
LEADS = {"Shadow": "I secretly", "Ego": "I will", "Anima": "I feel", "Self": "I understand"}
OTHER_LEAD = "I think"

# A small model, asked only what happens next, writes the mind's part. A subject and a lead keep it on the world.
NARRATION = "Describe one new {subject} in this place."
SUBJECTS = (
    ("sound", "A sound of"),
    ("sight", "In the distance"),
    ("change in the weather", "The sky"),
    ("object", "On the ground"),
    ("animal", "A small"),
    ("smell", "The smell of"),
    ("light", "A light"),
    ("stranger", "A stranger"),
)

FALLBACKS = (
    "The wind drops, and for a while nothing moves.",
    "A cloud passes, and the light changes on the ground.",
    "Somewhere out of sight, a door closes.",
    "A bird lands nearby, waits, and flies off.",
    "Thin rain begins to fall.",
    "A bell sounds twice, a long way off.",
    "The air turns colder.",
    "Fresh tracks lead away across the ground.",
    "Smoke rises in the distance, straight and slow.",
    "An hour goes by.",
    "A loose board knocks, then is still.",
)

PRESETS = {
    "storm": "A storm breaks. Rain drives sideways, and thunder shakes the ground.",
    "stranger": "A stranger arrives, soaked and out of breath, and asks for help.",
    "letter": "A letter lies on the floor. The handwriting is familiar, and it has not been opened.",
    "loss": "Something precious is gone from the place where it was always kept.",
    "gift": "A small parcel has been left at the door, with no name on it.",
    "silence": "Every sound stops at once.",
}


def form(tokens: int, lead: str) -> str:
    """Say what shape a reply should take. A cast with long replies has a larger model, which needs no lead."""
    return (
        f'Write one full sentence that begins with "{lead}".' if tokens <= 60 else f"Use at most {tokens // 2} words."
    )
