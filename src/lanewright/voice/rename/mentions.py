"""Each capitalised word of a paragraph, with what stands around it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lanewright.voice.rename.lexicon import ABBREVIATIONS, KIN, PARTICLES, TITLES, fold

WORD = re.compile(r"(?:\b[OD]'(?=[A-Z][^\W\d_]))?[^\W\d_]+")
_NOT_PLAIN_LOWER = re.compile(r"(?<![^\W\d_])(?:[OD]'(?=[A-Z][^\W\d_]))?[^\W\d_a-z][^\W\d_]*")
_WORD_BEFORE = re.compile(r"(?<![^\W\d_])([^\W\d_]+)(\.?) $")
_WORD_AFTER = re.compile(r" ([^\W\d_]+)")
_MID_SENTENCE = re.compile(r"(?:[^\W_]|[,;&]|,[\"']|[^\W_][')])\s$|[^\W\d_][-']$")
_POSSESSIVE = re.compile(r"'[sS](?![^\W\d_])|(?<=s)' (?=[a-z])")


@dataclass(slots=True)
class Mention:
    start: int
    end: int
    text: str
    key: str
    before: str  # the word before, folded, if only a space parts them
    after: str
    title: str  # the one that stands directly before it
    mid: bool  # where a common word would have no capital
    possessive: bool
    spoken: bool
    previous: Mention | None = None  # in a run of capitalised words
    next: Mention | None = None

    @property
    def shouted(self) -> bool:
        return self.text.isupper()


def mentions_in(text: str) -> list[Mention]:
    found: list[Mention] = []
    quotes = position = 0
    for match in _NOT_PLAIN_LOWER.finditer(text):
        if not match[0][0].isupper():
            continue
        start, end = match.span()
        quotes, position = quotes + text.count('"', position, start), start
        lead = text[max(0, start - 24) : start]
        word = _WORD_BEFORE.search(lead)
        before = fold(word[1]) if word else ""
        shortened = bool(word and word[2] and word[1][0].isupper() and (before in ABBREVIATIONS or _is_initial(before)))
        if word and word[2] and not shortened:
            before = ""
        following = _WORD_AFTER.match(text, end)
        mention = Mention(
            start,
            end,
            match[0],
            fold(match[0]),
            before,
            after=fold(following[1]) if following else "",
            title=before if before in KIN or (before in TITLES and word and word[1][0].isupper()) else "",
            mid=(shortened and before in ABBREVIATIONS) or (bool(_MID_SENTENCE.search(lead[-3:])) and lead[-1] != "\n"),
            possessive=bool(_POSSESSIVE.match(text, end)),
            spoken=quotes % 2 == 1,
        )
        if found:
            _link(found[-1], mention, text[found[-1].end : start] if start - found[-1].end < 12 else "!", shortened)
        found.append(mention)
    return found


def _is_initial(key: str) -> bool:
    return len(key) == 1 and key != "i"


def _link(first: Mention, second: Mention, between: str, shortened: bool) -> None:
    particles = between.split()
    joined = between == " " or (between == ". " and shortened)
    if particles and between[-1] == " " and PARTICLES.issuperset(particles[particles[0] == "." :] or ["."]):
        joined = between[0] == " " or first.key in ABBREVIATIONS
        second.title = first.key if joined and first.key in TITLES else ""
    if joined and "i" not in (first.key, second.key):
        first.next, second.previous = second, first
