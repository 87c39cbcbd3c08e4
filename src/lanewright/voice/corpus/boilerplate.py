"""Remove what a distributor or a transcriber added. Each pattern is anchored, since a novel may use the same words."""

from __future__ import annotations

import re
from dataclasses import replace

from lanewright.errors import LanewrightError
from lanewright.voice.corpus.headings import parse_heading
from lanewright.voice.corpus.paragraphs import RemovalLog
from lanewright.voice.corpus.sources import Book

_START = re.compile(
    r"(?im)^[ #]{0,8}\*{3} ?START OF (?:TH(?:E|IS) )?(?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"(?:[^*\n]*\n[^*\n]+\*{3}|.*)"  # a long title wraps
    r"|^ {0,8}\*END[* ]{0,3}THE SMALL PRINT.*"
)
_END = re.compile(
    r"(?im)^[ #]{0,8}(?:\*{3} ?END OF (?:TH(?:E|IS) )?(?:COPYRIGHTED )?PROJECT GUTENBERG"
    r"|(?:The )?End of (?:th(?:e|is) )?Project Gutenberg(?:['\u2019]s\b| e-?(?:book|text)\b)"
    r"|\*{3} ?START: FULL LICENSE|(?:Section 1\. )?THE FULL PROJECT GUTENBERG\S* LICENSE$)"
)
_CREDIT = re.compile(
    r"(?i)\s*+(?:(?:This )?e-?(?:text|book|file) (?:was )?)?"
    r"(?:(?:produced|prepared|transcribed|scanned|digiti[sz]ed|proofed) (?:by|from|and)\b|credits:"
    r"|note: project gutenberg)(?:.*+(?:\n.++){0,9}(?=\n\n)|.*)"
)
_HEADER_FIELD = r"(?im)^ {{0,8}}{}: *(\S.*)"
_OPENS_APPARATUS = re.compile(
    r"(?i)\[_?(?:(?P<illustrations>illustration|frontispiece|(?:picture|image|decoration|plate \w+)[:.\]])|"
    r"(?P<notes>footnote|side-?note|(?:transcriber|editor|translator)['\u2019]?s['\u2019]? notes?|note:)|"
    r"(?P<pages>pg\.? ?[\divxlc]+\]|page [\divxlc]+\]|blank page))"
)
_SMALL_APPARATUS = (
    ("illustrations", re.compile(r"(?i)\{[^{}]{0,600}\.(?:jpe?g|png|gif)\}")),
    ("notes", re.compile(r"(?<=\n\n) {0,12}[\[{](?:\d{1,3}|[A-Z*])[\]}] .*(?:\n.+)*")),
    ("notes", re.compile(r"(?<=\n\n) {0,12}\*[^\W_][^*\n]*+(?:\n[^*\n]++)*+(?=\n\n|\n?\Z)")),
    ("notes", re.compile(r"(?m)^\[\^[\w-]{1,40}\]:.*(?:\n.+)*|\[\^[\w-]{1,40}\]")),
    ("notes", re.compile(r"(?<=\S) ?[\[{]\d{1,3}[a-z]?[\]}]|(?<=[^\s\[\"'\u201c\u2018])\[[A-Z*]\]")),
)
_LINK = re.compile(r"\[([^\[\]]{0,600}+)\]\((?=[^()\s]{0,600}[./#])[^()\s]{1,600}+(?: \"[^\"\n]{0,200}+\")?\)")
_PICTURE = re.compile(r"!\[[^\[\]]{0,600}+\]\([^()\n]{1,600}+\)")
_QUOTED = re.compile(r"(?m)^(?:>(?: |$))++")
_LONGEST_APPARATUS = 20_000
_HOLE = "\0"  # where something was cut out; decoding lets none through
_LEFT_OVER = re.compile(r"\[Illustration[:\]]|\[Footnote \w+:|www\.gutenberg\.(?:org|net)|Project Gutenberg-tm")


