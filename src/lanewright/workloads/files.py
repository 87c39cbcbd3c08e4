"""Read the user's own text and JSON lines, as people save them."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewright.config.document import read_bytes
from lanewright.errors import LanewrightError
from lanewright.files import decode, unix_newlines
from lanewright.workloads.json_stream import JsonStream

MAX_BYTES = 64 << 20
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
    text = unix_newlines(text).replace("\ufeff", "").rstrip("\x1a")
    if not text.strip():
        raise EmptyFileError("the file is empty", where=str(path), remedy="check the path")
    return UserFile(path, text, f"sha256:{hashlib.sha256(raw).hexdigest()}")


def json_records(file: UserFile) -> Iterator[tuple[str, Any]]:
    """Yield each JSON value with its place. They may be one to a line, span lines, or be items of a list."""
    for where, value in JsonStream(io.StringIO(file.text).read, str(file.path)):
        if isinstance(value, LanewrightError):
            raise value
        yield where, value


def lowered(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}
