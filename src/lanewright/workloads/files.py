"""Read the user's own text and JSON lines, as people save them."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewright.config.document import read_bytes
from lanewright.errors import LanewrightError
from lanewright.files import decode

MAX_BYTES = 64 << 20
MAX_DEPTH = 64
_PACKED = (b"\x1f\x8b", b"PK\x03\x04", b"%PDF-")


class EmptyFileError(LanewrightError):
    """It holds nothing but white space."""


@dataclass(frozen=True)
class UserFile:
    """A text file of the user's, with its digest."""

    path: Path
    text: str
    digest: str

    def describe(self) -> dict[str, str]:
        return {"file": str(self.path.absolute()), "digest": self.digest}


def read_file(path: Path) -> UserFile:
    """Read a text file, whatever its encoding and line endings."""
    raw = read_bytes(path, MAX_BYTES)
    if len(raw) > MAX_BYTES:
        raise LanewrightError(
            f"the file is larger than {MAX_BYTES >> 20} MiB", where=str(path), remedy="give a part of it"
        )
    if raw.startswith(_PACKED) or (text := decode(raw)) is None:
        raise LanewrightError("this is not a text file", where=str(path), remedy="unpack it, or save it as UTF-8")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
    if not text.strip():
        raise EmptyFileError("the file is empty", where=str(path), remedy="check the path")
    return UserFile(path, text, f"sha256:{hashlib.sha256(raw).hexdigest()}")


def json_records(file: UserFile) -> Iterator[tuple[str, Any]]:
    """Yield each JSON value with its place. They may be one to a line, span lines, or be items of a list."""
    decoder = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
    text, filled = file.text, re.compile(r"\S").search
    position, line = 0, 1
    while start := filled(text, position):
        line += text.count("\n", position, start.start())
        where, is_first = f"{file.path}:{line}", position == 0
        try:
            value, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise _too_deep(where) from None
        except ValueError as error:
            raise _not_json(file, start.start(), line, error) from None
        if _depth(value) > MAX_DEPTH:
            raise _too_deep(where)
        line += text.count("\n", start.start(), position)
        if isinstance(value, list) and is_first and not filled(text, position):
            yield from ((f"{file.path}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield where, value


def lowered(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}


def _finite(spelt: str) -> float:
    if not math.isfinite(number := float(spelt)):
        raise ValueError(f"{spelt[:20]} is not a JSON number")
    return number


def _too_deep(where: str) -> LanewrightError:
    return LanewrightError(f"this is nested more than {MAX_DEPTH} deep", where=where, remedy="remove the line")


def _not_json(file: UserFile, start: int, line: int, error: ValueError) -> LanewrightError:
    why = str(error)[:80]
    if isinstance(error, json.JSONDecodeError):
        why = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        # A record that was cut short is noticed only on the next line, so only an indented one is followed there.
        if file.text[start : start + 80].partition("\n")[0].strip() in ("[", "{"):
            line = error.lineno
    return LanewrightError(f"this is not JSON ({why})", where=f"{file.path}:{line}", remedy="mend or remove the line")


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level and depth <= MAX_DEPTH + 1:
        holders = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level, depth = [item for holder in holders for item in holder], depth + 1
    return depth - 1
