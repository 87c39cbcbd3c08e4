"""Generate the samples of one arm: the base model or an adapter. A prompt has the same seed in every arm."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.client import Client, RefusedError
from lanewright.errors import LanewrightError
from lanewright.voice.gate.rule import GateSample
from lanewright.voice.pairs.folder import TrainingPair


@dataclass(frozen=True)
class Sampling:
    """How the gate's samples are requested."""

    seed: int = 0
    temperature: float = 0.8
    concurrency: int = 1

    def request(self, pair: TrainingPair, number: int, max_tokens: int) -> dict[str, Any]:
        asked: dict[str, Any] = {"prompt": pair.prompt}
        if pair.beat:
            asked = {"messages": [{"role": "user", "content": pair.prompt}]}
            asked["chat_template_kwargs"] = {"enable_thinking": False}  # as it was trained
        # Each engine, and some models, bring other defaults for these.
        plain = {"top_p": 0.95, "top_k": 0, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1}
        return asked | plain | {"max_tokens": max_tokens, "temperature": self.temperature, "seed": self.seed + number}


async def _sample(client: Client, request: Mapping[str, Any], number: int) -> GateSample:
    try:
        reply = await client.generate(request)
    except RefusedError as error:
        if error.unparsed:  # the arm's own fault, which another try would hide
            return GateSample("", cut_off=True)
        if error.status != 400:
            raise
        remedy = "the lane needs a chat template, and a context with room for a prompt and --max-tokens"
        raise LanewrightError(f"the lane refuses prompt {number + 1}: {error.what}", remedy=remedy) from None
    return GateSample(reply.content.encode(errors="replace").decode().strip(), reply.finish_reason == "length")


async def generate_samples(
    client: Client,
    requests: Sequence[Mapping[str, Any]],
    fields: Mapping[str, Any],
    at_once: int,
    taken: Callable[[int, GateSample], None],
) -> list[GateSample]:
    room = asyncio.Semaphore(at_once)

    async def one(number: int) -> GateSample:
        async with room:
            sample = await _sample(client, {**requests[number], **fields}, number)
        taken(number, sample)
        return sample

    tasks = [asyncio.create_task(one(number)) for number in range(len(requests))]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
