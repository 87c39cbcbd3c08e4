"""Find watched names in a text, in any letter case, with or without accents, and with an ending."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence

from lanewright.voice.corpus.typography import normalise
from lanewright.voice.rename.lexicon import NOT_AFTER_A_NAME, fold, stems
from lanewright.voice.rename.record import WatchedName
from lanewright.voice.rename.suspects import LETTERS, NO_SENTENCE_STARTS, OWNS

_NEXT_WORD = re.compile(r" ([^\W\d_]+)")
_AFTER_A_TITLE = re.compile(r"(?<=\b[MD]r\. )|(?<=\b(?:Mrs\.|Miss) )")
_NEXT_OF_A_PHRASE = re.compile(r"(?:\.? +|[-']|' )([^\W\d_]+)")


class Watcher:
    def __init__(self, watched: Sequence[WatchedName], kept: Sequence[str]) -> None:
        self._kept = set(map(fold, kept))
        self._by_first: dict[str, list[tuple[WatchedName, list[str]]]] = {}
        for each in watched:
            first, *rest = LETTERS.findall(each.name)
            self._by_first.setdefault(fold(first), []).append((each, rest))

    def sightings(self, text: str, work: str | None) -> Iterator[tuple[str, str]]:
        """Each name, with the words around it. Given a work, only the names that count in it."""
        if not text.isascii():
            text = unicodedata.normalize("NFKC", normalise(text))
        text = text.replace("_", "").replace("*", "")  # a model's Markdown
        for word in LETTERS.finditer(text):
            key = fold(word[0])
            if key in self._by_first or word[0][0].isupper():
                for each in self._as_itself(word, key) if key in self._by_first else self._with_an_ending(word, key):
                    if not work or work in (each.only_in or [work]) or _AFTER_A_TITLE.match(text, word.start()):
                        yield each.name, " ".join(text[max(0, word.start() - 30) : word.end() + 40].split())
                        break

    def _as_itself(self, word: re.Match[str], key: str) -> Iterator[WatchedName]:
        if word.string.startswith("'t", word.end()):  # Don't
            return
        for each, rest in self._by_first[key]:
            if _goes_on(word, rest) if rest else not each.is_word or _is_used_as_a_name(word, each.bare):
                yield each

    def _with_an_ending(self, word: re.Match[str], key: str) -> Iterator[WatchedName]:
        if key in self._kept:
            return
        for stem, ending in stems(key):
            for each, rest in self._by_first.get(stem, ()):
                is_plural = not each.is_word and ending in ("s", "es")
                if not rest and (is_plural or _is_used_as_a_name(word, bare=False)):
                    yield each


def _goes_on(word: re.Match[str], rest: list[str]) -> bool:
    end = word.end()
    for wanted in rest:
        found = _NEXT_OF_A_PHRASE.match(word.string, end)
        if not found or fold(found[1]) != fold(wanted) or (wanted[0].isupper() and found[1][0].islower()):
            return False
        end = found.end()
    return word[0][0].isupper()


def _is_used_as_a_name(word: re.Match[str], bare: bool) -> bool:
    """Of one that is a common word too."""
    if word[0][0].islower() or word[0].isupper():
        return False
    following = _NEXT_WORD.match(word.string, word.end())
    if bare and not (following and fold(following[1]) in NOT_AFTER_A_NAME):
        return True
    return bool(NO_SENTENCE_STARTS.match(word.string, word.start()) or OWNS.match(word.string, word.end()))
