"""Build a corpus: clean each book, cut it into chapters, and hold some of them out."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.boilerplate import strip_boilerplate
from lanewright.voice.corpus.chapters import split_chapters
from lanewright.voice.corpus.folder import (
    FORMAT_VERSION,
    WORKS,
    BookFile,
    ChapterEntry,
    CorpusManifest,
    RemovedText,
    WorkEntry,
    alphabet_of,
    chapter_text,
    corpus_digest,
    count_words,
    require_replaceable,
    write_corpus,
)
from lanewright.voice.corpus.paragraphs import RemovalLog, ink, read_blocks, unwrap, wrap_width
from lanewright.voice.corpus.sources import Book, read_source
from lanewright.voice.corpus.typography import normalise, speaks_in_single_quotes, with_double_quotes, without_emphasis
from lanewright.voice.stored import digest

LEAST_WORDS = 100
FEW_WORDS = 10_000
_MATTER = ("front matter", "back matter", "between chapters")

RULES = 3  # raise it with any change to what a book becomes, so that `verify` does not blame the corpus


def build_corpus(
    files: Sequence[Path],
    out: Path,
    progress: Progress,
    *,
    hold_out: float = 0.1,
    seed: int = 0,
    rights: str | None = None,
    force: bool = False,
) -> CorpusManifest:
    if not 0 <= hold_out <= 1:
        raise LanewrightError(f"{hold_out:g} is not a share", where="--hold-out", remedy="write a tenth as 0.1")
    require_replaceable(out, renamed=False, force=force)
    _check_paths(files, out)
    works: list[WorkEntry] = []
    texts: dict[str, str] = {}
    for file in files:
        progress.step(f"reading {file.name}")
        cleaned, name = clean_book(file), _name(file, {work.id for work in works})
        chapters = [chapter_text(paragraphs) for _, paragraphs in cleaned.chapters]
        works.append(_work(name, file, cleaned, chapters, hold_out, seed, rights))
        texts |= {entry.file: text for entry, text in zip(works[-1].chapters, chapters, strict=True)}
    if (words := sum(entry.words for work in works for entry in work.chapters)) < LEAST_WORDS:
        raise LanewrightError(
            f"the corpus is too small: it has {words} words, and needs at least {LEAST_WORDS}",
            where=str(files[0]) if len(files) == 1 else None,
            remedy=f"give whole books; learning a voice takes {FEW_WORDS:,} words or more",
        )
    warnings = [*(warning for work in works for warning in _doubts(work)), *_corpus_doubts(works, words, hold_out)]
    alphabet = alphabet_of(texts.values())
    manifest = CorpusManifest(FORMAT_VERSION, corpus_digest(works), RULES, hold_out, seed, alphabet, warnings, works)
    write_corpus(out, manifest, texts)
    return manifest


def held_out_of(digests: Sequence[str], share: float, seed: int) -> set[int]:
    """Choose the chapters to hold out by their text, so that neither file names nor other books change the choice."""
    count = round(share * len(digests))
    if 0 < share < 1:
        count = min(max(count, 1), len(digests) - 1)
    return set(sorted(range(len(digests)), key=lambda at: digest(f"{seed} {digests[at]}"))[:count])


def _check_paths(files: Sequence[Path], out: Path) -> None:
    seen = set()
    for file in files:
        if (real := file.resolve()) in seen:
            raise LanewrightError("this book is named twice", where=str(file), remedy="name it once")
        if real.is_relative_to(out.resolve() / WORKS):
            raise LanewrightError("this file would be replaced", where=str(file), remedy="give another folder to --out")
        seen.add(real)


def _name(file: Path, taken: set[str]) -> str:
    plain = unicodedata.normalize("NFKD", file.stem).encode("ascii", errors="ignore").decode().lower()
    name = stem = "-".join(re.findall("[a-z0-9]+", plain))[:60] or "work"
    number = 1
    while name in taken:
        name = f"{stem}-{(number := number + 1)}"
    return name


def _work(
    name: str, file: Path, cleaned: CleanedBook, texts: list[str], share: float, seed: int, rights: str | None
) -> WorkEntry:
    digests = list(map(digest, texts))
    held, book = held_out_of(digests, share, seed), cleaned.book
    chapters = [
        ChapterEntry(f"{WORKS}/{name}/{at + 1:03}.txt", at + 1, 0, heading, at in held, count_words(text), digests[at])
        for at, ((heading, _), text) in enumerate(zip(cleaned.chapters, texts, strict=True))
    ]
    return WorkEntry(
        id=name,
        title=book.title or file.stem,
        author=book.author,
        rights=book.rights or rights,
        source=cleaned.source,
        split="headings" if cleaned.by_headings else "size",
        unwrapped_digest=cleaned.unwrapped,
        removed=cleaned.removed,
        chapters=chapters,
    )


def _doubts(work: WorkEntry) -> Iterator[str]:
    name, words = Path(work.source.path).name, sum(entry.words for entry in work.chapters)
    if work.split == "size":
        count = len(work.chapters)
        yield f"{name} has no chapter headings, so it was split by size: {count} of about {words // count:,} words"
    if (matter := sum(each.words for each in work.removed if each.what in _MATTER)) > max(500, words / 10):
        yield f"{name}: {matter:,} words were left out as front or back matter; the manifest says how they start"
    if not work.rights:
        yield f"{name} does not state its rights; record yours with --rights"


def _corpus_doubts(works: list[WorkEntry], words: int, share: float) -> Iterator[str]:
    chapters = [entry for work in works for entry in work.chapters]
    if words < FEW_WORDS:
        yield f"the corpus is too small to learn a voice from: {words:,} words, where {FEW_WORDS:,} is a start"
    if share and not any(entry.held_out for entry in chapters):
        yield "nothing is held out, since no book has a second chapter"
    if repeats := sum(count - 1 for count in Counter(entry.digest for entry in chapters).values()):
        yield f"{repeats} of the chapters repeat others; is one book here twice?"


@dataclass(frozen=True)
class CleanedBook:
    """One book as clean chapters, with what was removed from it."""

    book: Book
    source: BookFile
    chapters: list[tuple[str | None, list[str]]]  # each heading, with its paragraphs
    by_headings: bool
    unwrapped: str
    removed: list[RemovedText]


def clean_book(path: Path) -> CleanedBook:
    book, source = read_source(path)
    removed = RemovalLog()
    book = strip_boilerplate(book, removed, str(path))
    blocks = read_blocks(book.text, removed, as_typed=source.format == "text")
    sections, by_headings = split_chapters(blocks, book.title, removed) if blocks else ([], False)
    if not sections:
        what = "the file has no text" + (" but boilerplate and headings" if removed.contents() else "")
        raise LanewrightError(what, where=str(path), remedy="check that it is the book")

    width = wrap_width(blocks)
    chapters = [[unwrap(block, width) for block in section.blocks] for section in sections]
    before = ink(line for section in sections for block in section.blocks for line in block.lines)
    if ink(paragraph for chapter in chapters for paragraph in chapter) != before:
        raise LanewrightError("unwrapping changed more than whitespace", where=str(path), remedy="please report it")

    chapters = [
        [text for each in chapter if (text := normalise(without_emphasis(each)).strip())] for chapter in chapters
    ]
    if speaks_in_single_quotes([paragraph for chapter in chapters for paragraph in chapter]):
        chapters = [list(map(with_double_quotes, chapter)) for chapter in chapters]
    headings = (normalise(section.heading)[:200] or None for section in sections)
    headed = [(heading, chapter) for heading, chapter in zip(headings, chapters, strict=True) if chapter]
    return CleanedBook(book, source, headed, by_headings, digest(before), removed.contents())
