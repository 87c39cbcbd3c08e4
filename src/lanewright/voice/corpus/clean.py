"""One book, from its file to clean chapters."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.voice.corpus.boilerplate import strip_boilerplate
from lanewright.voice.corpus.book import Book, LeftOut
from lanewright.voice.corpus.chapters import split_chapters
from lanewright.voice.corpus.folder import BookFile, RemovedText
from lanewright.voice.corpus.layout import read_blocks
from lanewright.voice.corpus.sources import read_source
from lanewright.voice.corpus.typography import (
    normalise,
    speaks_in_single_quotes,
    with_double_quotes,
    without_emphasis,
)
from lanewright.voice.corpus.unwrap import ink, unwrap, wrap_width
from lanewright.voice.stored import digest

RULES = 3  # raise it with any change to what a book becomes, so that `verify` does not blame the corpus


@dataclass(frozen=True)
class CleanedBook:
    book: Book
    source: BookFile
    chapters: list[tuple[str | None, list[str]]]  # each heading, with its paragraphs
    by_headings: bool
    unwrapped: str
    removed: list[RemovedText]


def clean_book(path: Path) -> CleanedBook:
    book, source = read_source(path)
    removed = LeftOut()
    try:
        book = strip_boilerplate(book, removed)
    except LanewrightError as error:
        raise error.at(str(path)) from None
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
