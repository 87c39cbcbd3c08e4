"""The typical turn is not biased by where its prefix ends in a cache block."""

from statistics import fmean

import pytest

from lanewright.checks.paired import judge_pairs
from lanewright.checks.probes.turn import TURN
from lanewright.checks.shape import choose_shape
from lanewright.client import Completion
from lanewright.engines.evidence import Capacity
from lanewright.lane import Lane
from lanewright.servers.server import Target

LANE = Lane(name="x", engine="vllm", model="m")


class WordRuler(Target):
    async def count(self, text):
        return len(text.split())


class BlockCache:
    """A client whose engine keeps whole blocks of the last prompt. Decoding takes 1 s, and 5,000 tokens another."""

    def __init__(self, block):
        self.block, self.warm = block, 0

    async def complete(self, prompt, max_tokens, **_):
        tokens = len(prompt.split())
        cached, self.warm = self.warm // self.block * self.block, tokens
        seconds = 1 + (tokens - cached) / 5000
        return Completion("text", prompt_tokens=tokens, cached_tokens=cached, output_tokens=max_tokens, seconds=seconds)


async def turns(depth, context=32_768):
    blocks = 800, 1600
    shape = choose_shape(LANE, depth, [Capacity(context, block_tokens=block) for block in blocks], same_model=True)
    trials = [await TURN.trial(WordRuler(None, None), shape, number) for number in range(16)]
    return [[await trial(Target(BlockCache(block), None)) for block in blocks] for trial in trials]


@pytest.mark.parametrize("depth", [8192, 16_384], ids=["blocks out of step", "blocks in step"])
async def test_a_larger_block_costs_what_it_does_on_average_at_any_depth(depth):
    pairs = await turns(depth)

    assert fmean(before["cached_tokens"] - after["cached_tokens"] for before, after in pairs) == 400
    check = judge_pairs(TURN, pairs, TURN.rule_in_turns, 0.15, 0.025)
    assert (check.verdict, check.estimate) == ("pass", pytest.approx(0.07, abs=0.01))


async def test_the_longest_turn_still_fits_the_context():
    assert max(sample["prompt_tokens"] + 64 for pair in await turns(4096, context=4096) for sample in pair) <= 4096
