"""Where each situation comes from: the opening, a stimulus, the Narrator, or a fallback."""

from __future__ import annotations

from collections.abc import Sequence

from lanewright.journal import Tail
from lanewright.psyche import guardrails, texts
from lanewright.psyche.life import Life
from lanewright.psyche.link import Asking, Link
from lanewright.store.runs import Record

DRAFTS = 3
RECENT_EPOCHS = 24  # whose situations it may not repeat
_KEPT_LETTERS = 1000  # of a refused draft


def situation(text: str, source: str, rejected: Sequence[Record] = (), stimulus: Record | None = None) -> Record:
    """Only what passed the guardrails, and the opening, stand as the Narrator's own words."""
    return {
        "speaker": texts.NARRATOR if source in ("opening", "narrator") else texts.WORLD,
        "text": text,
        "source": source,
        "rejected": list(rejected),
        "stimulus": stimulus and stimulus["id"],
        "preset": stimulus and stimulus["preset"],
    }


async def narrate(life: Life, names: Sequence[str], recent: Sequence[Record], link: Link, asking: Asking) -> Record:
    mind, journal = life.cast.narrator, life.journals[texts.NARRATOR]
    earlier = [event["situation"]["text"] for event in recent if event["situation"]]
    said = [turn["text"] for turn in recent[-1]["turns"] if turn["speaker"] == life.cast.speaker]
    said += [recent[-1]["heard"]["text"]] if recent[-1]["heard"] else []
    turn = recent[-1]["epoch"] + len(texts.SUBJECTS) // 2 * names.index(life.name)
    rejected: list[Record] = []
    for attempt in range(DRAFTS):
        subject, lead = texts.SUBJECTS[(turn + 3 * attempt) % len(texts.SUBJECTS)]
        tail = Tail(guidance=f"{texts.NARRATION.format(subject=subject)} {texts.form(mind.reply_tokens, lead)}")
        reply = await link.answer(asking, mind, journal, tail)
        draft = guardrails.draft_of(reply.content)
        voices = [voice.name for voice in life.cast.voices]
        scene = guardrails.Scene(voices, names, earlier, said, tail.guidance, mind.reply_tokens)
        if not (reason := guardrails.fault(draft, reply.finish_reason == "length", scene)):
            return situation(" ".join(draft.split()), "narrator", rejected)
        rejected.append({"text": draft[:_KEPT_LETTERS], "reason": reason})
    last_used = {text: place for place, text in enumerate(earlier)}
    start = turn % len(texts.FALLBACKS)
    fallbacks = texts.FALLBACKS[start:] + texts.FALLBACKS[:start]
    return situation(min(fallbacks, key=lambda text: last_used.get(text, -1)), "fallback", rejected)
