"""Cut a book into chapters, leaving out its contents and its front and back matter."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import median_low

from lanewright.voice.corpus.headings import (
    TextBlock,
    is_byline,
    is_epilogue,
    is_imprint,
    is_prologue,
    is_title,
    matter_of,
)
from lanewright.voice.corpus.outline import BookOutline, find_outline
from lanewright.voice.corpus.paragraphs import SENTENCE_END, RemovalLog, indent_of

PIECE_WORDS = 2500
_LEAST_PIECE = 200
_TITLE_PAGE = 200  # words; more than this under a volume's heading is part of the story
_MOTTO = 80  # words on the first page of a part
_HALF_TITLE = 25  # words; a heading with no number needs more than this under it to open a chapter
_NOTES = 500  # words; more than this under "Footnotes" is taken for the chapter going on
_ARGUMENT = re.compile(r"(?:In which|Wherein|Containing|Concerning|Treats of|Which (?:treats|contains))\b")


@dataclass
class RawChapter:
    """A chapter's heading and blocks, before its lines are joined."""

    heading: str
    blocks: list[TextBlock] = field(default_factory=list)


def split_chapters(
    blocks: Sequence[TextBlock], title: str | None, removed: RemovalLog
) -> tuple[list[RawChapter], bool]:
    """Return the chapters, and whether they were split at headings rather than by size."""
    outline = find_outline(blocks)
    if not outline.chapters:
        return _by_size(_story(blocks, removed)), False
    starts = sorted({*outline.chapters, *_before_the_count(blocks, outline), *_outside_the_count(blocks, outline)})
    titled = _titles(blocks, outline, starts)
    removed.add("front matter", _text(blocks[: max(0, starts[0])]))  # -1 stands for a heading before the first block
    sections, contents, counted = [], set(outline.contents), set(outline.chapters)
    names = {_plain(name) for name in (title, None if 0 in starts else blocks[0].text) if name}
    for start, stop in pairwise([*starts, len(blocks)]):
        first = start + 1 + (start in titled)
        removed.add("headings", heading := _text(blocks[max(0, start) : first]))
        following = outline.headings.get(stop)
        closing = stop == len(blocks) or (following is not None and following.number == 1)
        end = next(
            (at for at in range(first, stop) if at in contents or _ends(blocks, outline, at, stop, closing)), stop
        )
        if closing or end < stop:
            end = _before_imprint(blocks, first, _before_title_page(blocks, first, end, names))
        is_numbered = start in counted and start in outline.headings
        if start >= 0 and _is_half_title(blocks[start], blocks[first:end], is_numbered, names):
            end = first
        removed.add("back matter" if stop == len(blocks) else "between chapters", _text(blocks[end:stop]))
        sections.append(RawChapter(heading, _without_asides(blocks[first:end], removed)))
    return [section for section in sections if section.blocks], True


def _text(blocks: Sequence[TextBlock]) -> str:
    return " ".join(block.text for block in blocks)


def _plain(text: str) -> str:
    return text.casefold().strip(" .:_*")


def _is_half_title(heading: TextBlock, body: Sequence[TextBlock], is_numbered: bool, names: set[str]) -> bool:
    """Return whether a page has only the name of the book or of a part. A numbered chapter may be any length."""
    if is_numbered or is_prologue(heading) or is_epilogue(heading):
        return all(_plain(block.text) in names for block in body)
    return sum(block.words for block in body) <= _HALF_TITLE and not any(map(_is_prose, body))


def _before_the_count(blocks: Sequence[TextBlock], outline: BookOutline) -> list[int]:
    """Find a prologue, the letters that open a story, or a first chapter that has lost its heading."""
    first, heading = outline.chapters[0], outline.headings.get(outline.chapters[0])
    front = range(max((at + 1 for at in outline.contents if at < first), default=0), first)
    found = [at for at in front if is_prologue(blocks[at])][-1:]
    if not (heading and heading.style == "letter"):
        letters = [at for at in front if at in outline.headings and outline.headings[at].style == "letter"]
        opening = max((at for at in letters if outline.headings[at].number == 1), default=first)
        found += [at for at in letters if at >= opening]
    # A line of the contents is followed by more of the same.
    found = [at for at in found if any(map(_is_prose, blocks[at + 1 : min(at + 8, first)]))]
    if heading and heading.number == 2 and not found:
        found = [at - 1 for at in front if _is_prose(blocks[at]) and not (at and _is_prose(blocks[at - 1]))][-1:]
    return found


