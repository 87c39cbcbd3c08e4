"""Read JSON values from a stream of any length, and go on after one that is broken."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.files import decode

MAX_RECORD_BYTES = 64 << 20
MAX_DEPTH = 64
_CHUNK = 1 << 16
# Besides white space: a joined file's byte order mark, DOS's end of file, and the hole that logrotate leaves.
_FILLER = r"\s\ufeff\x1a\x00"
_NEXT_VALUE, _NEXT_ITEM = re.compile(f"[^{_FILLER}]"), re.compile(rf"[^{_FILLER},\]]")
_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_END_OF_LINE = re.compile(r"[ \t\r]*(\n|\Z)")
_NEWLINE = re.compile(r"\n")
_UNDECODED = re.compile("[\udc80-\udcff]")  # bytes that were not UTF-8, as `surrogateescape` keeps them
_MEND = "mend or remove the line"


def _finite(spelt: str) -> float:
    if not math.isfinite(number := float(spelt)):
        raise ValueError(f"{spelt[:20]} is not a JSON number")
    return number


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)


class _TooLargeError(LanewrightError):
    """One value is more than is held at once."""


class JsonStream:
    """Yields each value with its place, or a `LanewrightError` in place of one that is broken.

    Values may be one to a line, span lines, or be the items of one list.
    """

    def __init__(self, read: Callable[[int], str], name: str) -> None:
        self._read, self._name = read, name
        self._text, self._at, self._line, self._column = "", 0, 1, 0

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        if not self._seek(_NEXT_VALUE):
            return
        if self._text[self._at] == "[":
            yield from self._list()
        while self._seek(_NEXT_VALUE):
            yield self._record()

    def _list(self) -> Iterator[tuple[str, Any]]:
        where = self._place()
        try:
            items = self._value()
        except LanewrightError as error:
            if _LIST_OF_OBJECTS.match(self._text, self._at):
                yield from self._salvage(where, error)
            return
        if self._seek(_NEXT_VALUE):
            yield where, items
        else:
            yield from ((f"{self._name}, item {number}", item) for number, item in enumerate(items, 1))

    def _salvage(self, where: str, error: LanewrightError) -> Iterator[tuple[str, Any]]:
        """Read a list that is too large or broken an item at a time."""
        self._advance(self._at + 1)
        number, is_explained = 0, isinstance(error, _TooLargeError)
        while self._seek(_NEXT_ITEM):
            place, item = self._record()
            number, is_broken = number + 1, isinstance(item, LanewrightError)
            is_explained |= is_broken
            yield place if is_broken else f"{self._name}, item {number}", item
        if not is_explained:
            yield where, error

    def _record(self) -> tuple[str, Any]:
        where, column = self._place(), self._column
        try:
            return where, self._value()
        except LanewrightError as error:
            self._skip(column if self._text[self._at] in "{[" else None)
            return where, error

    def _value(self) -> Any:
        """Return the value that starts here, and move past it. On an error, stay."""
        try:
            value, end = self._decode()
            source = self._text[self._at : end]
            if not source.isascii() and _UNDECODED.search(source):
                value = _DECODER.decode(self._in_another_encoding(source))
        except RecursionError:
            raise self._too_deep() from None
        except ValueError as error:
            raise self._not_json(error) from None
        if source.count("{") + source.count("[") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise self._too_deep()
        self._advance(end)
        return value

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so a fault before a line's end is not one that more text would mend.
                if _NEWLINE.search(self._text, error.pos):
                    raise
                self._check_size(len(self._text))
                if not self._read_to_a_line_end():
                    raise
                continue
            self._check_size(end)
            if isinstance(value, dict | list):
                return value, end
            if len(self._text) - end < 32 and self._read_more():  # the rest of a number may be still to come
                continue
            if not _END_OF_LINE.match(self._text, end):  # such as the date that starts a line of an ordinary log
                raise ValueError("expecting an object")
            return value, end

    def _check_size(self, end: int) -> None:
        if end - self._at > MAX_RECORD_BYTES:
            what = f"this record is larger than {MAX_RECORD_BYTES >> 20} MiB"
            raise _TooLargeError(what, where=self._place(), remedy="remove it")

    def _in_another_encoding(self, source: str) -> str:
        if (text := decode(source.encode(errors="surrogateescape"))) is None:
            raise LanewrightError("this is not UTF-8 text", where=self._place(), remedy=_MEND)
        return text

    def _skip(self, column: int | None) -> None:
        """Move past a broken value: its line, and those after it that are indented further or close it."""
        while self._seek(_NEWLINE) and self._seek(_NEXT_VALUE):
            if column is None or (self._column <= column and self._text[self._at] not in '}]"'):
                return

    def _seek(self, pattern: re.Pattern[str]) -> bool:
        """Move to the next character of this kind. Return whether there is one."""
        while not (found := pattern.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._read_more():
                return False
        self._advance(found.start())
        return True

    def _advance(self, end: int) -> None:
        newline = self._text.rfind("\n", self._at, end)
        self._column = self._column + end - self._at if newline < 0 else end - newline - 1
        self._line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_to_a_line_end(self) -> bool:
        """Spare a long line from being parsed at each read. Return whether anything was read."""
        before = held = len(self._text) - self._at
        while held <= MAX_RECORD_BYTES and self._text.find("\n", self._at + before) < 0 and self._read_more():
            held = len(self._text) - self._at
        return held > before

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is copied and parsed only a few times."""
        held = len(self._text) - self._at
        if more := self._read(max(_CHUNK, min(held, MAX_RECORD_BYTES + 1 - held))):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _place(self) -> str:
        return f"{self._name}:{self._line}"

    def _too_deep(self) -> LanewrightError:
        what = f"this is nested more than {MAX_DEPTH} deep"
        return LanewrightError(what, where=self._place(), remedy="remove the line")

    def _not_json(self, error: ValueError) -> LanewrightError:
        why, line = str(error)[:80], self._line
        if isinstance(error, json.JSONDecodeError):
            why = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            # A record that was cut short is noticed only on the next line, so only an indented one is followed there.
            if _END_OF_LINE.match(self._text, self._at + 1):
                line += self._text.count("\n", self._at, error.pos)
        return LanewrightError(f"this is not JSON ({why})", where=f"{self._name}:{line}", remedy=_MEND)


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level and depth <= MAX_DEPTH + 1:
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level, depth = [item for holder in holders for item in holder], depth + 1
    return depth - 1
