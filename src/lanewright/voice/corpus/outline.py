"""Decide which of the lines that look like headings are this book's chapters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, takewhile
from statistics import median_low

from lanewright.voice.corpus.headings import (
    LAST,
    Heading,
    Matter,
    TextBlock,
    is_byline,
    is_title,
    matter_of,
    parse_heading,
)

_LONGEST_SYNOPSIS = 150  # words that a table of contents may give to one chapter
_RESTART = 1.5  # in chapters: what a count must gain by starting again with no new volume to explain it


@dataclass(frozen=True)
class BookOutline:
    """Where a book's chapters start, and which other blocks look like headings."""

    chapters: list[int]  # each is a block's index
    contents: list[int]  # the same headings, where a table lists them
    headings: dict[int, Heading]  # all that could be one


def find_outline(blocks: Sequence[TextBlock]) -> BookOutline:
    book = _Book(blocks)
    chapters, contents = book.without_contents(book.by_keyword("chapter"))
    for found in book.numbered(chapters):
        if book.is_spread(found):
            return BookOutline(found, contents if found is chapters else [], book.headings)
    if chapters and book.before[chapters[0]] < 0.9 * book.before[-1]:  # uneven, but they say that they are chapters
        return BookOutline(chapters, contents, book.headings)
    return BookOutline(next(filter(book.is_spread, book.otherwise()), []), [], book.headings)