def _outside_the_count(blocks: Sequence[TextBlock], outline: BookOutline) -> list[int]:
    """Find an epilogue, a part with no chapters, or any heading that an EPUB ranks with the chapters."""
    chapters, found = outline.chapters, []
    first, level = chapters[0], blocks[chapters[0]].level
    for at in range(first + 1, len(blocks)):
        block, is_its_title = blocks[at], chapters[bisect_right(chapters, at) - 1] == at - 1
        if is_its_title:
            continue
        if kind := matter_of(block):
            if at > chapters[-1] and block.level and kind == "other":
                level = 0  # what follows an afterword is the publisher's, unless it is called an epilogue
            continue
        if at in outline.headings:
            if _is_division(outline, at) and _stands_alone(blocks, outline, at):
                found.append(at)
        elif is_epilogue(block) or (level and block.level == level and not blocks[at - 1].level):
            found.append(at)
    return found


def _is_division(outline: BookOutline, at: int) -> bool:
    return at in outline.headings and outline.headings[at].style == "division"


def _stands_alone(blocks: Sequence[TextBlock], outline: BookOutline, at: int) -> bool:
    """Return whether a part has a story of its own under it, with no chapter heading."""
    words = 0
    for index in range(at + 1, len(blocks)):
        is_chapter = outline.chapters[bisect_right(outline.chapters, index) - 1] == index
        if is_chapter or _is_division(outline, index) or matter_of(blocks[index]) or words > _TITLE_PAGE:
            break
        words += blocks[index].words
    return words > _TITLE_PAGE


def _titles(blocks: Sequence[TextBlock], outline: BookOutline, starts: list[int]) -> set[int]:
    """Find the headings whose title is the next block. A doubtful one counts if most chapters have the like."""
    sure, likely, usual_gap = set(), set(), max(1, median_low(block.gap for block in blocks))
    for at, stop in pairwise([*starts, len(blocks)]):
        if at + 2 >= stop or blocks[at + 1].words > 120:
            continue
        block, text = blocks[at + 1], blocks[at + 1].text.strip("_*")
        has_title = at not in outline.headings or bool(outline.headings[at].title)
        # In capitals below its heading, or the rest of a heading that takes two lines.
        is_plain = is_title(text) and text[0].isalpha() and text[-1] not in ",:!?"
        if block.level or (is_plain and (not block.gap or (text.isupper() and not has_title))):
            sure.add(at)
        elif not has_title and _like_a_title(block, blocks[at + 2].gap > usual_gap):
            likely.add(at)
    return sure | likely if len(sure | likely) > len(outline.chapters) / 2 else sure


def _like_a_title(block: TextBlock, space_after: bool) -> bool:
    text = block.text
    is_motto = len(block.lines) > 1 and all(line.lstrip()[0].isupper() for line in block.lines) and not text.isupper()
    if is_motto or text.endswith((",", ":")):
        return False
    is_synopsis = len(re.findall("(?:--|—) ?[A-Z](?! )", text)) > max(1, block.words / 12) and text[0].isalpha()
    if is_synopsis or _ARGUMENT.match(text) or text.isupper() or (block.words <= 15 and not SENTENCE_END.search(text)):
        return True
    set_apart = space_after or indent_of(block.lines[0]) > 8 or text[0] == text[-1] == "_"
    return block.words <= 40 and (set_apart or (is_title(text) and text[-1] not in "\"'\u201d\u2019"))


