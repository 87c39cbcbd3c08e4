"""`renaming.json`: what the leak gate watches for, and what each name became."""

from __future__ import annotations

import json
from pathlib import Path

import msgspec

from lanewright.adapters.corpus.manifest import Manifest, digest
from lanewright.adapters.rename.namemap import MAP
from lanewright.errors import LanewrightError

FORMAT_VERSION = 1
RECORD = "renaming.json"
_AGAIN = "run `lanewright adapter rename` again"


class Watched(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    is_word: bool = False  # a common word too
    bare: bool = False  # which is used as a name with no title
    only_in: tuple[str, ...] = ()


class Record(msgspec.Struct, frozen=True):
    version: int
    watched: list[Watched]
    kept: list[str]
    copies: list[dict[str, str]]

    def text(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=1, ensure_ascii=False) + "\n"


def read_record(folder: Path, manifest: Manifest) -> Record:
    if manifest.renaming is None:
        remedy = f"run `lanewright adapter rename {folder} --out DIR`, and use DIR"
        raise LanewrightError("this corpus has not been renamed", where=str(folder), remedy=remedy)
    path, digests = folder / RECORD, manifest.renaming.files
    if (folder / MAP).exists() and digest((folder / MAP).read_bytes()) != digests.get(MAP):
        raise LanewrightError("the map was edited after the corpus was renamed", where=str(folder / MAP), remedy=_AGAIN)
    if not path.is_file() or digest(raw := path.read_bytes()) != digests.get(RECORD):
        raise LanewrightError("this file is missing or has changed", where=str(path), remedy=_AGAIN)
    try:
        if (version := json.loads(raw)["version"]) > FORMAT_VERSION:
            what = f"this file is of format {version}, and this release reads up to {FORMAT_VERSION}"
            raise LanewrightError(what, where=str(path), remedy="upgrade Lanewright")
        return msgspec.json.decode(raw, type=Record)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise LanewrightError(f"this file is damaged ({error!s:.80})", where=str(path), remedy=_AGAIN) from error
