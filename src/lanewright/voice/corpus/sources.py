"""Read a book's file, as people save them. It is never opened for writing."""

from __future__ import annotations

import re
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.voice.corpus.book import Book
from lanewright.voice.corpus.epub import read_epub
from lanewright.voice.corpus.folder import BookFile, BookFormat
from lanewright.voice.corpus.plain import NOT_A_BOOK, decode, tidy
from lanewright.voice.corpus.xhtml import page_text
from lanewright.voice.stored import digest

MAX_TEXT_BYTES = 64 << 20
MAX_EPUB_BYTES = 256 << 20
_OTHER_FORMATS = re.compile(rb"(?is)\x1f\x8b|%PDF-|\{\\rtf|\xd0\xcf\x11\xe0|.{60}BOOKMOBI")
_MARKUP = re.compile(r"(?i)\s*<(?:\?xml|!doctype|!--|html)")
_HTML = re.compile(r"(?i)<(?:!doctype )?html\b")
_XML = re.compile(r"(?i)\s*<(?:\?xml|!doctype)")
_ZIP = b"PK\x03\x04"


def read_source(path: Path) -> tuple[Book, BookFile]:
    try:
        raw = _read(path)
        book, form, encoding = _book(raw)
    except LanewrightError as error:
        raise error.at(str(path)) from error.__cause__
    return book, BookFile(str(path.absolute()), digest(raw), form, encoding)


def _read(path: Path) -> bytes:
    if path.is_dir():
        raise LanewrightError("this is a folder", remedy=f"name the books in it, as in {path / '*.txt'}")
    try:
        with path.open("rb") as stream:
            start = stream.read(4)
            limit = MAX_EPUB_BYTES if start == _ZIP else MAX_TEXT_BYTES
            raw = b"" if path.stat().st_size > limit else start + stream.read(limit)
    except OSError as error:
        raise LanewrightError(f"cannot read this file ({error.strerror})", remedy="check the path") from error
    if not start:
        raise LanewrightError("the file is empty", remedy="check the path")
    if not 0 < len(raw) <= limit:
        raise LanewrightError(f"the file is larger than {limit >> 20} MiB", remedy="split it into several books")
    return raw


def _book(raw: bytes) -> tuple[Book, BookFormat, str | None]:
    if raw.startswith(_ZIP):
        return read_epub(raw), "epub", None
    if _OTHER_FORMATS.match(raw):
        raise LanewrightError(NOT_A_BOOK, remedy="unpack it, or export it as one")
    text, encoding = decode(raw)
    if _MARKUP.match(text) and _HTML.search(text, 0, 4096):
        return Book(tidy(page_text(text, {}))), "html", encoding
    if _XML.match(text):
        raise LanewrightError(NOT_A_BOOK, remedy="export it as one")
    return Book(text), "text", encoding