def strip_boilerplate(book: Book, removed: RemovalLog, where: str) -> Book:
    text, header = book.text, ""
    stop = end.start() if (end := _END.search(text)) else len(text)
    if starts := list(_START.finditer(text, 0, stop)):
        header = text[: starts[-1].end()]
    if any("START OF" in match[0].upper() for match in _START.finditer(text, stop)):
        what = "this file holds several Project Gutenberg books"
        raise LanewrightError(what, where=where, remedy="give each a file of its own")
    removed.add("boilerplate", header)
    removed.add("boilerplate", text[stop:])
    text = text[len(header) : stop]
    seen = set()  # credits count only here, straight after the header, and no two begin alike
    while header and (credit := _CREDIT.match(text)) and (verb := credit[0].split()[0].lower()) not in seen:
        seen.add(verb)
        removed.add("boilerplate", credit[0])
        text = text[credit.end() :]
    return replace(
        book,
        text=_strip_apparatus(_without_markdown(text, removed), removed),
        title=book.title or _field(header, "Title"),
        author=book.author or _field(header, "Author"),
        rights=book.rights or _rights(header),
    )


def boilerplate_in(text: str) -> str | None:
    match = _START.search(text) or _END.search(text) or _LEFT_OVER.search(text)
    return match[0] if match else None


def _field(header: str, name: str) -> str | None:
    match = re.search(_HEADER_FIELD.format(name), header)
    return match[1][:200] if match else None


def _rights(header: str) -> str | None:
    if not header:
        return None
    number = re.search(r"(?i)\[e-?(?:book|text) #(\d+)", header)
    name = f"Project Gutenberg{f' #{number[1]}' if number else ''}"
    if re.search(r"(?i)COPYRIGHTED Project Gutenberg", header):
        return f"{name}: under copyright, by its header"
    return f"{name}: its header claims no copyright in the USA"


def _without_markdown(text: str, removed: RemovalLog) -> str:
    """Remove Markdown's pictures, link targets and quote marks. Headings and emphasis are read later."""
    return _QUOTED.sub("", _LINK.sub(r"\1", _cut_out("illustrations", _PICTURE, text, removed)))


def _cut_out(what: str, pattern: re.Pattern[str], text: str, removed: RemovalLog) -> str:
    def hole(piece: re.Match[str]) -> str:
        removed.add(what, piece[0])
        return _HOLE

    return pattern.sub(hole, text)


def _strip_apparatus(text: str, removed: RemovalLog) -> str:
    """Remove illustrations, footnotes and their marks, page numbers and a transcriber's remarks."""
    closers, kept, position = _closers(text), [], 0
    while match := _OPENS_APPARATUS.search(text, position):
        start = match.start()
        stop = closers.get(start, len(text) + _LONGEST_APPARATUS)
        if stop - start > _LONGEST_APPARATUS:  # never closed: it ends with its paragraph
            stop = found if (found := text.find("\n\n", start)) >= 0 else len(text)
        removed.add({"pages": "page numbers"}.get(kind := str(match.lastgroup), kind), text[start:stop])
        # Some editions draw a chapter's heading inside its first picture.
        _, parted, last = text[start:stop].rstrip("]").rpartition("\n\n")
        heading = parse_heading(last) if parted and kind == "illustrations" else None
        kept += [text[position:start], f"\n\n{last}\n\n" if heading and heading.style == "chapter" else _HOLE]
        position = stop
    text = "".join([*kept, text[position:]])
    for what, pattern in _SMALL_APPARATUS:
        text = _cut_out(what, pattern, text, removed)
    return _close_holes(text) if _HOLE in text else text


def _closers(text: str) -> dict[int, int]:
    closers, opened = {}, []
    for match in re.finditer(r"[\[\]]", text):
        if match[0] == "[":
            opened.append(match.start())
        elif opened:
            closers[opened.pop()] = match.end()
    return closers


def _close_holes(text: str) -> str:
    """Join the text around what was cut out, since a picture may stand in the middle of a sentence."""
    text = re.sub(rf"(?<=[a-z,;])\n\n\s*+{_HOLE}[\s{_HOLE}]*\n(?=[a-z])", "\n", text)
    text = re.sub(rf"(?m)^ *+{_HOLE}[ {_HOLE}]*+\n(?:(?<=\n\n{_HOLE}\n)\n)?", "", text)
    return re.sub(rf"(?<=\w) {_HOLE}(?=[.,;:!?])|{_HOLE}", "", text)