class _Book:
    def __init__(self, blocks: Sequence[TextBlock]) -> None:
        self.blocks = blocks
        self.before = [0, *accumulate(block.words for block in blocks)]
        parsed = ((at, _heading(block)) for at, block in enumerate(blocks))
        self.headings = {at: heading for at, heading in parsed if heading}
        self.divisions = [0, *accumulate(self._style(at) == "division" for at in range(len(blocks)))]

    def _style(self, at: int) -> str | None:
        return self.headings[at].style if at in self.headings else None

    def bodies(self, found: list[int]) -> list[int]:
        """Count the words under each heading, without its title."""
        sizes = []
        for at, stop in pairwise([*found, len(self.blocks)]):
            titled = at + 1 < stop and self.blocks[at + 1].words < 20 and is_title(self.blocks[at + 1].text)
            sizes.append(self.before[stop] - self.before[at + 1 + titled])
        return sizes

    def is_spread(self, found: list[int]) -> bool:
        """Return whether these headings cover the book. A poem's stanzas or a list's items huddle in one place."""
        if len(found) < 2:
            return False
        bodies, words = self.bodies(found), self.before[-1]
        fair = median_low(bodies) >= words / len(found) / 5
        return fair and max(bodies) <= max(0.6, 1.8 / len(found)) * words and self.before[found[0]] <= words / 2

    def numbered(self, chapters: list[int]) -> Iterator[list[int]]:
        """Yield the possible lists of numbered chapters, from the surest style to the least."""
        yield chapters
        for style in ("roman", "arabic", "spelt"):
            every = [at for at in self.headings if self._style(at) == style]
            titled = self.in_sequence([at for at in every if self.headings[at].title])
            mixed = self.in_sequence(every)
            # Titled stories may have numbered sections; or only some chapters may have titles.
            yield from [mixed] if set(titled) <= set(mixed) else [titled, mixed]

    def otherwise(self) -> Iterator[list[int]]:
        """Yield the lists to fall back on: letters, parts, and titles with no number."""
        yield self.without_contents(self.by_keyword("letter"))[0]
        blocks, usual = self.blocks, median_low(block.gap for block in self.blocks)
        free = [at for at in range(len(blocks)) if self._style(at) != "division" and not self.matter[at]]
        for level in range(1, 7):
            yield self.with_text([at for at in free if blocks[at].level == level])
        titles = [at for at in free if _could_be_title(blocks[at])]
        yield self.with_text([at for at in titles if blocks[at].gap > usual + 1])
        yield self.without_contents(self.by_keyword("division"))[0]
        yield self.with_text([at for at in titles if blocks[at].gap > usual])
        listed = {line.strip(" .0123456789").casefold() for block in self._contents() for line in block.lines}
        yield self.with_text([at for at in titles if blocks[at].text.strip(" .").casefold() in listed])
        yield self.with_text([at for at in titles if blocks[at].text.isupper()])

    def _contents(self) -> Iterator[TextBlock]:
        listing = False
        for block in self.blocks:
            listing = matter_of(block) == "contents" or (listing and block.words / len(block.lines) < 10)
            if listing:
                yield block

    def with_text(self, found: list[int]) -> list[int]:
        """Keep the headings that have text under them. A title page or a line of the contents has next to none."""
        bodies = [self._story_under(at, stop) for at, stop in pairwise([*found, len(self.blocks)])]
        if not any(bodies):
            return []
        least = min(100, sum(size * size for size in bodies) / sum(bodies) / 8)
        kept = [at for at, size in zip(found, bodies, strict=True) if size >= least]
        if len(kept) < 3 or not kept[0]:
            return kept
        # The last line of the contents has the preface under it. Titles alone may repeat, as narrators' names do.
        names = [self.blocks[at].text.casefold().strip(".") for at in (kept[0] - 1, *kept)]
        return kept[1:] if names[0].endswith(names[-2]) and names[1] == names[-1] != names[2] else kept

    def _story_under(self, at: int, stop: int) -> int:
        following = [block.text for block in self.blocks[at + 1 : min(stop, at + 4)]]
        if any(map(is_byline, following)) or (len(following) == 3 and all(map(is_title, following))):
            return 0
        end = next((each for each in range(at + 1, stop) if self.matter[each]), stop)
        return self.before[end] - self.before[at + 1]

    @cached_property
    def matter(self) -> list[Matter | None]:
        return list(map(matter_of, self.blocks))

    def by_keyword(self, style: str) -> list[int]:
        """Find the headings of one style. A bare "Chapter IX" may be misnumbered; a longer one must fit the count."""
        found = [at for at in self.headings if self._style(at) == style]
        numbers = [0, *(self.headings[at].number for at in found), 0]
        kept = []
        for index, at in enumerate(found):
            before, number, after = numbers[index : index + 3]
            fits = number in (before + 1, after - 1, LAST) or before + 2 == after
            sure = self.blocks[at].level or self.blocks[at].text.split()[0].isupper()
            said_again = after == number and self.before[found[min(index + 1, len(found) - 1)]] == self.before[at + 1]
            if (fits or sure or not self.headings[at].title or is_title(self.headings[at].title)) and not said_again:
                kept.append(at)
        return kept

    def without_contents(self, found: list[int]) -> tuple[list[int], list[int]]:
        """Split headings into chapters and a table of contents, which has its own count and little text."""
        runs: list[list[tuple[int, int]]] = []
        for at, size in zip(found, self.bodies(found), strict=True):
            if not runs or self.headings[at].number <= self.headings[runs[-1][-1][0]].number:
                runs.append([])
            runs[-1].append((at, size))
        typical = [median_low(size for _, size in run) for run in runs]
        least = max(1, min(_LONGEST_SYNOPSIS, max(typical, default=0) / 4))
        chapters: list[int] = []
        for run, size in zip(runs, typical, strict=True):
            if size >= least or (size and chapters and self._goes_on(chapters[-1], run[0][0])):
                chapters += (at for at, _ in run)
        return chapters, sorted(set(found) - set(chapters))

    def _goes_on(self, last: int, at: int) -> bool:
        """Return whether short chapters are more of the story: a new volume's, or misnumbered ones."""
        following = takewhile(lambda each: each not in self.headings, range(at + 1, min(at + 4, len(self.blocks))))
        has_text = not all(is_title(self.blocks[each].text) for each in following)
        is_listed = "contents" in self.matter[max(last, at - 8) : at]
        return (
            has_text and not is_listed and (self.divisions[at] > self.divisions[last] or self.headings[at].number > 1)
        )

    def in_sequence(self, found: list[int]) -> list[int]:
        """Pick the best count from 1 among bare numbers, scoring each by the text under it."""
        enough = self.before[-1] / max(1, len(found)) / 4
        best: dict[int, tuple[float, int]] = {}  # for each number, the best score of a count that ends on it, and where
        top, previous = (0.0, -1), {}
        for at, size in zip(found, self.bodies(found), strict=True):
            number = self.headings[at].number
            ways = [(0.0 if number <= 1 else -_RESTART, -1)]
            ways += [
                (best[number - step][0] - (step - 1) / 2, best[number - step][1])
                for step in (1, 2)
                if number - step in best
            ]
            if number == 1 and top[1] >= 0:
                ways.append((top[0] - (0 if self.divisions[at] > self.divisions[top[1]] else _RESTART), top[1]))
            score, previous[at] = max(ways)
            here = (score + min(1, size / enough) + min(self.blocks[at].gap, 4) / 100, at)
            best[number], top = max(best.get(number, here), here), max(top, here)
        chain, at = [], top[1]
        while at >= 0:
            chain.append(at)
            at = previous[at]
        return self.without_contents(chain[::-1])[0]


def _heading(block: TextBlock) -> Heading | None:
    if len(block.lines) > 6 or not (heading := parse_heading(" ".join(block.lines))):
        return None
    longest = 80 if heading.style == "chapter" else 25
    return heading if block.words <= longest else None


def _could_be_title(block: TextBlock) -> bool:
    plain = block.text.strip("_*")
    if block.words > 14 or len(block.lines) > 2 or plain.endswith((",", ";", ":", "--", "—", '"', "\u201d")):
        return False
    return plain[:1].isalnum() and (is_title(plain) or (block.gap > 1 and plain[-1].isalpha() and plain[0].isupper()))
