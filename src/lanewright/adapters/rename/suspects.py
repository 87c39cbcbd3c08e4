"""The leak gate's own detector.

It shares word lists with the renamer, and nothing else, so that a name which one of them misses is seen by the other.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from lanewright.adapters.rename.lexicon import ABBREVIATIONS, fold, is_common

LETTERS = re.compile(r"[^\W\d_]+")
_AFTER_A_TITLE = "|".join(rf"(?<=\b{title.title()}\. )" for title in sorted(ABBREVIATIONS))
NO_SENTENCE_STARTS = re.compile(rf"(?<=[^\W\d_] )|(?<=[,;] )|{_AFTER_A_TITLE}")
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
            elif word not in marked and word[0].isupper() and not re.fullmatch("[IVXLCDM]+", word):
                if NO_SENTENCE_STARTS.match(text, match.start()) or OWNS.match(text, match.end()):
                    marked[word] = fold(word)
    common = set(map(fold, plain))
    return {key: word for word, key in sorted(marked.items()) if key not in common and not is_common(key)}
