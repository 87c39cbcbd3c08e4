"""Versioned JSON records, as pairs and training keep them."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import TypeVar

import msgspec

from lanewright import paths
from lanewright.errors import LanewrightError

MAX_BYTES = 64 << 20

Kind = TypeVar("Kind")


class _Head(msgspec.Struct):
    version: int


def read_json(path: Path, kind: type[Kind], remedy: str) -> Kind:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=kind)
    except (FileNotFoundError, NotADirectoryError):
        raise LanewrightError(f"there is no {path.name} here", where=str(path.parent), remedy=remedy) from None
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise LanewrightError(f"this file is damaged ({error})", where=str(path), remedy=remedy) from None


def read_record(path: Path, kind: type[Kind], newest: int, remedy: str) -> Kind:
    if (version := read_json(path, _Head, remedy).version) > newest:
        what = f"this has format {version}, and this Lanewright reads up to {newest}"
        raise LanewrightError(what, where=str(path), remedy="upgrade Lanewright")
    return read_json(path, kind, remedy)


def write_record(path: Path, record: msgspec.Struct) -> None:
    paths.write_whole(path, msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")


def require_own_folder(folder: Path, *marks: str) -> None:
    """New, empty, or holding one of the files that show it to be this command's."""
    if folder.exists() and not folder.is_dir():
        raise LanewrightError("this is a file, not a folder", where=str(folder), remedy="give another --out")
    if any(folder.glob("[!.]*")) and not any((folder / mark).exists() for mark in marks):
        raise LanewrightError("this folder holds something else", where=str(folder), remedy="give another --out")
