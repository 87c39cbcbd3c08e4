"""Clean up what a model wrote into what a voice said."""

from __future__ import annotations

import re
from collections.abc import Collection

SILENCE = "…"

_THOUGHT = re.compile(r"(?s)<think>.*?(?:</think>|\Z)")
_LABEL = re.compile(r"[*_]*([^\W\d][\w '-]{0,40}?)[*_]*\s?(?:\([^()]{0,40}\))?:[*_]*\s*")
_HEADING = re.compile(r"(?i)#|\**epoch \d|- \((?:my|a|[^()]{1,70}'s) memory")
_SENTENCE_END = re.compile(r"""[.!?…]["'\u201d\u2019)]*(?=\s|\Z)|[\u3002\uff01\uff1f]""")
_CONTROL = re.compile(r"\x1b\[[\d;]{0,30}m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff\ufeff]")
_LETTERS_PER_TOKEN = 8  # more than any real text, so only a server that ignores max_tokens is cut


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def without_thinking(reply: str) -> str:
    """Remove a reply's thinking. Some templates open the thought themselves, so that only its end shows."""
    return _THOUGHT.sub("", printable(reply)).rpartition("</think>")[2].strip()


def labelled(line: str) -> tuple[str, str]:
    """Split a line into the lower-cased name before its colon, and the rest."""
    label = _LABEL.match(line)
    return (label[1].casefold(), line[label.end() :]) if label else ("", line)


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def phrases(text: str, length: int) -> list[tuple[str, ...]]:
    said = words(text)
    return [tuple(said[start : start + length]) for start in range(len(said) - length + 1)]


def loops(text: str) -> bool:
    """Return whether most of a text's word pairs are repeats, which real prose never has."""
    pairs = phrases(text, 2)
    return len(pairs) > 5 and 2 * len(set(pairs)) < len(pairs)


def is_part_of(text: str, asked: str) -> bool:
    """Return whether a text adds no word to what was asked, like a lead with nothing after it."""
    return not words(text) or f" {' '.join(words(text))} " in f" {' '.join(words(asked))} "


def sentences(text: str) -> int:
    return len(_SENTENCE_END.findall(text))


def is_heading(line: str) -> bool:
    return bool(_HEADING.match(line))


def spoken(reply: str, own: Collection[str], others: Collection[str], asked: str, tokens: int, cut_short: bool) -> str:
    """Return a voice's own words on one line, or "". A small model also writes headings and the others' lines."""
    mine, theirs = ({name.casefold() for name in names} for names in (own, others))
    echoes, kept = set(phrases(asked, 4)), list[str]()
    limit = tokens * _LETTERS_PER_TOKEN
    reply = without_thinking(reply)
    for line in filter(None, map(str.strip, reply[:limit].splitlines())):
        label, rest = labelled(line)
        line = rest if label in mine else line
        found = phrases(line, 4)
        if is_heading(line) or label in theirs or 2 * sum(each in echoes for each in found) > len(found):
            if kept:
                return " ".join(kept)
        elif not (is_part_of(line, f"I {asked}") or loops(line)):
            kept.append(" ".join(line.split()))
    text = " ".join(kept)
    if text and (cut_short or len(reply) > limit):
        ends = [end.end() for end in _SENTENCE_END.finditer(text)]
        return text[: ends[-1]] if ends else f"{text.rsplit(' ', 1)[0].rstrip(',;:')}…"
    return text
