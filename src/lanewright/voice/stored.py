"""What the adapter commands keep on disk: versioned JSON records, and the digests of the files that those list."""

from __future__ import annotations

import codecs
import hashlib
import json
import math
from pathlib import Path
from typing import TypeVar

import msgspec

from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.models.facts import parse_json

MAX_BYTES = 64 << 20  # of a record
MAX_FILE_BYTES = 1 << 30  # of a file that one lists

Kind = TypeVar("Kind")


class _Head(msgspec.Struct):
    version: int


def digest(data: bytes | str) -> str:
    raw = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return f"sha256:{hashlib.sha256(raw).hexdigest()}"


def as_written(path: Path) -> bytes:
    """Without the byte order mark and the CRLF that an editor or Git may have added. Empty if it is missing."""
    if not path.is_file():
        return b""
    if path.stat().st_size > MAX_FILE_BYTES:
        what = f"the file is larger than {MAX_FILE_BYTES >> 30} GiB"
        raise LanewrightError(what, where=str(path), remedy="remove it, and make it again from fewer books or copies")
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number:.20} is not a finite number")
    return value


def read_json(path: Path, kind: type[Kind], remedy: str) -> Kind:
    if not path.is_file():
        what = f"there is no {path.name} here" if path.parent.exists() else "there is no such folder"
        raise LanewrightError(what, where=str(path.parent), remedy=remedy)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        # Not msgspec's own reader, which takes neither UTF-16 nor a path whose name is not Unicode.
        return msgspec.convert(parse_json(path.read_bytes(), parse_float=_finite, parse_constant=_finite), kind)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise LanewrightError(f"this file is damaged ({error!s:.160})", where=str(path), remedy=remedy) from None


def too_new(version: object, newest: int, path: Path) -> LanewrightError:
    what = f"this file is of format {version!s:.20}, and this release reads up to {newest}"
    return LanewrightError(what, where=str(path), remedy="upgrade Lanewright")


def read_record(path: Path, kind: type[Kind], newest: int, remedy: str) -> Kind:
    if (version := read_json(path, _Head, remedy).version) > newest:
        raise too_new(version, newest, path)
    return read_json(path, kind, remedy)


def record_text(record: msgspec.Struct) -> str:
    return json.dumps(msgspec.to_builtins(record), indent=2) + "\n"


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_atomically(path, record_text(record))


def require_own_folder(folder: Path, *marks: str) -> None:
    """New, empty, or holding one of the files that show it to be this command's."""
    if folder.exists() and not folder.is_dir():
        raise LanewrightError("this is a file, not a folder", where=str(folder), remedy="give another --out")
    if any(folder.glob("[!.]*")) and not any((folder / mark).exists() for mark in marks):
        raise LanewrightError("this folder holds something else", where=str(folder), remedy="give another --out")
