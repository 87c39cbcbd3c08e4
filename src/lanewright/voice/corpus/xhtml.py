"""Convert HTML to plain text: a paragraph to a line, verse indented, and headings marked as in Markdown."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from html.parser import HTMLParser

from lanewright.errors import LanewrightError
from lanewright.voice.corpus.headings import parse_heading

MAX_DEPTH = 500
_MOST_UNPARSED = 20  # tags after one that is never closed; the parser may read to the end for each
_LONGEST_VERSE = 200  # characters in a line
# From the EPUB 2 guide's types, EPUB 3's structural semantics and the ARIA roles for publishing.
MATTER = frozenset(
    """cover title-page titlepage halftitlepage toc landmarks page-list loi lot copyright-page imprint imprimatur
    colophon dedication preface foreword afterword acknowledgements acknowledgments contributors other-credits credits
    errata index glossary bibliography appendix notes endnotes footnotes rearnotes endnote footnote rearnote noteref
    pagebreak""".split()
)
_SILENT_TAGS = frozenset("head script style svg nav figcaption rt rp template math".split())
_SILENT_CLASSES = frozenset(
    """pg-boilerplate pagenum pageno page-number caption footnote footnotes fnanchor noteref transnote tnote sidenote
    toc""".split()
)
_BLOCKS = frozenset(
    "p div section article aside header footer hgroup blockquote li tr dt dd pre hr table ul ol body figure".split()
)
_EMPTY = frozenset("br hr img meta link input col area base wbr source".split())
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_VERSE = re.compile(r"\b(?:stanza|poem|poetry|verse|linegroup|lg|song)\b")
_LINE = re.compile(r"\b(?:line|l|i\d+|indent\d+|verse)\b")
_NOTE_MARK = re.compile(r"\s*[\[(]?(?:\d{1,3}|[*†‡])[\])]?\s*")


class _Page(HTMLParser):
    def __init__(self, labels: Mapping[str, str]) -> None:
        super().__init__()
        self.blocks: list[str] = []
        self._labels, self._label = labels, labels.get("")
        self._open: list[tuple[str, str]] = []  # each element, and the part that it plays
        self._within: Counter[str] = Counter()
        self._pieces: list[str] = []
        self._level = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag in ("p", "li") and self._open and self._open[-1][0] == tag:
            self.handle_endtag(tag)
        part = self._part(tag, given)
        if part in ("block", "verse", "heading", "pre"):
            self.flush()
        if (anchor := given.get("id") or given.get("name")) and anchor in self._labels:
            self._label = self._labels[anchor]
        if tag in ("br", "td") or part == "line":
            self._add({"br": "\n", "td": " "}.get(tag, "\r"))
        elif tag == "img" and (self._level or len(given.get("alt", "")) == 1):  # a heading or an initial, drawn
            alt = given.get("alt", "")
            self._add(alt if len(alt) == 1 else f" {alt} " if parse_heading(alt) else "")
        if tag in _EMPTY:
            return
        if len(self._open) >= MAX_DEPTH:
            raise LanewrightError(f"a page is nested more than {MAX_DEPTH} deep", remedy="export the book as text")
        self._open.append((tag, part))
        self._within.update((tag, f"as {part}"))
        self._level = _HEADINGS[tag] if part == "heading" else self._level

    def _part(self, tag: str, given: dict[str, str]) -> str:
        meaning = f"{given.get('epub:type', '')} {given.get('role', '').replace('doc-', '')}".split()
        classes = given.get("class", "").lower()
        silent = tag in _SILENT_TAGS or "hidden" in given or _SILENT_CLASSES.intersection(classes.split())
        outside = {"frontmatter", "backmatter"}.intersection(meaning) and tag != "body"
        if silent or MATTER.intersection(meaning) or (outside and not {"prologue", "epilogue"}.intersection(meaning)):
            return "silent"
        if tag in _HEADINGS:
            return "heading"
        if self._within["as verse"] and tag in ("p", "div", "span") and _LINE.search(classes):
            return "line"
        if tag in _BLOCKS:
            is_verse = _VERSE.search(f"{classes} {' '.join(meaning)}") and tag != "p"
            return "pre" if tag == "pre" else "verse" if is_verse else "block"
        return "mark" if tag == "sup" or (tag == "a" and "#" in given.get("href", "") and self._pieces) else "inline"

    def handle_endtag(self, tag: str) -> None:
        while self._within[tag]:
            name, part = self._open[-1]
            if part in ("block", "verse", "heading", "pre"):
                self.flush()
            self._open.pop()
            self._within.subtract((name, f"as {part}"))
            self._level = 0 if part == "heading" else self._level
            if name == tag:
                return

    def handle_data(self, data: str) -> None:
        if self._within["as mark"] and not self._level and _NOTE_MARK.fullmatch(data):
            return
        if self._within["as pre"]:
            self._add(data)
        elif self._pieces or data.strip():
            self._add(re.sub(r"[ \t\n]+", " ", data))

    def _add(self, text: str) -> None:
        if not self._within["as silent"]:
            self._pieces.append(text)

    def flush(self) -> None:
        # A line of verse that is an element of its own may be followed by a <br> as well.
        text, self._pieces = re.sub(r"\n ?\r|\r", "\n", "".join(self._pieces)), []
        if not (line := " ".join(text.split())):
            return
        level, label, self._label = self._level, " ".join((self._label or "").split()), None
        if label and not level:  # the contents know of a heading that the page does not mark
            if parse_heading(line) or line.casefold().strip(".") == label.casefold().strip("."):
                level = 2
            else:
                self.blocks.append(f"## {label}")
        if level:
            lines = [" ".join(each.split()) for each in text.split("\n") if each.strip()]
            self.blocks.extend(f"{'#' * level} {each}" for each in lines)
        elif self._within["as pre"]:
            self.blocks.append(text.strip("\n"))
        elif max(map(len, text.split("\n"))) > _LONGEST_VERSE:  # paragraphs that only a <br> parts
            self.blocks.extend(" ".join(each.split()) for each in text.split("\n") if each.strip())
        else:
            indent = "    " if "\n" in text.strip() else ""
            self.blocks.append("\n".join(indent + " ".join(each.split()) for each in text.strip().split("\n")))


def _parse(parser: HTMLParser, page: str) -> None:
    try:
        parser.feed(page)
        if parser.rawdata.count("<") <= _MOST_UNPARSED:
            return parser.close()
        why = "a tag or a comment is never closed"
    except AssertionError:  # the parser's word for a "<![" that it does not know
        why = "a section that starts with <![ is of no known kind"
    what = f"the HTML is damaged at line {parser.getpos()[0]}: {why}"
    raise LanewrightError(what, remedy="mend it, or export the book as text")


def page_text(page: str, labels: Mapping[str, str]) -> str:
    """Return a page's text. `labels` holds what the contents call each anchor, with "" for the top of the page."""
    parser = _Page(labels)
    _parse(parser, page)
    parser.flush()
    return "\n\n".join(parser.blocks)


class _Contents(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[tuple[str, list[str]]] = []
        self._in_contents = self._in_link = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "nav":
            self._in_contents = "toc" in (dict(attrs).get("epub:type") or "toc").split()
        elif tag == "a" and self._in_contents:
            self.links.append((dict(attrs).get("href") or "", []))
            self._in_link = True

    def handle_endtag(self, tag: str) -> None:
        self._in_link &= tag != "a"

    def handle_data(self, data: str) -> None:
        if self._in_link:
            self.links[-1][1].append(data)


def links_in(navigation: str) -> list[tuple[str, str]]:
    parser = _Contents()
    _parse(parser, navigation)
    return [(target, "".join(label)) for target, label in parser.links]
