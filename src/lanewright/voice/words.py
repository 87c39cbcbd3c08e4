"""Split text into words without case or punctuation, to count copying and looping."""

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
    """Return the first letters of the longer words. This is crude, so that it works in any language."""
    return {word[:5] for word in words_of(text) if len(word) >= 4}


def some(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names, and count the rest."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(name[:120] for name in names[:shown]) + more
