"""Write each epoch's situation. The Narrator drafts it, and guardrails, which read English, may refuse the draft."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lanewright.journal import Tail
from lanewright.psyche import speech, texts
from lanewright.psyche.lane_client import LaneClient, LaneRequests
from lanewright.psyche.life import OpenLife
from lanewright.store.runs import Record

DRAFTS = 3
RECENT_EPOCHS = 24  # whose situations it may not repeat
_KEPT_LETTERS = 1000  # of a refused draft

_QUOTED = re.compile(r'"[^"]*"|\u201c[^\u201c\u201d]*\u201d')
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|[Mm]e|[Mm]yself|[Ww]e|[Oo]ur|us)\b")
_INNER_ACTS = (
    "say|said|ask|answer|repl[yi]|whisper|mutter|murmur|shout|cr[yi]|call|tell|told|speak|spoke|promis|agree|refus|"
    "think|thought|feel|felt|wonder|reali[sz]|remember|recall|know|knew|understand|understood|believ|"
    "want|wish|hop|fear|long|lov|hat|decid|resolv|choos|chose"
)
_INNER_THINGS = "thoughts?|mind|heart|voice|feelings?|fears?|soul|words|reply|answer|decision"
_CHATTER = re.compile(
    r"(?i)^\W*(?:sure|certainly|of course|okay|sorry|"
    r"here(?: is|'s) (?:an?|one|the|your) [\w ]*(?:sentence|description))\b"
    r"|\bas an ai\b|\blanguage model\b|^[-*] |^\d+\. |```"
)
_MOST_SENTENCES_PER_TOKEN = 1 / 15
_SHORT_WORDS = 40
_TOO_ALIKE = 0.7  # of the pairs of words in the shorter text


def situation(text: str, source: str, rejected: Sequence[Record] = (), stimulus: Record | None = None) -> Record:
    """Build a situation. Only the opening, and what passed the guardrails, count as the Narrator's own words."""
    return {
        "speaker": texts.NARRATOR if source in ("opening", "narrator") else texts.WORLD,
        "text": text,
        "source": source,
        "rejected": list(rejected),
        "stimulus": stimulus and stimulus["id"],
        "preset": stimulus and stimulus["preset"],
    }


async def narrate(
    life: OpenLife, names: Sequence[str], recent: Sequence[Record], lane: LaneClient, log: LaneRequests
) -> Record:
    mind, journal = life.cast.narrator, life.journals[texts.NARRATOR]
    earlier = [event["situation"]["text"] for event in recent if event["situation"]]
    said = [turn["text"] for turn in recent[-1]["turns"] if turn["speaker"] == life.cast.speaker]
    said += [recent[-1]["heard"]["text"]] if recent[-1]["heard"] else []
    turn = recent[-1]["epoch"] + len(texts.SUBJECTS) // 2 * names.index(life.name)
    rejected: list[Record] = []
    for attempt in range(DRAFTS):
        subject, lead = texts.SUBJECTS[(turn + 3 * attempt) % len(texts.SUBJECTS)]
        tail = Tail(guidance=f"{texts.NARRATION.format(subject=subject)} {texts.form(mind.reply_tokens, lead)}")
        reply = await lane.answer(log, mind, journal, tail)
        draft = draft_of(reply.content)
        voices = [voice.name for voice in life.cast.voices]
        scene = DraftContext(voices, names, earlier, said, tail.guidance, mind.reply_tokens)
        if not (reason := fault(draft, reply.finish_reason == "length", scene)):
            return situation(" ".join(draft.split()), "narrator", rejected)
        rejected.append({"text": draft[:_KEPT_LETTERS], "reason": reason})
    last_used = {text: place for place, text in enumerate(earlier)}
    start = turn % len(texts.FALLBACKS)
    fallbacks = texts.FALLBACKS[start:] + texts.FALLBACKS[:start]
    return situation(min(fallbacks, key=lambda text: last_used.get(text, -1)), "fallback", rejected)


@dataclass(frozen=True)
class DraftContext:
    """What a draft is judged against."""

    voices: Collection[str]
    lives: Collection[str]
    earlier: Sequence[str]  # recent situations
    said: Sequence[str]  # what the lives said aloud
    asked: str
    tokens: int


def draft_of(reply: str) -> str:
    """Extract the draft from a reply, without any thinking or `Narrator:` label."""
    text = speech.without_thinking(reply)
    label, rest = speech.labelled(text)
    return rest if label == texts.NARRATOR.casefold() else text


def fault(draft: str, cut_short: bool, scene: DraftContext) -> str | None:
    """Return why the guardrails refuse a draft, or None."""
    lines = [line.strip() for line in draft.splitlines() if line.strip()]
    if not speech.words(draft):
        return "empty"
    if len(draft) > 8 * scene.tokens:
        return "runs on"
    if _speaks_for_them(draft, lines, scene):
        return "speaks for the voices"
    if _repeats(draft, scene.earlier):
        return "repeats itself"
    if cut_short or len(lines) > 2 or speech.sentences(draft) > max(3, scene.tokens * _MOST_SENTENCES_PER_TOKEN):
        return "runs on"
    marked = any(speech.is_heading(line) or speech.labelled(line)[0] in ("note", "world", "narrator") for line in lines)
    recited = set(speech.phrases(draft, 4)) & set(speech.phrases(scene.asked, 4)[:1])
    if marked or recited or speech.is_part_of(draft, scene.asked) or _CHATTER.search(draft):
        return "out of register"
    return None


def _speaks_for_them(draft: str, lines: Sequence[str], scene: DraftContext) -> bool:
    names = {name.casefold() for name in (*scene.voices, *scene.lives, "you")}
    if any(speech.labelled(line)[0] in names for line in lines):
        return True
    # "A shadow falls" is weather, and "Shadow laughs" is not.
    voices = "|".join(re.escape(spelling) for name in scene.voices for spelling in (name, name.upper()))
    who = "|".join(map(re.escape, scene.lives))
    inner = (
        rf"\b(?:{voices})\b(?!-)"
        rf"|\b(?:[Yy]ou|{who}|(?i:{voices}))(?:['\u2019]\w+)?(?: (?:\w+ly|can|cannot|can't|begins? to|then|now|still))*"
        rf" (?:{_INNER_ACTS})(?:e|s|es|d|ed|ing)?\b"
        rf"|\b(?:says|said|asks|replies|whispers|thinks) (?:{who})\b"
        rf"|\b(?:[Yy]our|(?:{who})['\u2019]s)(?: \w+)? (?:{_INNER_THINGS}|(?i:{voices}))\b"
    )
    outside = _QUOTED.sub("", draft)  # a stranger may say anything
    if re.search(inner, outside) or _FIRST_PERSON.search(outside) or not speech.words(outside):
        return True
    theirs = {phrase for text in scene.said for phrase in speech.phrases(text, 7)}
    return not theirs.isdisjoint(speech.phrases(draft, 7))


def _repeats(draft: str, earlier: Sequence[str]) -> bool:
    fours, said = speech.phrases(draft, 4), speech.words(draft)
    opening = said[:_SHORT_WORDS]  # long prose repeats its words, and now and then a phrase
    if len(fours) - len(set(fours)) > max(1, len(said) // _SHORT_WORDS) or 2 * len(set(opening)) < len(opening):
        return True
    pairs = set(speech.phrases(draft, 2))
    for text in earlier:
        others = set(speech.phrases(text, 2))
        if speech.words(text) == said or len(pairs & others) > _TOO_ALIKE * max(min(len(pairs), len(others)), 3):
            return True
    return False
