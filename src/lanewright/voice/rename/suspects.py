"""The leak gate's own detector.

It shares word lists with the renamer, and nothing else, so that a name which one of them misses is seen by the other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lanewright.voice.rename.lexicon import ABBREVIATIONS, NEVER_SURNAMES, fold, is_common

LETTERS = re.compile(r"[^\W\d_]+")
_AFTER_A_TITLE = "|".join(rf"(?<=\b{title.title()}\. )" for title in sorted(ABBREVIATIONS))
NO_SENTENCE_STARTS = re.compile(rf"(?<=[^\W\d_] )|(?<=[,;] )|{_AFTER_A_TITLE}")
_TITLED = re.compile(r"\b(?:Mr\.|Mrs\.|Dr\.|Miss) (?P<name>[A-Z][a-z]{2,})(?![^\W\d_]|'t)")
OWNS = re.compile(r"'s\b")


def suspects_in(texts: Iterable[str]) -> dict[str, str]:
    """Words that never lose their capital, and have it where no sentence explains it: each folded, and as spelt."""
    plain: set[str] = set()
    marked: dict[str, str] = {}
    for text in texts:
        for match in LETTERS.finditer(text):
            word = match[0]
            if word[0].islower():
                plain.add(word)
            elif word not in marked and word[0].isupper() and _is_unexplained(match):
                marked[word] = fold(word)
    common = set(map(fold, plain))
    return {key: word for word, key in sorted(marked.items()) if key not in common and not is_common(key)}


def titled_in(texts: Iterable[str]) -> dict[str, str]:
    """Whoever has a title has a name, even if it is a common word: each phrase, with that word folded."""
    found = {match[0]: fold(match["name"]) for text in texts for match in _TITLED.finditer(text)}
    return {phrase: key for phrase, key in found.items() if key not in NEVER_SURNAMES}


def _is_unexplained(capital: re.Match[str]) -> bool:
    if re.fullmatch("[IVXLCDM]+", capital[0]):
        return False
    return bool(NO_SENTENCE_STARTS.match(capital.string, capital.start()) or OWNS.match(capital.string, capital.end()))
