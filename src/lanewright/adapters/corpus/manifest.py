"""What a corpus records about itself."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from lanewright.errors import LanewrightError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WORKS = "works"
_LARGEST = 64 << 20


class ChapterEntry(msgspec.Struct, frozen=True):
    file: Annotated[str, msgspec.Meta(pattern=rf"\A{WORKS}(/[\w-]+)+\.txt\Z")]  # so it cannot lead out of the corpus
    number: int
    copy: int
    heading: str
    held_out: bool
    words: int
    digest: str


class Source(msgspec.Struct, frozen=True):
    file: str
    digest: str
    encoding: str


class Removed(msgspec.Struct, frozen=True):
    """One kind of text that was left out of a work."""

    what: str
    words: int
    starts: list[str]  # the first words of its largest pieces


class WorkEntry(msgspec.Struct, frozen=True):
    id: str
    title: str
    author: str | None
    rights: str | None
    source: Source
    split: Literal["headings", "size"]
    unwrapped: str  # the digest of everything but whitespace: the same before and after unwrapping
    removed: list[Removed]
    chapters: list[ChapterEntry]


class Renaming(msgspec.Struct, frozen=True):
    corpus: str  # the digest of the corpus that was renamed
    seed: int
    copies: int
    files: dict[str, str]  # the digests of the map and of the record


class Manifest(msgspec.Struct, frozen=True):
    version: int
    digest: str
    rules: int  # which edition of the cleaning rules made it
    hold_out: float
    seed: int
    alphabet: str
    warnings: list[str]
    works: list[WorkEntry]
    renaming: Renaming | None = None


def digest(data: bytes | str) -> str:
    return f"sha256:{hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()}"


def corpus_digest(works: Iterable[WorkEntry]) -> str:
    """Of the text and its split alone, so that it is the same on any machine and under any file names."""
    rows = [[(each.number, each.copy, each.held_out, each.digest) for each in work.chapters] for work in works]
    return digest(json.dumps(sorted(rows)))


def alphabet_of(texts: Iterable[str]) -> str:
    return "".join(sorted(set[str]().union(*texts) - {"\n"}))


def read_manifest(folder: Path) -> Manifest:
    path, again = folder / MANIFEST, "make it again with `lanewright corpus build FILE... --out DIR`"
    if not path.is_file():
        raise LanewrightError(
            f"this is not a corpus: it has no {MANIFEST}" if folder.exists() else "there is no such folder",
            where=str(folder),
            remedy="give a folder that `lanewright corpus build` or `lanewright adapter rename` made",
        )
    if path.stat().st_size > _LARGEST:
        raise LanewrightError(f"the manifest is larger than {_LARGEST >> 20} MiB", where=str(path), remedy=again)
    try:
        data = json.loads(path.read_bytes())
        if data["version"] > FORMAT_VERSION:
            what = f"this corpus is of format {data['version']}, and this release reads up to {FORMAT_VERSION}"
            raise LanewrightError(what, where=str(path), remedy="upgrade Lanewright")
        return msgspec.convert(data, Manifest)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise LanewrightError(
            f"this is not a corpus's manifest ({error!s:.120})", where=str(path), remedy=again
        ) from error
