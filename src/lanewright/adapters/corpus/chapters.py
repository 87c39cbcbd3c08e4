"""Cut a book into chapters, leaving out its contents and its front and back matter."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from lanewright.adapters.corpus.book import Bin, Block
from lanewright.adapters.corpus.headings import is_title
from lanewright.adapters.corpus.layout import SENTENCE_END, indent_of
from lanewright.adapters.corpus.matter import is_epilogue, is_prologue, matter_of
from lanewright.adapters.corpus.outline import Outline, find_outline

PIECE_WORDS = 2500
_LEAST_PIECE = 200
_TITLE_PAGE = 200  # words; more than this under a volume's heading is part of the story
_ARGUMENT = re.compile(r"(?:In which|Wherein|Containing|Concerning|Treats of|Which (?:treats|contains))\b")


@dataclass
class Section:
    heading: str
    blocks: list[Block] = field(default_factory=list)


def split_chapters(blocks: Sequence[Block], title: str | None, removed: Bin) -> tuple[list[Section], bool]:
    """The chapters, and whether headings gave them."""
    outline = find_outline(blocks)
    if not outline.chapters:
        return _by_size(_story(blocks, removed)), False
    starts = sorted({*outline.chapters, *_unnumbered(blocks, outline)})
    titled = _titles(blocks, outline, starts)
    removed.add("front matter", _text(blocks[: starts[0]]))
    sections, contents = [], set(outline.contents)
    for start, stop in pairwise([*starts, len(blocks)]):
        first = start + 1 + (start in titled)
        removed.add("headings", heading := _text(blocks[start:first]))
        following = outline.headings.get(stop)
        closing = stop == len(blocks) or (following is not None and following.number == 1)
        end = next(
            (at for at in range(first, stop) if at in contents or _ends(blocks, outline, at, stop, closing)), stop
        )
        if closing:
            end = _before_title_page(blocks, first, end, title)
        removed.add("back matter" if stop == len(blocks) else "between chapters", _text(blocks[end:stop]))
        sections.append(Section(heading, _without_asides(blocks[first:end], removed)))
    return [section for section in sections if section.blocks], True


def _text(blocks: Sequence[Block]) -> str:
    return " ".join(block.text for block in blocks)


def _unnumbered(blocks: Sequence[Block], outline: Outline) -> list[int]:
    """Parts of the story that stand outside the count: a prologue, opening letters, an epilogue."""
    first, level, chapters = outline.chapters[0], blocks[outline.chapters[0]].level, outline.chapters
    front = range(max((at + 1 for at in outline.contents if at < first), default=0), first)
    found = [at for at in front if is_prologue(blocks[at])][-1:]
    letters = [at for at in front if at in outline.headings and outline.headings[at].style == "letter"]
    found += [
        at for at in letters if at >= max((at for at in letters if outline.headings[at].number == 1), default=first)
    ]
    # A line of the contents is followed by more of the same.
    found = [at for at in found if any(_is_prose(block) for block in blocks[at + 1 : min(at + 6, first)])]
    if first in outline.headings and outline.headings[first].number == 2:  # the first has lost its heading
        found += [
            max(
                (at - 1 for at in front if at and _is_prose(blocks[at]) and not _is_prose(blocks[at - 1])),
                default=first,
            )
        ]
    for at in range(first + 1, len(blocks)):
        block, is_its_title = blocks[at], chapters[bisect_right(chapters, at) - 1] == at - 1
        if is_its_title or matter_of(block):
            continue
        if at in outline.headings:
            if outline.headings[at].style == "division" and _stands_alone(blocks, outline, at):
                found.append(at)
        elif is_epilogue(block) or (level and block.level == level and not blocks[at - 1].level):
            found.append(at)
    return found


def _stands_alone(blocks: Sequence[Block], outline: Outline, at: int) -> bool:
    """A part with a story of its own under it, and no chapter's heading."""
    words = 0
    for index in range(at + 1, len(blocks)):
        if index in outline.headings or matter_of(blocks[index]) or words > _TITLE_PAGE:
            break
        words += blocks[index].words
    return words > _TITLE_PAGE


def _titles(blocks: Sequence[Block], outline: Outline, starts: list[int]) -> set[int]:
    """The headings whose title is the next block. A doubtful one counts if most chapters have the like."""
    sure, likely = set(), set()
    for at, stop in pairwise([*starts, len(blocks)]):
        if at + 2 >= stop or blocks[at + 1].words > 120:
            continue
        block, text = blocks[at + 1], blocks[at + 1].text.strip("_*")
        has_title = at not in outline.headings or bool(outline.headings[at].title)
        if block.level or (text.isupper() and text[0].isalpha() and text[-1] not in ",:!?" and not has_title):
            sure.add(at)
        elif not has_title and _like_a_title(block, blocks[at + 2]):
            likely.add(at)
    return sure | likely if len(sure | likely) > len(outline.chapters) / 2 else sure


