"""Text to search terms: folding, word breaks, stop words and stems.

The tables are in language.json. Its `dropped` characters go, `folds` maps letters to plain lower case, and `breaks` end
a word. A run of an `unspaced` script gives each pair of characters, and each ideograph. Then `stop_words` go, and
English words are stemmed.
"""

from __future__ import annotations

import re

from ._language import BREAKS, FOLDS, FORMS, IDEOGRAPHS, STOP_WORDS, SUFFIXES, UNSPACED

_BREAK = re.compile(f"[{BREAKS}]+")
_UNSPACED = re.compile(f"([{UNSPACED}]+)")
_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
_VOWEL = re.compile("[aeiouy]")
_SHORT = re.compile("[^aeiou]*[aeiou][^aeiouwxy]")  # one closed syllable, where a final e tells "hope" from "hop"
_ENDINGS = tuple(suffix for suffix, _ in SUFFIXES)
_LONGEST_STEMMED = 32


def words(text: str) -> list[str]:
    """Folded words. A run of a script without spaces gives each pair of characters, and each ideograph."""
    found: list[str] = []
    for place, part in enumerate(_UNSPACED.split(_BREAK.sub(" ", text.translate(FOLDS)))):
        if place % 2 == 0:
            found += filter(None, part.split(" "))
        elif len(part) == 1:
            found.append(part)
        else:
            found += (part[start : start + 2] for start in range(len(part) - 1))
            found += _IDEOGRAPH.findall(part)
    return found


def terms(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in STOP_WORDS]


def stem(word: str) -> str:
    """An English word without its endings. Any other word is left as it is."""
    word = FORMS.get(word, word)
    if not (3 < len(word) <= _LONGEST_STEMMED and word.isascii() and word.isalpha()):
        return word
    word = _uninflected(word)
    for _ in range(2):
        if word.endswith(_ENDINGS):
            for suffix, replacement in SUFFIXES:
                if word.endswith(suffix) and len(word) - len(suffix) + len(replacement) >= 4:
                    word = word[: -len(suffix)] + replacement
                    break
    if len(word) > 3 and word[-1] == "e" and not _SHORT.fullmatch(word[:-1]):
        word = word[:-1]
    if len(word) > 3 and word[-1] == word[-2]:
        word = word[:-1]
    return word[:-1] + "i" if len(word) > 3 and word[-1] == "y" else word


def _uninflected(word: str) -> str:
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if word[-1] == "s" and word[-2] not in "sui":
        word = word[:-1]
    for ending in ("ing", "ed"):
        base = word.removesuffix(ending)
        if base != word and len(base) > 1 and _VOWEL.search(base) and not word.endswith("eed"):
            return base + "e" if _SHORT.fullmatch(base) or base.endswith(("at", "iz", "is")) else base
    return word
