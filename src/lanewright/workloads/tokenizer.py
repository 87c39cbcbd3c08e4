"""Cut text to a length in tokens, using a server's own tokenizer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from random import Random

from lanewright.workloads.prose import document

_LETTERS_PER_TOKEN = 4  # only a first guess
_GUESSES = 6  # text of very uneven density is halved after these


class Tokenizer(ABC):
    """Anything that can count a text's tokens."""

    @abstractmethod
    async def count(self, text: str) -> int: ...

    async def fit(self, words: Sequence[str], tokens: int, slack: int = 0) -> list[str]:
        """Return the longest start of `words` that takes at most `tokens`, or any within `slack` of that."""
        ends = list(accumulate(map(len, words), initial=0))
        fits, too_many = 0, len(words) + 1
        letters, guesses = tokens * _LETTERS_PER_TOKEN, 0
        while too_many - fits > 1 and tokens > 0:
            guesses += 1
            guess = bisect_right(ends, letters) - 1 if guesses <= _GUESSES else (fits + min(too_many, 3 * fits)) // 2
            guess = min(max(guess, fits + 1), too_many - 1)
            count = await self.count("".join(words[:guess]))
            fits, too_many = (guess, too_many) if count <= tokens else (fits, guess)
            if tokens - slack <= count <= tokens:
                break
            letters = ends[guess] * (tokens - slack // 2) // max(count, 1)
        return list(words[:fits])

    async def prose(self, seed: str, tokens: int) -> list[str]:
        """Return the words of a text of this length, which opens as no other seed's does."""
        return await self.fit(document(Random(seed), tokens), tokens)
