"""Find a text's paragraphs however it sets them apart, and join the lines of prose. Verse keeps its lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from lanewright.voice.corpus.folder import RemovedText
from lanewright.voice.corpus.headings import TextBlock, is_title, parse_heading

SENTENCE_END = re.compile(r"(?:[.!?…:]|--|—)[\"'\u201d\u2019_)\]»]*$")
_ORNAMENT = re.compile(r"[\s*=~#·•+_⁂❦◆§.—–|-]+")
_MARKED = re.compile(r"(#{1,6}) +(\S.*)")
_LONG_BLOCK = 40  # lines; where most of a book is in such blocks, blank lines do not part its paragraphs

_USUAL_WIDTH = 70
_FIRST_LETTER = re.compile(r"[^\W\d_]")
_BROKEN_AT_HYPHEN = re.compile(r"[^\W\d_]-$")


class RemovalLog:
    """Collects the text that cleaning removes, so that the manifest can account for it."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def add(self, what: str, text: str) -> None:
        if words := text.split():
            self._pieces[what].append((len(words), " ".join(words[:8])[:80]))

    def contents(self) -> list[RemovedText]:
        return [
            RemovedText(what, sum(size for size, _ in pieces), [start for _, start in sorted(pieces, reverse=True)[:3]])
            for what, pieces in self._pieces.items()
        ]


def read_blocks(text: str, removed: RemovalLog, *, as_typed: bool) -> list[TextBlock]:
    """Split a text into blocks. Only one that is `as_typed` needs its layout worked out; that of HTML is known."""
    blocks = list(_between_blank_lines(text, removed))
    if as_typed and _double_spaced(blocks):
        blocks = list(_between_blank_lines(re.sub(r"\n\n", "\n", text), RemovalLog()))
    blocks = [part for block in blocks for part in _headings_apart(block)]
    if as_typed and _one_line_each(blocks):
        blocks = [part for block in blocks for part in _cut(block, _after_whole_lines(block.lines))]
    elif as_typed and _share(blocks, [block for block in blocks if len(block.lines) > _LONG_BLOCK]) > 0.7:
        blocks = [part for block in blocks for part in _cut(block, _at_first_lines(block.lines))]
    return [part for block in blocks for part in _cut(block, _around_verse(block.lines))]


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def _between_blank_lines(text: str, removed: RemovalLog) -> Iterator[TextBlock]:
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
    """Return whether the text is hard-wrapped, with a blank line after every line."""
    broken = [
        before
        for before, after in pairwise(blocks)
        if len(before.lines) == 1 == after.gap and len(before.text) < 100 and after.text[0].islower()
    ]
    return _share(blocks, broken) > 0.4


def _one_line_each(blocks: list[TextBlock]) -> bool:
    """Return whether this text ends a paragraph with a line break and no blank line."""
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
    """Split off a heading that has no blank line around it, and each line of a table of contents."""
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
    """Return the places to cut: after every line, except between two lines of verse."""
    verse = [len(line) < 70 and not SENTENCE_END.search(line) and not is_title(line) for line in lines]
    return [at for at in range(1, len(lines)) if not (verse[at - 1] and len(lines[at]) < 70)]


def _at_first_lines(lines: tuple[str, ...]) -> list[int]:
    """Return where paragraphs start: at indented lines or, if there are none, after a sentence that ends short."""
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
    """Return the places to cut around indented lines that a paragraph quotes with no blank line."""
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


def ink(texts: Iterable[str]) -> str:
    """Join texts without any of their whitespace."""
    return "".join("".join(text.split()) for text in texts)


def wrap_width(blocks: Sequence[TextBlock]) -> int:
    """Estimate the width that prose is wrapped at, from the lines that break in the middle of a sentence."""
    full = sorted(len(line) for block in blocks for line, after in pairwise(block.lines) if after[:1].islower())
    return full[len(full) * 9 // 10] if len(full) >= 3 else _USUAL_WIDTH


def unwrap(block: TextBlock, width: int) -> str:
    lines = [" ".join(line.split()) for line in block.lines]
    if _is_verse(block.lines, width):
        return "\n".join(lines)
    joints = (
        "" if _BROKEN_AT_HYPHEN.search(line[-2:]) and not after.startswith(("and ", "or ")) else " "
        for line, after in pairwise(lines)
    )
    return "".join(line + joint for line, joint in zip(lines, [*joints, ""], strict=True))


def _is_verse(lines: tuple[str, ...], width: int) -> bool:
    """Tell verse from prose. A line of prose ends because the next word did not fit, and a line of verse by choice."""
    breaks = list(pairwise(lines))
    if not breaks:
        return False
    capitals = sum(bool((first := _FIRST_LETTER.search(after)) and first[0].isupper()) for _, after in breaks)
    needed = [len(line) + 1 + len(after.split()[0]) for line, after in breaks]
    early = sum(room < 0.85 * width for room in needed)
    indented = all(map(indent_of, lines))
    if capitals >= 0.75 * len(breaks):
        shouted = all(line.isupper() for line in lines)
        return early >= len(breaks) / 2 or (len(breaks) >= (2 if indented else 4) and not shouted)
    # Without capitals, it must not be prose that is merely set narrow, as a quoted letter is.
    longest = max(map(len, lines))
    ragged = sum(room <= longest for room in needed) >= len(breaks) / 3
    short = longest < 0.65 * width and (indented or len(breaks) >= 2) and not _evenly_filled(needed, longest)
    return early >= 0.75 * len(breaks) and (short or (ragged and (indented or len(breaks) >= 2)))


def _evenly_filled(needed: list[int], longest: int) -> bool:
    return len(needed) >= 4 and all(room > longest for room in needed)
