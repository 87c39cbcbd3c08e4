"""`renaming.json`: what the leak gate watches for, and what each name became."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from lanewright.errors import LanewrightError
from lanewright.voice import stored
from lanewright.voice.corpus.folder import CorpusManifest
from lanewright.voice.rename.namemap import MAP
from lanewright.voice.stored import Versioned

FORMAT_VERSION = 1
RECORD = "renaming.json"
_AGAIN = "run `lanewright adapter rename` again"


@dataclass(frozen=True)
class WatchedName:
    name: Annotated[str, Field(pattern=r"[^\W\d_]")]
    is_word: bool = False  # a common word too
    bare: bool = False  # which is used as a name with no title
    only_in: tuple[str, ...] = ()


@dataclass(frozen=True)
class RenamingRecord(Versioned):
    watched: list[WatchedName]
    kept: list[str]
    copies: list[dict[str, str]]


def read_record(folder: Path, manifest: CorpusManifest) -> RenamingRecord:
    if manifest.renaming is None:
        remedy = f"run `lanewright adapter rename {folder} --out DIR`, and use DIR"
        raise LanewrightError("this corpus has not been renamed", where=str(folder), remedy=remedy)
    path, digests = folder / RECORD, manifest.renaming.files
    if (folder / MAP).exists() and stored.digest(stored.as_written(folder / MAP)) != digests.get(MAP):
        raise LanewrightError("the map was edited after the corpus was renamed", where=str(folder / MAP), remedy=_AGAIN)
    if stored.digest(stored.as_written(path)) != digests.get(RECORD):
        raise LanewrightError("this file is missing or has changed", where=str(path), remedy=_AGAIN)
    return stored.read_record(path, RenamingRecord, FORMAT_VERSION, _AGAIN)
