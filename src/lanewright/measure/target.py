"""A running engine, as probes see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lanewright.client import Client
from lanewright.serving.engines.base import Engine


@dataclass(frozen=True)
class Target:
    client: Client
    engine: Engine

    async def count(self, text: str) -> int:
        return len(await self.engine.tokenize(self.client, text))

    async def fit(self, words: Sequence[str], tokens: int) -> list[str]:
        """The longest start of `words` that takes at most `tokens`, by the engine's own tokenizer."""
        fits, too_many = 0, len(words) + 1
        guess = min(len(words), max(1, tokens * 3 // 4))
        while fits < guess < too_many:
            count = await self.count("".join(words[:guess]))
            fits, too_many = (guess, too_many) if count <= tokens else (fits, guess)
            if count == tokens:
                break
            guess = min(max(guess * tokens // max(count, 1), fits + 1), too_many - 1)
        return list(words[:fits])
