"""`renaming.json`: what the leak gate watches for, and what each name became."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import msgspec

from lanewright.errors import LanewrightError
from lanewright.voice import stored
from lanewright.voice.corpus.manifest import Manifest
from lanewright.voice.rename.namemap import MAP

FORMAT_VERSION = 1
RECORD = "renaming.json"
_AGAIN = "run `lanewright adapter rename` again"


class Watched(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"[^\W\d_]")]
    is_word: bool = False  # a common word too
    bare: bool = False  # which is used as a name with no title
    only_in: tuple[str, ...] = ()


class Record(msgspec.Struct, frozen=True):
    version: int
    watched: list[Watched]
    kept: list[str]
    copies: list[dict[str, str]]


def read_record(folder: Path, manifest: Manifest) -> Record:
    if manifest.renaming is None:
        remedy = f"run `lanewright adapter rename {folder} --out DIR`, and use DIR"
        raise LanewrightError("this corpus has not been renamed", where=str(folder), remedy=remedy)
    path, digests = folder / RECORD, manifest.renaming.files
    if (folder / MAP).exists() and stored.digest(stored.as_written(folder / MAP)) != digests.get(MAP):
        raise LanewrightError("the map was edited after the corpus was renamed", where=str(folder / MAP), remedy=_AGAIN)
    if stored.digest(stored.as_written(path)) != digests.get(RECORD):
        raise LanewrightError("this file is missing or has changed", where=str(path), remedy=_AGAIN)
    return stored.read_record(path, Record, FORMAT_VERSION, _AGAIN)
