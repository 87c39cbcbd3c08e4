"""What a corpus records about itself."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from lanewright.voice.stored import digest, read_record

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WORKS = "works"

Format = Literal["text", "html", "epub"]


class ChapterEntry(msgspec.Struct, frozen=True):
    file: Annotated[str, msgspec.Meta(pattern=rf"\A{WORKS}(/[\w-]+)+\.txt\Z")]  # so it cannot lead out of the corpus
    number: int
    copy: int
    heading: str | None
    held_out: bool
    words: int
    digest: str


class Source(msgspec.Struct, frozen=True):
    path: str
    digest: str
    format: Format
    encoding: str | None  # each page of an EPUB has its own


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
    unwrapped_digest: str  # of everything but whitespace: the same before and after unwrapping
    removed: list[Removed]
    chapters: list[ChapterEntry]


class Renaming(msgspec.Struct, frozen=True):
    source_digest: str  # of the corpus that was renamed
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


def corpus_digest(works: Iterable[WorkEntry]) -> str:
    """Of the text and its split alone, so that it is the same on any machine and under any file names."""
    rows = [[(each.number, each.copy, each.held_out, each.digest) for each in work.chapters] for work in works]
    return digest(json.dumps(sorted(rows)))


def alphabet_of(texts: Iterable[str]) -> str:
    return "".join(sorted(set[str]().union(*texts) - {"\n"}))


def read_manifest(folder: Path) -> Manifest:
    remedy = "give a folder that `lanewright corpus build` or `lanewright adapter rename` made, or make it again"
    return read_record(folder / MANIFEST, Manifest, FORMAT_VERSION, remedy)
