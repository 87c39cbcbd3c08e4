"""Find a text's paragraphs, however it sets them apart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from lanewright.voice.corpus.book import LeftOut, TextBlock
from lanewright.voice.corpus.headings import is_title, parse_heading

SENTENCE_END = re.compile(r"(?:[.!?…:]|--|—)[\"'\u201d\u2019_)\]»]*$")
_ORNAMENT = re.compile(r"[\s*=~#·•+_⁂❦◆§.—–|-]+")
_MARKED = re.compile(r"(#{1,6}) +(\S.*)")
_LONG_BLOCK = 40  # lines; where most of a book is in such blocks, blank lines do not part its paragraphs


def read_blocks(text: str, removed: LeftOut, *, as_typed: bool) -> list[TextBlock]:
    """The paragraphs of HTML are known; only a text that is as it was typed needs its habits worked out."""
    blocks = list(_between_blank_lines(text, removed))
    if as_typed and _double_spaced(blocks):
        blocks = list(_between_blank_lines(re.sub(r"\n\n", "\n", text), LeftOut()))
    blocks = [part for block in blocks for part in _headings_apart(block)]
    if as_typed and _one_line_each(blocks):
        blocks = [part for block in blocks for part in _cut(block, _after_whole_lines(block.lines))]
    elif as_typed and _share(blocks, [block for block in blocks if len(block.lines) > _LONG_BLOCK]) > 0.7:
        blocks = [part for block in blocks for part in _cut(block, _at_first_lines(block.lines))]
    return [part for block in blocks for part in _cut(block, _around_verse(block.lines))]


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def _between_blank_lines(text: str, removed: LeftOut) -> Iterator[TextBlock]:
    lines: list[str] = []
    gap = 4  # the top of the file is as good as a new page
    for line in [*text.expandtabs(4).split("\n"), ""]:
        blank, marked = not line.strip(), _MARKED.match(line)
        ornament = not blank and _ORNAMENT.fullmatch(line)
        if not (blank or marked or ornament):
            lines.append(line)
            continue
        if lines:
            yield TextBlock(tuple(lines), gap)
            lines, gap = [], 0
        if ornament:
            removed.add("ornaments", line)
            gap -= 1
        elif marked:
            yield TextBlock((marked[2].rstrip("# ") or marked[2],), gap, len(marked[1]))
            gap = 0
        gap += blank


def _share(blocks: list[TextBlock], some: list[TextBlock]) -> float:
    return sum(block.words for block in some) / max(1, sum(block.words for block in blocks))


def _double_spaced(blocks: list[TextBlock]) -> bool:
    """Hard-wrapped, with a blank line after every line."""
    broken = [
        before
        for before, after in pairwise(blocks)
        if len(before.lines) == 1 == after.gap and len(before.text) < 100 and after.text[0].islower()
    ]
    return _share(blocks, broken) > 0.4


def _one_line_each(blocks: list[TextBlock]) -> bool:
    """Whether a line break, with no blank line, is how this text ends a paragraph."""
    lines = [line for block in blocks for line in block.lines[:-1]]
    whole = sum(len(line) for line in lines if SENTENCE_END.search(line[-12:]))
    several = [block for block in blocks if len(block.lines) > 1]
    return whole > 0.8 * sum(map(len, lines)) and _share(blocks, several) > 0.5


def _cut(block: TextBlock, places: list[int]) -> list[TextBlock]:
    if not (places := sorted({place for place in places if 0 < place < len(block.lines)})):
        return [block]
    return [
        replace(block, lines=block.lines[start:stop], gap=0 if start else block.gap)
        for start, stop in pairwise([0, *places, len(block.lines)])
    ]


def _headings_apart(block: TextBlock) -> list[TextBlock]:
    """A heading with no blank line after it, or before it; and each line of a table of contents."""
    lines, places = block.lines, [0]
    for at, line in enumerate(lines if len(lines) > 1 else ()):
        follows = at == places[-1]
        if not (follows or len(line) < 60 or line[-1].isdigit()) or not (heading := parse_heading(line)):
            continue
        if not follows:
            if heading.style not in ("chapter", "division") or (heading.title and not is_title(heading.title)):
                continue
            if not (SENTENCE_END.search(lines[at - 1][-12:]) or is_title(lines[at - 1])):
                continue
            places.append(at)
        after = lines[at + 1] if at + 1 < len(lines) else ""
        wraps = heading.title and not parse_heading(after) and len(line) > 55 and len(after) < 100
        if not wraps and not (after.lstrip()[:1].islower() and heading.style != "chapter"):
            places.append(at + 1)
    return _cut(block, places)


def _after_whole_lines(lines: tuple[str, ...]) -> list[int]:
    """Everywhere but between two lines of verse."""
    verse = [len(line) < 70 and not SENTENCE_END.search(line) and not is_title(line) for line in lines]
    return [at for at in range(1, len(lines)) if not (verse[at - 1] and len(lines[at]) < 70)]


def _at_first_lines(lines: tuple[str, ...]) -> list[int]:
    """A paragraph starts at an indented line or, in a text with none, after a sentence that leaves room on its line."""
    margin, width = min(map(indent_of, lines)), max(map(len, lines))
    indented = [indent_of(line) > margin for line in lines]
    if any(indented):
        return [
            at
            for at in range(1, len(lines))
            if indented[at] and (not indented[at - 1] or SENTENCE_END.search(lines[at - 1][-12:]))
        ]
    return [
        at
        for at in range(1, len(lines))
        if SENTENCE_END.search(lines[at - 1][-12:]) and len(lines[at - 1]) + len(lines[at].split()[0]) < width - 3
    ]


def _around_verse(lines: tuple[str, ...]) -> list[int]:
    """Indented lines that a paragraph quotes with no blank line around them."""
    flush = [len(line) for line in lines if not indent_of(line)]
    if not flush or len(flush) > len(lines) - 2:
        return []
    shape = "".join(">" if indent_of(line) > 1 else "|" for line in lines)
    return [
        place
        for run in re.finditer(">{2,}", shape)
        if max(flush) > 55 or lines[run.start() - 1].endswith((":", "--", "—"))
        if all(len(line.strip()) < 56 for line in lines[run.start() : run.end()])
        for place in run.span()
    ]
