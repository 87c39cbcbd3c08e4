"""Read an EPUB 2 or 3 in its reading order. Nothing in it is written to disk."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree import ElementTree

from lanewright.errors import LanewrightError
from lanewright.voice.corpus.book import Book
from lanewright.voice.corpus.plain import decode, tidy
from lanewright.voice.corpus.xhtml import MATTER, links_in, page_text

MAX_EXPANDED_BYTES = 512 << 20
MAX_PAGE_BYTES = 64 << 20  # all the pages together
MAX_MEMBERS = 20_000
_AGAIN = "download or export it again"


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
            return decode(stream.read(member.file_size))[0]  # no more than it declared, whatever it holds

    def xml(self, name: str) -> ElementTree.Element:
        text = self.text(name)
        if "<!ENTITY" in text:
            raise LanewrightError(f"{name:.200} declares entities, which can expand without limit", remedy=_AGAIN)
        return ElementTree.fromstring(text.lstrip())


def read_epub(raw: bytes) -> Book:
    try:
        return _read(_Archive(raw))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, ElementTree.ParseError) as error:
        raise LanewrightError(f"the EPUB is cut short or damaged ({error!s:.80})", remedy=_AGAIN) from error


def _read(archive: _Archive) -> Book:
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
    return Book(tidy(text), *(_field(package, name) for name in ("title", "creator", "rights")))


def _all(root: ElementTree.Element, name: str) -> Iterator[ElementTree.Element]:
    return (element for element in root.iter() if element.tag.rpartition("}")[2] == name)


def _field(root: ElementTree.Element, name: str) -> str | None:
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
    """Fonts are often scrambled in a book that is free to read."""
    if "META-INF/encryption.xml" in archive:
        locked = {unquote(uri) for uri in re.findall(r"URI=[\"']([^\"']+)", archive.text("META-INF/encryption.xml"))}
        if locked.intersection(pages):
            raise LanewrightError("the EPUB's text is encrypted (DRM)", remedy="use a copy without DRM")
