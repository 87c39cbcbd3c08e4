"""A corpus on disk: a manifest, and a text file for each chapter with a blank line between paragraphs."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.files import replacing
from lanewright.voice.stored import Versioned, as_written, digest, read_record, record_text

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WORKS = "works"

BookFormat = Literal["text", "html", "epub"]


@dataclass(frozen=True)
class ChapterEntry:
    """What the manifest records of one chapter's file."""

    file: Annotated[str, Field(pattern=rf"\A{WORKS}(/[\w-]+)+\.txt\z")]  # so it cannot lead out of the corpus
    number: int
    copy: int
    heading: str | None
    held_out: bool
    words: int
    digest: str


@dataclass(frozen=True)
class BookFile:
    """The file that a work was read from."""

    path: str
    digest: str
    format: BookFormat
    encoding: str | None  # each page of an EPUB has its own


@dataclass(frozen=True)
class RemovedText:
    """One kind of text that was left out of a work."""

    what: str
    words: int
    starts: list[str]  # the first words of its largest pieces


@dataclass(frozen=True)
class WorkEntry:
    """What the manifest records of one book."""

    id: str
    title: str
    author: str | None
    rights: str | None
    source: BookFile
    split: Literal["headings", "size"]
    unwrapped_digest: str  # of everything but whitespace: the same before and after unwrapping
    removed: list[RemovedText]
    chapters: list[ChapterEntry]


@dataclass(frozen=True)
class Renaming:
    """How a renamed corpus was made from its original."""

    source_digest: str  # of the corpus that was renamed
    seed: int
    copies: int
    files: dict[str, str]  # the digests of the map and of the record


@dataclass(frozen=True)
class CorpusManifest(Versioned):
    """The contents of `manifest.json`: the works, their chapters, and how they were split."""

    digest: str
    rules: int  # which edition of the cleaning rules made it
    hold_out: float
    seed: int
    alphabet: str
    warnings: list[str]
    works: list[WorkEntry]
    renaming: Renaming | None = None


def corpus_digest(works: Iterable[WorkEntry]) -> str:
    """Digest the text and its split alone, so that the result is the same on any machine and under any names."""
    rows = [[(each.number, each.copy, each.held_out, each.digest) for each in work.chapters] for work in works]
    return digest(json.dumps(sorted(rows)))


def alphabet_of(texts: Iterable[str]) -> str:
    return "".join(sorted(set[str]().union(*texts) - {"\n"}))


def read_manifest(folder: Path) -> CorpusManifest:
    remedy = "give a folder that `lanewright corpus build` or `lanewright adapter rename` made, or make it again"
    return read_record(folder / MANIFEST, CorpusManifest, FORMAT_VERSION, remedy)


@dataclass(frozen=True)
class Chapter:
    """One chapter's text, as it is read from a corpus."""

    work: str
    number: int
    copy: int  # 0 in an original corpus, and from 1 in a renamed one
    held_out: bool
    file: str
    paragraphs: tuple[str, ...]  # prose is one line; a stanza keeps its line breaks

    @property
    def text(self) -> str:
        return "\n\n".join(self.paragraphs)


@dataclass(frozen=True)
class Corpus:
    """An opened corpus: its manifest and all its chapters."""

    path: Path
    manifest: CorpusManifest
    chapters: tuple[Chapter, ...]

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def alphabet(self) -> str:
        return self.manifest.alphabet

    def training(self) -> list[Chapter]:
        """Return every copy of every chapter that is not held out."""
        return [chapter for chapter in self.chapters if not chapter.held_out]

    def held_out(self) -> list[Chapter]:
        """Return the first copy of each held-out chapter. The others repeat it, and are no further evidence."""
        return [chapter for chapter in self.chapters if chapter.held_out and chapter.copy <= 1]


