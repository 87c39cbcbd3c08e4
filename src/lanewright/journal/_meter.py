"""Counting tokens: by the caller's tokenizer, or by an estimate that the engine's usage corrects."""

from __future__ import annotations

from collections.abc import Callable

from ._state import MAX_SCALE, State
from ._text import check_count, weigh


class Meter:
    """Weights are quarters of a token, and add up, so each block is weighed once."""

    def __init__(self, count_tokens: Callable[[str], int] | None, scale: int) -> None:
        self._count = count_tokens
        self.scale = 1000 if count_tokens else scale  # thousandths of a real token to each estimated one
        self._head = ""
        self._dreams = 0
        self._total = 0
        self.weights: list[int] = []  # of the state's blocks, as of the last call to `prefix`

    def weigh(self, text: str) -> int:
        if not self._count:
            return weigh(text)
        return 4 * check_count("what count_tokens returned", self._count(text), 0)

    def tokens(self, weight: int) -> int:
        return (weight * self.scale + 3999) // 4000

    def count(self, text: str) -> int:
        return self.tokens(self.weigh(text))

    def at_least(self, text: str) -> int:
        """A scale above 1 may be a request's fixed overhead, such as tool schemas, which is no part of this text."""
        weight = self.weigh(text)
        return min(self.tokens(weight), (weight + 3) // 4)

    def prefix(self, state: State) -> int:
        if (state.head, len(state.dreams)) != (self._head, self._dreams):
            self._total = self.weigh(state.head)
            self._head, self._dreams, self.weights = state.head, len(state.dreams), []
        for block in state.blocks[len(self.weights) :]:
            self.weights.append(self.weigh(block.text))
            self._total += self.weights[-1]
        return self._total

    def correct(self, weight: int, tokens: int) -> None:
        # Each prompt holds the one before, so the last ratio is the best. The limits keep one wild report harmless.
        if not self._count:
            padding = max(400 - weight, 0)  # a very short prompt is mostly its chat template, so it counts for less
            self.scale = min(max((4000 * tokens + 1000 * padding) // (weight + padding), 250), MAX_SCALE)