def _ends(blocks: Sequence[TextBlock], outline: BookOutline, at: int, stop: int, closing: bool) -> bool:
    """Return whether a block ends its chapter. Mid-volume only footnotes do: a novel may print an "Advertisement"."""
    block = blocks[at]
    if _is_division(outline, at):
        return not _stands_alone(blocks, outline, at)
    if not block.level and _is_announced(blocks, at):
        return False
    kind = matter_of(block)
    if block.level and _is_brief(blocks, at, stop, _MOTTO):
        opens_a_part = block.level < blocks[outline.chapters[0]].level
        if opens_a_part or (kind and not any(map(_is_prose, blocks[at:stop]))):
            return True
    if kind == "notes" and not closing:
        # Footnotes may also follow a section, with the rest of the chapter still to come.
        return "foot" in block.text[:8].lower() and _is_brief(blocks, at, stop, _NOTES)
    if kind == "transcriber":
        return closing
    return kind == "end of volume" or (closing and kind is not None)


def _is_announced(blocks: Sequence[TextBlock], at: int) -> bool:
    """Return whether a sentence ending in a colon introduces this block, which makes it part of the story."""
    return _is_prose(before := blocks[at - 1]) and before.text.endswith((":", ":--", ":—"))


def _is_brief(blocks: Sequence[TextBlock], start: int, stop: int, most: int) -> bool:
    return all(words <= most for words in accumulate(blocks[at].words for at in range(start, stop)))


def _before_title_page(blocks: Sequence[TextBlock], first: int, end: int, names: set[str]) -> int:
    """Move a chapter's end to before the book's title, which may open the next volume or close the last."""
    for at in range(end - 1, max(first, end - 12), -1):
        if _is_prose(blocks[at]) and blocks[at].words > 30:
            break
        if re.sub("^(?:the )?end of ", "", _plain(blocks[at].text)) in names:
            return at
    return end


def _before_imprint(blocks: Sequence[TextBlock], first: int, end: int) -> int:
    for at in range(end - 1, first, -1):
        if is_imprint(blocks[at]) and not _is_announced(blocks, at):
            end = at
        elif _is_prose(blocks[at]):
            break
    return end


def _without_asides(blocks: Sequence[TextBlock], removed: RemovalLog) -> list[TextBlock]:
    kept = []
    for block in blocks:
        if block.level or re.fullmatch(r"(?:[IVX]{1,6}|\d{1,3})\.?", block.text):
            removed.add("headings", block.text)
        elif matter_of(block) == "transcriber" or re.fullmatch(r"(?i)foot-?notes?[.:]?", block.text):
            removed.add("notes", block.text)
        else:
            kept.append(block)
    return kept


def _is_prose(block: TextBlock) -> bool:
    if block.level or is_byline(block.text):
        return False
    speech = block.text[0] in "\"'\u201c\u2018"
    return speech or (not is_title(block.text) and (block.words > 12 or bool(SENTENCE_END.search(block.text))))


def _story(blocks: Sequence[TextBlock], removed: RemovalLog) -> list[TextBlock]:
    """Drop a title page and what follows "The End", which is all that can be told apart without headings."""
    first = next(
        (
            at
            for at, block in enumerate(blocks[:60])
            if _is_prose(block) and not (matter_of(block) or is_imprint(block))
            if not (at and _is_contents(blocks[at - 1], block))
        ),
        0,
    )
    late = range(max(first + 1, len(blocks) // 2), len(blocks))
    ends = (at for at in late if matter_of(blocks[at]) in ("end", "transcriber") and not _is_announced(blocks, at))
    end = _before_imprint(blocks, first, next(ends, len(blocks)))
    removed.add("front matter", _text(blocks[:first]))
    removed.add("back matter", _text(blocks[end:]))
    return _without_asides(blocks[first:end], removed)


def _is_contents(before: TextBlock, block: TextBlock) -> bool:
    return matter_of(before) == "contents" and block.words / len(block.lines) < 9


def _by_size(blocks: list[TextBlock]) -> list[RawChapter]:
    """Cut even pieces of whole paragraphs. A short book gets smaller ones, so that some can be held out."""
    words = sum(block.words for block in blocks)
    pieces = max(1, round(words / PIECE_WORDS), min(4, words // _LEAST_PIECE))
    sections: dict[int, RawChapter] = {}
    before = 0
    for block in blocks:
        sections.setdefault((before + block.words // 2) * pieces // words, RawChapter("")).blocks.append(block)
        before += block.words
    return list(sections.values())
