"""Measure how long the user's prompts and replies are, so that the built-in checks are as long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from statistics import median

from lanewright.completion import whole_text
from lanewright.servers.server import Server
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.turns import MOST_OUTPUT_TOKENS
from lanewright.workloads.workload import Sample

_MEASURED_TURNS = 32
_DEEP_SHARE = 0.9  # of the prompts are no longer than the depth; one outlier should not set what every timing costs


@dataclass(frozen=True)
class Shape:
    """A workload's lengths, in tokens."""

    deep: int
    longest: int
    prefix: int  # of the median turn, as are the next two
    new: int
    output: int | None  # unknown until there are replies


async def shape_of(log: RequestLog, server: Server, samples: Sequence[Sample]) -> Shape:
    """Take the lengths from the replies in `samples`, and where there are none from the server's tokenizer."""
    replied = {each["turn"]: each for sample in reversed(samples) for each in sample["replies"] if "finish" in each}

    async def tokens_of(at: int) -> int:
        reported: int = replied.get(at, {}).get("prompt_tokens", 0)
        return reported or await server.count(whole_text(log.turns[at].text()))

    by_length = sorted(range(len(log.turns)), key=lambda at: len(log.turns[at].text()))
    prefixes, news = [], []
    for at in by_length[:: math.ceil(len(by_length) / _MEASURED_TURNS)]:
        turn, tokens = log.turns[at], await tokens_of(at)
        text = turn.text()
        before = turn.text(earlier=True) if turn.previous else log.turns[at - 1].text() if at else ""
        shared = commonprefix([text, before])  # noqa: RUF071 - these are texts, and letters are meant
        prefixes.append(round(tokens * len(shared) / max(1, len(text))))
        news.append(tokens - prefixes[-1])
    outputs = [each["output_tokens"] for each in replied.values() if each["output_tokens"]]
    outputs += [turn.max_tokens(MOST_OUTPUT_TOKENS) for turn in log.turns if turn.logged.timing_only]
    return Shape(
        deep=await tokens_of(by_length[math.ceil(_DEEP_SHARE * len(by_length)) - 1]),
        longest=await tokens_of(by_length[-1]),
        prefix=round(median(prefixes)),
        new=round(median(news)),
        output=round(median(outputs)) if outputs else None,
    )
