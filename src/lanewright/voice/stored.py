"""Read and write the versioned JSON records of the adapter commands, and digest the files that they list."""

from __future__ import annotations

import codecs
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.models.facts import parse_json

MAX_BYTES = 64 << 20  # of a record
MAX_FILE_BYTES = 1 << 30  # of a file that one lists

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Versioned:
    """A record that is stored as a JSON file, with the version of its format."""

    __pydantic_config__ = ConfigDict(allow_inf_nan=False)

    version: int


def digest(data: bytes | str) -> str:
    raw = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return f"sha256:{hashlib.sha256(raw).hexdigest()}"


def as_written(path: Path) -> bytes:
    """Read a file to digest, without a byte order mark or CRLF that Git or an editor added. Empty if it is missing."""
    if not path.is_file():
        return b""
    if path.stat().st_size > MAX_FILE_BYTES:
        what = f"the file is larger than {MAX_FILE_BYTES >> 30} GiB"
        raise LanewrightError(what, where=str(path), remedy="remove it, and make it again from fewer books or copies")
    return path.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def read_json(path: Path, kind: type[Kind], remedy: str) -> Kind:
    if not path.is_file():
        what = f"there is no {path.name} here" if path.parent.exists() else "there is no such folder"
        raise LanewrightError(what, where=str(path.parent), remedy=remedy)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        # pydantic's own parser takes neither UTF-16 nor a stored path whose name is not Unicode.
        return TypeAdapter(kind).validate_python(parse_json(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise damaged(path, error, remedy) from None


def damaged(path: Path, error: Exception, remedy: str) -> LanewrightError:
    """Return the error for a stored file that cannot be read, naming the first bad field."""
    why = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        why = f"{first['msg']} at `{'.'.join(map(str, ('$', *first['loc'])))}`"
    return LanewrightError(f"this file is damaged ({why:.160})", where=str(path), remedy=remedy)


def too_new(version: object, newest: int, path: Path) -> LanewrightError:
    what = f"this file is of format {version!s:.20}, and this release reads up to {newest}"
    return LanewrightError(what, where=str(path), remedy="upgrade Lanewright")


def read_record(path: Path, kind: type[Kind], newest: int, remedy: str) -> Kind:
    if (version := read_json(path, Versioned, remedy).version) > newest:
        raise too_new(version, newest, path)
    return read_json(path, kind, remedy)


def as_document(record: object) -> dict[str, Any]:
    """Return a dataclass as the dict that is stored or printed."""
    return dict(TypeAdapter(type(record)).dump_python(record))


def record_text(record: Versioned) -> str:
    return json.dumps(as_document(record), indent=2) + "\n"


def write_record(path: Path, record: Versioned) -> None:
    write_atomically(path, record_text(record))


def require_own_folder(folder: Path, *marks: str) -> None:
    """Refuse a folder unless it is new, is empty, or holds one of the files that this command writes."""
    if folder.exists() and not folder.is_dir():
        raise LanewrightError("this is a file, not a folder", where=str(folder), remedy="give another --out")
    if any(folder.glob("[!.]*")) and not any((folder / mark).exists() for mark in marks):
        raise LanewrightError("this folder holds something else", where=str(folder), remedy="give another --out")