def open_corpus(folder: Path) -> Corpus:
    """Open a corpus, and refuse it if its chapters do not match its digest."""
    manifest = read_manifest(folder)
    if changed := changed_files(folder, manifest):
        raise LanewrightError(
            f"{changed[0]} is missing or has changed since the corpus was made",
            where=str(folder),
            remedy="make the corpus again; `lanewright corpus verify` lists every change",
        )
    if corpus_digest(manifest.works) != manifest.digest:
        what = "the manifest was edited: its digest is not that of its chapters"
        raise LanewrightError(what, where=str(folder / MANIFEST), remedy="make the corpus again")
    return read_corpus(folder, manifest)


def read_corpus(folder: Path, manifest: CorpusManifest) -> Corpus:
    """Read the chapters as they are now, without checking their digests."""
    chapters = (
        Chapter(work.id, entry.number, entry.copy, entry.held_out, entry.file, _paragraphs(folder / entry.file))
        for work in manifest.works
        for entry in work.chapters
    )
    return Corpus(folder, manifest, tuple(chapters))


def _paragraphs(path: Path) -> tuple[str, ...]:
    text = as_written(path).decode(errors="replace")
    return tuple(filter(None, text.removesuffix("\n").split("\n\n")))


def chapter_text(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(paragraphs) + "\n"


def count_words(text: str) -> int:
    return len(text.replace("—", " ").split())


def entries(manifest: CorpusManifest) -> list[ChapterEntry]:
    return [entry for work in manifest.works for entry in work.chapters]


def changed_files(folder: Path, manifest: CorpusManifest) -> list[str]:
    return [entry.file for entry in entries(manifest) if digest(as_written(folder / entry.file)) != entry.digest]


def stray_files(folder: Path, manifest: CorpusManifest) -> list[str]:
    """List the files that the manifest does not. Hidden ones, which file managers leave about, do not count."""
    found = {path.relative_to(folder).as_posix() for path in (folder / WORKS).rglob("[!.]*") if not path.is_dir()}
    return sorted(found - {entry.file for entry in entries(manifest)})


def require_replaceable(folder: Path, *, renamed: bool, force: bool) -> None:
    """Refuse to overwrite anything but a corpus of the same kind, with no stray or edited files."""
    elsewhere = "give another folder to --out"
    if folder.exists() and not folder.is_dir():
        raise LanewrightError("this is a file, not a folder", where=str(folder), remedy=elsewhere)
    if not (folder / MANIFEST).exists() and not (folder / WORKS).exists():
        return
    try:
        old = read_manifest(folder)
    except LanewrightError as error:
        what = f"what is in this folder would be overwritten, and is no corpus that can be read: {error.what}"
        raise LanewrightError(what, where=str(folder), remedy=elsewhere) from error
    if (old.renaming is not None) != renamed:
        what = f"this folder holds {'an original' if renamed else 'a renamed'} corpus, which would be lost"
        raise LanewrightError(what, where=str(folder), remedy=elsewhere)
    if strays := stray_files(folder, old):
        what = f"{strays[0]} is not part of the corpus, and would be lost"
        raise LanewrightError(what, where=str(folder), remedy=f"move it, or {elsewhere}")
    if not force and (edited := [name for name in changed_files(folder, old) if (folder / name).exists()]):
        what = f"{edited[0]} was edited, and the edit would be lost"
        raise LanewrightError(what, where=str(folder), remedy=f"add --force, or {elsewhere}")


def write_corpus(folder: Path, manifest: CorpusManifest, texts: Mapping[str, str]) -> None:
    """Write everything aside first, so that a full disk leaves the old corpus as it was."""
    paths.require_space(folder, sum(map(len, texts.values())) * 2, "the corpus")
    with ExitStack() as stack:
        partial = {name: stack.enter_context(replacing(folder / name)) for name in (MANIFEST, WORKS)}
        for name, text in {**texts, MANIFEST: record_text(manifest)}.items():
            top, *rest = name.split("/")
            file = (partial.get(top) or stack.enter_context(replacing(folder / top))).joinpath(*rest)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text.encode())
        shutil.rmtree(folder / WORKS, ignore_errors=True)  # a folder cannot be renamed over a full one
