"""The typical turn is not biased by where its prefix ends in a cache block."""

from dataclasses import replace
from statistics import fmean

import pytest

from lanewright.checks.sizes import choose_sizes
from lanewright.checks.turn import TurnCheck
from lanewright.completion import Completion
from lanewright.engines.evidence import Capacity, Repeat
from lanewright.progress import Progress
from lanewright.servers.server import Server
from tests.support.servers import judged, profile, setup

TURN = TurnCheck()


class WordRuler(Server):
    async def count(self, text):
        return len(text.split())


class BlockCache:
    """A client whose engine keeps whole blocks of the last prompt. Decoding takes 1 s, and 5,000 tokens another."""

    def __init__(self, block):
        self.block, self.warm = block, 0

    async def generate(self, body, **_):
        tokens, max_tokens = len(body["prompt"].split()), body["max_tokens"]
        cached, self.warm = self.warm // self.block * self.block, tokens
        first = (tokens - cached) / 5000
        counts = {"prompt_tokens": tokens, "cached_tokens": cached, "output_tokens": max_tokens}
        return Completion("text", seconds=first + (max_tokens > 1), arrivals=[first] * max_tokens, **counts)


async def turns(depth, context=32_768):
    blocks = 800, 1600
    sides = (profile(Capacity(context, block_tokens=block), repeat=Repeat(2, 1, 1, 1)) for block in blocks)
    known = setup(*sides, gate={"turn": {"output_tokens": 64}})
    known = replace(known, sizes=choose_sizes(known, depth, None, Progress()))
    workloads = [await TURN.workload(WordRuler(), known, trial) for trial in range(16)]
    return [
        [await TURN.measure(Server(BlockCache(block)), each) | {"boot": 1 + trial // 8} for block in blocks]
        for trial, each in enumerate(workloads)
    ]


@pytest.mark.parametrize("depth", [8192, 16_384], ids=["blocks out of step", "blocks in step"])
async def test_a_larger_block_costs_what_it_does_on_average_at_any_depth(depth):
    pairs = await turns(depth)

    assert fmean(before["cached_tokens"] - after["cached_tokens"] for before, after in pairs) == 400
    check = judged(TURN, pairs, schedule="turns")
    assert (check.verdict, check.estimate) == ("pass", pytest.approx(0.07, abs=0.01))


async def test_the_longest_turn_still_fits_the_context():
    assert max(sample["prompt_tokens"] + 64 for pair in await turns(4096, context=4096) for sample in pair) <= 4096
