"""Seeded text for probes, as words that each carry the space before them, so that any start of it ends cleanly."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from importlib import resources
from itertools import islice
from random import Random

_WHO = ("ferryman baker surveyor widow apprentice doctor carter teacher organist fisherman tailor inspector").split()
_DID = ("mended painted measured sold borrowed studied cleaned described avoided sketched inspected moved").split()
_WHAT = ("gate roof cart fence boiler footbridge loom pump shutter awning cellar stove weathervane jetty").split()
_KIND = "old narrow leaning rusty new green heavy northern disused crooked second smaller".split()
_WHERE = ("by the weir/behind the chapel/at the crossroads/near the quay/above the orchard/beside the school").split(
    "/"
)
_WHEN = ("Before dawn/That spring/After the fair/On market day/Late in the autumn/During the thaw/A week later").split(
    "/"
)
_THEN = (
    "and nobody asked why/although the rain had not stopped/while the others were at supper/"
    "and went home on foot/because it had been promised/and wrote to say so/as had been done every year/"
    "but it took until evening"
).split("/")


def words_of(text: str) -> list[str]:
    return re.findall(r"\s*\S+", text)


@cache
def paragraphs() -> tuple[tuple[str, ...], ...]:
    """Return the reference prose. It was written for this project, so no model has learnt it by heart."""
    text = resources.files(__package__).joinpath("prose.txt").read_text(encoding="utf-8")
    return tuple(tuple(words_of("\n\n" + " ".join(block.split()))) for block in text.split("\n\n"))


def filler_sentence(random: Random) -> list[str]:
    when, who, did, kind, what, where, then = map(random.choice, (_WHEN, _WHO, _DID, _KIND, _WHAT, _WHERE, _THEN))
    return words_of(f" {when} the {who} {did} the {kind} {what} {where}, {then}.")


def filler(random: Random) -> Iterator[str]:
    while True:
        yield from filler_sentence(random)


def heading(random: Random) -> list[str]:
    """Make an opening that no other text shares, so that the cache holds nothing of what follows."""
    return [f"{random.randrange(10**6):06}."]


def unrepeated(seed: str, tokens: int) -> list[str]:
    """Make at least `tokens` tokens that share no long passage with another seed's, and so are not cached."""
    random = Random(seed)
    return [*heading(random), *islice(filler(random), tokens)]


def document(random: Random, tokens: int) -> list[str]:
    """Make at least `tokens` tokens: shuffled prose, then generated sentences if that runs out."""
    prose = [word for paragraph in random.sample(paragraphs(), len(paragraphs())) for word in paragraph]
    return [*heading(random), *prose, *islice(filler(random), max(0, tokens - len(prose)))][:tokens]