def _like_a_title(block: Block, after: Block) -> bool:
    text = block.text
    if text.endswith((",", ":")) or (
        len(block.lines) > 1 and all(line.lstrip()[0].isupper() for line in block.lines) and not text.isupper()
    ):
        return False  # a salutation, or a motto in verse
    synopsis = len(re.findall("--|—", text)) > max(1, block.words / 10) and text[0].isalpha()
    set_apart = (
        (after.gap > max(1, block.gap - 1) and after.gap > 1)
        or indent_of(block.lines[0]) > 8
        or text[0] == text[-1] == "_"
    )
    unfinished = block.words <= 15 and not SENTENCE_END.search(text)
    short = block.words <= 40
    return (
        synopsis
        or unfinished
        or bool(_ARGUMENT.match(text))
        or (
            short
            and (
                set_apart
                or (is_title(text) and not text.endswith(('!"', '?"', '."', "!\u201d", "?\u201d", ".\u201d")))
                or text.isupper()
            )
        )
    )


def _ends(blocks: Sequence[Block], outline: Outline, at: int, stop: int, closing: bool) -> bool:
    """Within a volume only its footnotes end a chapter early: a novel may print an "Advertisement" of its own."""
    block = blocks[at]
    if at in outline.headings and outline.headings[at].style == "division":
        return not _stands_alone(blocks, outline, at)
    kind = matter_of(block)
    if kind == "notes" and not closing:
        return "foot" in block.text[:8].lower()
    if kind == "transcriber":
        return closing
    return kind == "end of volume" or (closing and kind is not None)


def _before_title_page(blocks: Sequence[Block], first: int, end: int, title: str | None) -> int:
    """The next volume may repeat the book's title above its own heading."""
    names = {name.casefold().strip(" .:") for name in (title or "", blocks[0].text)}
    for at in range(end - 1, max(first, end - 12), -1):
        if _is_prose(blocks[at]) and blocks[at].words > 30:
            break
        if blocks[at].text.casefold().strip(" .:") in names:
            return at
    return end


def _without_asides(blocks: Sequence[Block], removed: Bin) -> list[Block]:
    kept = []
    for block in blocks:
        if block.level or re.fullmatch(r"(?:[IVX]{1,6}|\d{1,2})\.?", block.text):
            removed.add("headings", block.text)
        elif matter_of(block) == "transcriber":
            removed.add("notes", block.text)
        else:
            kept.append(block)
    return kept


def _is_prose(block: Block) -> bool:
    if block.level or (re.match(r"(?i)by\b.{0,60}$", block.text) and is_title(block.text[3:])):
        return False
    speech = block.text[0] in "\"'\u201c\u2018"
    return speech or (not is_title(block.text) and (block.words > 12 or bool(SENTENCE_END.search(block.text))))


def _story(blocks: Sequence[Block], removed: Bin) -> list[Block]:
    """With no headings to go by, only a title page and what follows "The End" can be told from the story."""
    first = next(
        (
            at
            for at, block in enumerate(blocks[:60])
            if _is_prose(block) and not matter_of(block) and not (at and _is_contents(blocks[at - 1], block))
        ),
        0,
    )
    late = range(max(first + 1, len(blocks) // 2), len(blocks))
    end = next((at for at in late if matter_of(blocks[at]) in ("end", "transcriber")), len(blocks))
    removed.add("front matter", _text(blocks[:first]))
    removed.add("back matter", _text(blocks[end:]))
    return _without_asides(blocks[first:end], removed)


def _is_contents(before: Block, block: Block) -> bool:
    return matter_of(before) == "contents" and block.words / len(block.lines) < 9


def _by_size(blocks: list[Block]) -> list[Section]:
    """Even pieces of whole paragraphs. A short book gets smaller ones, so that some can be held out."""
    words = sum(block.words for block in blocks)
    pieces = max(1, round(words / PIECE_WORDS), min(4, words // _LEAST_PIECE))
    sections: dict[int, Section] = {}
    before = 0
    for block in blocks:
        sections.setdefault((before + block.words // 2) * pieces // words, Section("")).blocks.append(block)
        before += block.words
    return list(sections.values())
