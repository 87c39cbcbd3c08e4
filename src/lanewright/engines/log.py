"""An engine's log, as numbered lines that can be searched and quoted."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

# Settings are printed near the start and deaths near the end, so a very long log loses its middle.
_LINES_AT_EACH_END = 20_000
LONGEST_LINE = 16_000
_LONGEST_QUOTE = 240
_NO_NUMBER = re.compile(r"\d{100}")  # damage, which int() and float() might refuse
# A colour code is often pasted without its first byte, or with something else for it.
_ESCAPES = re.compile(
    r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]|(?:\ufffd|\^\[|␛|#033)?\[\d\d?(?:;\d\d?){0,3}m(?![a-z])"
)


def cleaned(text: str) -> str:
    return _ESCAPES.sub("", text).replace("\xa0", " ").rstrip()  # a log copied from a web page has no-break spaces


@dataclass(frozen=True)
class Line:
    """One line of a log, with its number in the file."""

    number: int
    text: str

    @property
    def quote(self) -> str:
        return f"log line {self.number}: {self.text.strip()[: 4 * _LONGEST_QUOTE]}"


@dataclass(frozen=True)
class LogMatch:
    """A pattern's match in a line of a log."""

    line: Line
    match: re.Match[str]

    def __getitem__(self, group: int | str) -> str:
        return self.match[group]

    @property
    def quote(self) -> str:
        """The line, or only the matching part of a very long one."""
        if len(self.line.text) <= _LONGEST_QUOTE:
            return self.line.quote
        return f"log line {self.line.number}: … {self.match[0][:_LONGEST_QUOTE]} …"


@dataclass(frozen=True)
class EngineLog:
    """An engine's log, to be searched by pattern."""

    lines: tuple[Line, ...] = ()

    @classmethod
    def of(cls, texts: Iterable[str]) -> EngineLog:
        numbered = enumerate((text[:LONGEST_LINE] for text in texts), 1)
        kept = [*islice(numbered, _LINES_AT_EACH_END), *deque(numbered, _LINES_AT_EACH_END)]
        return cls(tuple(Line(number, cleaned(text)) for number, text in kept))

    @classmethod
    def read(cls, path: Path) -> EngineLog:
        # Only \n ends a line, so that numbers agree with an editor's despite progress bars.
        with path.open(encoding="utf-8", errors="replace", newline="\n") as stream:
            return cls.of(stream)

    def hits(self, pattern: str) -> Iterator[LogMatch]:
        search = re.compile(pattern).search
        found = (LogMatch(line, match) for line in self.lines if (match := search(line.text)))
        return (hit for hit in found if not _NO_NUMBER.search(hit[0]))

    def first(self, pattern: str) -> LogMatch | None:
        return next(self.hits(pattern), None)

    def last(self, pattern: str) -> LogMatch | None:
        return next(iter(deque(self.hits(pattern), 1)), None)

    def before(self, pattern: str) -> EngineLog:
        return EngineLog(tuple(takewhile(lambda line: not re.search(pattern, line.text), self.lines)))

    def after(self, number: int) -> EngineLog:
        return EngineLog(tuple(line for line in self.lines if line.number > number))

    def after_last(self, pattern: str) -> EngineLog:
        hit = self.last(pattern)
        return self.after(hit.line.number) if hit else self

    def without(self, pattern: str) -> EngineLog:
        return EngineLog(tuple(line for line in self.lines if not re.search(pattern, line.text)))
