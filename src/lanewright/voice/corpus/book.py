"""A book on its way from a file to chapters."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from lanewright.voice.corpus.folder import RemovedText


@dataclass(frozen=True)
class Book:
    text: str  # an EPUB's headings are marked as in Markdown
    title: str | None = None
    author: str | None = None
    rights: str | None = None


@dataclass(frozen=True)
class TextBlock:
    """Lines that belong together: a paragraph, a stanza or a heading."""

    lines: tuple[str, ...]
    gap: int = 1  # blank lines before it
    level: int = 0  # of a heading that the source marks as one

    @cached_property
    def text(self) -> str:
        return " ".join(" ".join(self.lines).split())

    @cached_property
    def words(self) -> int:
        return self.text.count(" ") + 1


class LeftOut:
    """Everything that is left out, so that the manifest can account for it."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def add(self, what: str, text: str) -> None:
        if words := text.split():
            self._pieces[what].append((len(words), " ".join(words[:8])[:80]))

    def contents(self) -> list[RemovedText]:
        return [
            RemovedText(what, sum(size for size, _ in pieces), [start for _, start in sorted(pieces, reverse=True)[:3]])
            for what, pieces in self._pieces.items()
        ]
