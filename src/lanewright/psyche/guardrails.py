"""What the Narrator may not write. No I/O. The rules about person and register read English."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lanewright.psyche import speech, texts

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


@dataclass(frozen=True)
class Scene:
    """What a draft is judged against."""

    voices: Collection[str]
    lives: Collection[str]
    earlier: Sequence[str]  # recent situations
    said: Sequence[str]  # what the lives said aloud
    asked: str
    tokens: int


def draft_of(reply: str) -> str:
    """The Narrator may sign its own line."""
    text = speech.unthought(reply)
    label, rest = speech.labelled(text)
    return rest if label == texts.NARRATOR.casefold() else text


def fault(draft: str, cut_short: bool, scene: Scene) -> str | None:
    """Why the draft is refused, or None."""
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


def _speaks_for_them(draft: str, lines: Sequence[str], scene: Scene) -> bool:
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
