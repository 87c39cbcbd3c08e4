"""Read a book from a text, HTML or EPUB file. The file is only read, and an EPUB is never unpacked to disk."""

from __future__ import annotations

import io
import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from lanewright.errors import LanewrightError
from lanewright.files import decode, encoding_of
from lanewright.voice.corpus.folder import BookFile, BookFormat
from lanewright.voice.corpus.xhtml import MATTER, links_in, page_text
from lanewright.voice.stored import digest

MAX_TEXT_BYTES = 64 << 20
MAX_EPUB_BYTES = 256 << 20
_OTHER_FORMATS = re.compile(rb"(?is)\x1f\x8b|%PDF-|\{\\rtf|\xd0\xcf\x11\xe0|.{60}BOOKMOBI")
_MARKUP = re.compile(r"(?i)\s*<(?:\?xml|!doctype|!--|html)")
_HTML = re.compile(r"(?i)<(?:!doctype )?html\b")
_XML = re.compile(r"(?i)\s*<(?:\?xml|!doctype)")
_ZIP = b"PK\x03\x04"

MAX_MARKS = 1000  # normalising sorts a run of accents in quadratic time
NOT_A_BOOK = "this is not plain text, HTML or an EPUB"
_STRAY = {0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") for byte in range(0x80, 0x100)}
_LINE_END = re.compile("\r\r?\n|[\r\x0b\x0c\x85\u2028]")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u00ad\u200b\ufeff]")
_MARKS = re.compile(r"[^\w\x00-\u02ff]{100,}")

MAX_EXPANDED_BYTES = 512 << 20
MAX_PAGE_BYTES = 64 << 20  # all the pages together
MAX_MEMBERS = 20_000
_AGAIN = "download or export it again"


@dataclass(frozen=True)
class Book:
    """A book's whole text, with the title, author and rights that its file states."""

    text: str  # an EPUB's headings are marked as in Markdown
    title: str | None = None
    author: str | None = None
    rights: str | None = None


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
    text, encoding = book_text(raw)
    if _MARKUP.match(text) and _HTML.search(text, 0, 4096):
        return Book(tidy(page_text(text, {}))), "html", encoding
    if _XML.match(text):
        raise LanewrightError(NOT_A_BOOK, remedy="export it as one")
    return Book(text), "text", encoding


def book_text(raw: bytes) -> tuple[str, str]:
    """Return a book's tidied text, and the name of its encoding for the manifest."""
    raw = _mended(raw)
    if (text := decode(raw)) is None:
        raise LanewrightError(NOT_A_BOOK, remedy="export it as one, and save it as UTF-8")
    codec = str(encoding_of(raw))
    return tidy(text), codec[:6].replace("_", "-") if codec.startswith("utf") else "latin-1"


def _mended(raw: bytes) -> bytes:
    """Convert a few Windows bytes pasted into UTF-8, which would make every other accent in the book be misread."""
    text = raw.decode(errors="surrogateescape")
    sound = text.encode(errors="ignore").decode()
    stray, wide = len(text) - len(sound), len(sound) - len(sound.encode("ascii", errors="ignore"))
    is_utf_8 = stray <= wide and 0 not in raw[:4096]  # UTF-16 has zeros
    return text.translate(_STRAY).encode() if stray and is_utf_8 else raw


def tidy(text: str) -> str:
    text = _LINE_END.sub("\n", text).replace("\u2029", "\n\n")
    text = _UNSEEN.sub("", text)
    if any(len(run[0]) > MAX_MARKS for run in _MARKS.finditer(text)):
        raise LanewrightError(f"more than {MAX_MARKS:,} accents or symbols stand in a row", remedy="remove them")
    text = unicodedata.normalize("NFC", text)
    return "\n".join(line.rstrip() for line in text.split("\n"))


