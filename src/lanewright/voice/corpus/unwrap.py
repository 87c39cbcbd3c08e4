"""Join the lines of prose, and keep the lines of verse. Nothing but whitespace changes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from lanewright.voice.corpus.book import TextBlock
from lanewright.voice.corpus.layout import indent_of

_USUAL_WIDTH = 70
_FIRST_LETTER = re.compile(r"[^\W\d_]")
_BROKEN_AT_HYPHEN = re.compile(r"[^\W\d_]-$")


def ink(texts: Iterable[str]) -> str:
    """Everything but the whitespace."""
    return "".join("".join(text.split()) for text in texts)


def wrap_width(blocks: Sequence[TextBlock]) -> int:
    """How long a line of this book's prose is, judged by those that break in the middle of a sentence."""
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
    """A line of prose ends because the next word did not fit. A line of verse ends where the poet chose."""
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
