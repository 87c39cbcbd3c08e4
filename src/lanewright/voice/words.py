"""Words, as copying and looping are counted: without case or punctuation."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

COPY_WORDS = 8
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")


def words_of(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).casefold().replace("\u2019", "'"))


def grams(words: Sequence[str], size: int = COPY_WORDS) -> list[tuple[str, ...]]:
    return list(zip(*(words[start:] for start in range(size)), strict=False))


def stems(text: str) -> set[str]:
    """Crude, so that it needs no language: the starts of the longer words."""
    return {word[:5] for word in words_of(text) if len(word) >= 4}