class _Archive:
    def __init__(self, raw: bytes) -> None:
        # Counted first, since opening a zip builds an object for each member.
        if raw.count(b"PK\x01\x02") > MAX_MEMBERS:
            raise LanewrightError(f"the archive has more than {MAX_MEMBERS:,} members", remedy="export it as text")
        self._zip = zipfile.ZipFile(io.BytesIO(raw))
        self._members = {member.filename.lower(): member for member in self._zip.infolist()}
        self._allowance = MAX_PAGE_BYTES
        if sum(member.file_size for member in self._zip.infolist()) > MAX_EXPANDED_BYTES:
            what = f"the archive expands to more than {MAX_EXPANDED_BYTES >> 20} MiB"
            raise LanewrightError(what, remedy="export it as text")

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def text(self, name: str) -> str:
        if name not in self:
            raise LanewrightError(f"the EPUB lacks {name:.200}", remedy=_AGAIN)
        member = self._members[name.lower()]
        self._allowance -= member.file_size
        if self._allowance < 0:
            what = f"the archive's text expands to more than {MAX_PAGE_BYTES >> 20} MiB"
            raise LanewrightError(what, remedy="split it into several books")
        # An EPUB may use no other method, and zipfile cannot bound what the others expand to.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise LanewrightError("the archive has a password, or is not packed as an EPUB is", remedy=_AGAIN)
        with self._zip.open(member) as stream:
            return book_text(stream.read(member.file_size))[0]  # no more than it declared, whatever it holds

    def xml(self, name: str) -> ElementTree.Element:
        text = self.text(name)
        if "<!ENTITY" in text:
            raise LanewrightError(f"{name:.200} declares entities, which can expand without limit", remedy=_AGAIN)
        return ElementTree.fromstring(text.lstrip())


def read_epub(raw: bytes) -> Book:
    try:
        return _read_package(_Archive(raw))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, ElementTree.ParseError) as error:
        raise LanewrightError(f"the EPUB is cut short or damaged ({error!s:.80})", remedy=_AGAIN) from error


def _read_package(archive: _Archive) -> Book:
    if "META-INF/container.xml" not in archive:
        raise LanewrightError("this archive is not an EPUB", remedy="unpack it, or export it as text or EPUB")
    root = next(_all(archive.xml("META-INF/container.xml"), "rootfile"), None)
    if root is None:
        raise ValueError("it names no package")
    package = archive.xml(home := root.get("full-path", ""))
    items = {item.get("id"): item for item in _all(package, "item")}
    files = {key: _resolve(home, item.get("href", ""))[0] for key, item in items.items()}
    order = [files[each.get("idref")] for each in _all(package, "itemref") if _in_line(each, items)]
    _refuse_encrypted(archive, order)

    matter = {_resolve(home, each.get("href", "")) for each in _all(package, "reference") if each.get("type") in MATTER}
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for key, item in items.items():
        if "nav" in item.get("properties", "").split():
            matter.add((files[key], ""))
        for target, label in _contents(archive, item, files[key]):
            page, anchor = _resolve(files[key], target)
            labels[page][anchor] = label  # the last is the innermost: a chapter, and not its volume
    pages = {page: page_text(archive.text(page), labels[page]) for page in dict.fromkeys(order)}
    # A guide may call a page the contents when the whole book follows on it.
    most = sum(map(len, pages.values())) / 3
    text = "\n\n\n\n".join(text for page, text in pages.items() if (page, "") not in matter or len(text) > most)
    return Book(tidy(text), *(_metadata(package, name) for name in ("title", "creator", "rights")))


def _all(root: ElementTree.Element, name: str) -> Iterator[ElementTree.Element]:
    return (element for element in root.iter() if element.tag.rpartition("}")[2] == name)


def _metadata(root: ElementTree.Element, name: str) -> str | None:
    return next((" ".join(each.text.split())[:500] for each in _all(root, name) if each.text), None) or None


def _resolve(page: str, link: str) -> tuple[str, str]:
    file, _, anchor = link.partition("#")
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(file))) if file else page, anchor


def _in_line(reference: ElementTree.Element, items: dict[str | None, ElementTree.Element]) -> bool:
    if reference.get("idref") not in items:
        raise ValueError(f"its spine names {reference.get('idref')}, which it does not list")
    is_image = items[reference.get("idref")].get("media-type", "").startswith("image/")
    return reference.get("linear") != "no" and not is_image


def _contents(archive: _Archive, item: ElementTree.Element, file: str) -> Iterator[tuple[str, str]]:
    if file not in archive:
        return
    if "nav" in item.get("properties", "").split():
        yield from links_in(archive.text(file))
    elif item.get("media-type") == "application/x-dtbncx+xml":
        try:
            points = list(_all(archive.xml(file), "navPoint"))
        except ElementTree.ParseError:  # common, and the book reads without it
            return
        for point in points:
            if (target := point.find("{*}content")) is not None:
                yield target.get("src", ""), point.findtext("{*}navLabel/{*}text", "")


def _refuse_encrypted(archive: _Archive, pages: list[str]) -> None:
    """Refuse a book whose pages are encrypted. Fonts are often scrambled in one that is free to read."""
    if "META-INF/encryption.xml" in archive:
        locked = {unquote(uri) for uri in re.findall(r"URI=[\"']([^\"']+)", archive.text("META-INF/encryption.xml"))}
        if locked.intersection(pages):
            raise LanewrightError("the EPUB's text is encrypted (DRM)", remedy="use a copy without DRM")
