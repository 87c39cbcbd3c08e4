"""A text of a given length in tokens, with needles at measured depths."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import Random

from lanewright.workloads import needles
from lanewright.workloads.material import Material
from lanewright.workloads.needles import OPENINGS, Kind, Needle, Style
from lanewright.workloads.prose import filler_sentence, heading
from lanewright.workloads.tokenizer import Tokenizer

ROUND = 24  # needles in one trial
_MOST_ROUNDS = 24
_TOKENS_PER_ROUND = {"completion": 800, "question": 2000}
_LEAST_TOKENS_PER_NEEDLE = {"completion": 10, "question": 40}
_MOST_LETTERS_PER_TOKEN = 6  # as a rule; more is read if that is too little
_NEARLY_FULL = 0.98


@dataclass(frozen=True)
class Haystack:
    """A long text with needles in it."""

    text: str  # what all of its prompts share
    tokens: int
    rounds: list[list[tuple[Needle, int]]]  # each needle with how many tokens back it lies; each round spans the text
    straw: str  # the text without the words that lead up to a question


@dataclass
class Haystacks:
    """A deep one holds many rounds, so that one prefill answers them all. Build them in order."""

    tokens: int
    style: Style = "completion"
    material: Material | None = None
    _asked: set[str] = field(default_factory=set)

    @property
    def rounds(self) -> int:
        return min(_MOST_ROUNDS, max(1, self.tokens // _TOKENS_PER_ROUND[self.style]))

    def _kinds(self) -> list[Kind]:
        """From the deepest needle to the shallowest. Round r takes every `rounds`-th, and so gets every kind."""
        cycle: list[Kind] = ["planted"] if self.style == "completion" else ["planted", "multi_key", "multi_hop"]
        cycle += ["found"] if self.material else []
        room = self.tokens // _LEAST_TOKENS_PER_NEEDLE[self.style] // (2 if self.material else 1)
        count = max(1, min(ROUND * self.rounds, room))
        return [cycle[sum(divmod(slot, self.rounds)) % len(cycle)] for slot in range(count)]

    async def build(self, tokenizer: Tokenizer, number: int) -> Haystack:
        random, kinds = Random(f"recall {number}"), self._kinds()
        slots = [slot for slot, kind in enumerate(kinds) if kind != "found"]
        made = needles.planted([kinds[slot] for slot in slots], self.style, random, surnames=bool(self.material))
        head, tail = "".join(heading(random)), OPENINGS[self.style]
        bare = head + "".join(statement for needle in made for statement in needle.statements) + tail
        sentences = await self._straw(tokenizer, self.tokens - await tokenizer.count(bare), random)

        starts = list(accumulate(map(len, sentences), initial=0))
        places = [bisect_left(starts, starts[-1] * slot // len(kinds)) for slot in range(len(kinds))]
        chosen = {slot: (places[slot], needle) for slot, needle in zip(slots, made, strict=True)}
        if self.material:
            wanted = {slot: places[slot] for slot, kind in enumerate(kinds) if kind == "found"}
            chosen |= self._nearest_found(wanted, needles.found(sentences, bare, self.style))

        pieces, offsets = _woven([*sentences, tail], chosen, random)
        text = head + "".join(pieces)
        tokens = await tokenizer.count(text)
        depths = await _tokens_back(tokenizer, text, tokens, {len(head) + offset for offset in offsets.values()})
        placed = [(slot, chosen[slot][1], depths[len(head) + offsets[slot]]) for slot in sorted(chosen)]
        rounds = [[each[1:] for each in placed if each[0] % self.rounds == at] for at in range(self.rounds)]
        return Haystack(text, tokens, rounds, text.removesuffix(tail))

    async def _straw(self, tokenizer: Tokenizer, tokens: int, random: Random) -> list[str]:
        slack = tokens // 500
        if self.material is None:
            return await tokenizer.fit(["".join(filler_sentence(random)) for _ in range(tokens // 12)], tokens, slack)
        letters = max(2000, tokens * _MOST_LETTERS_PER_TOKEN)
        while True:
            offered = self.material.sentences(letters)
            fitted = await tokenizer.fit(offered, tokens, slack)
            if len(fitted) < len(offered):
                return fitted
            if letters >= len(self.material.text):
                break
            letters *= 2
        if (has := await tokenizer.count(self.material.text)) < tokens * _NEARLY_FULL:
            raise self.material.too_short(f"{has:,} tokens", self.tokens)
        return fitted

    def _nearest_found(self, places: dict[int, int], found: list[tuple[int, Needle]]) -> dict[int, tuple[int, Needle]]:
        """None is asked twice, since a second answer would be no new sample."""
        left = [(index, needle) for index, needle in found if needle.ask not in self._asked]
        chosen = {}
        for slot, place in list(places.items())[: len(left)]:
            chosen[slot] = left.pop(min(len(left) - 1, bisect_left(left, place, key=lambda each: each[0])))
            self._asked.add(chosen[slot][1].ask)
        return chosen


def _woven(
    sentences: list[str], chosen: dict[int, tuple[int, Needle]], random: Random
) -> tuple[list[str], dict[int, int]]:
    """The sentences with the statements between them, and the offset in letters at which each needle starts."""
    before: dict[int, list[tuple[int | None, str]]] = {}
    for slot, (place, needle) in sorted(chosen.items(), key=lambda item: (item[1][1].kind == "found", item[0])):
        first, *later = needle.statements or ("",)
        before.setdefault(place, []).append((slot, first))
        for statement in later:
            before.setdefault(random.randint(place, len(sentences) - 1), []).append((None, statement))
    pieces, offsets, length = [], {}, 0
    for index, sentence in enumerate(sentences):
        for owner, piece in (*before.get(index, ()), (None, sentence)):
            if owner is not None:
                offsets[owner] = length
            pieces.append(piece)
            length += len(piece)
    return pieces, offsets


async def _tokens_back(tokenizer: Tokenizer, text: str, tokens: int, offsets: set[int]) -> dict[int, int]:
    """Each stretch between two needles is counted once, so the cost does not grow with their number."""
    start_marks, depth, depths = await tokenizer.count(""), 0, {}
    for end, start in pairwise([len(text), *sorted(offsets, reverse=True)]):
        depth += await tokenizer.count(text[start:end]) - start_marks
        depths[start] = min(depth, tokens)
    return depths
