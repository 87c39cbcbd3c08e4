"""Fidelity: how far apart the two sides' next-token distributions are on the same text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from random import Random

from lanewright.checks.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.client import Completion, RefusedError
from lanewright.engines.distribution import TOP_TOKENS, distance
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import DISTANCE
from lanewright.workloads.prose import filler, heading, paragraphs

# Runs of neighbouring words at several depths. Each position extends the last, so that the cache makes the whole
# trial about one prefill.
_STATIONS = 6
_STEPS = 8
POSITIONS = _STATIONS * _STEPS
_MOST_UNLISTED = 3  # of a trial's positions; more would hide a depth at which the candidate writes stray bytes
# Of the listed tokens at the most predictable position. Twenty of 262,144 equally likely tokens still hold the first.
_LEAST_MASS, _MOST_MASS = 5e-5, 1.05

Pair = tuple[dict[str, float], dict[str, float]]


async def _trial(ruler: Target, shape: Shape, number: int) -> Trial:
    random = Random(f"fidelity {number}")
    words, cuts = heading(random), list[int]()
    for station, paragraph in enumerate(random.sample(paragraphs(), _STATIONS), 1):
        # Positions always fall in real prose; generated sentences only make up the depth.
        room = shape.depth * station // _STATIONS - await ruler.count("".join(words))
        prose = await ruler.fit(paragraph[: -random.randint(1, _STEPS)], room)
        spare = room - await ruler.count("".join(prose))
        words += await ruler.fit(list(islice(filler(random), spare)), spare) if spare > 2 * _STEPS else []
        words += prose
        cuts += range(len(words) - min(_STEPS, len(prose)) + 1, len(words) + 1)

    async def run(target: Target) -> Sample:
        depths, tops = [], []
        for cut in cuts:
            try:
                reply = await target.client.complete("".join(words[:cut]), 1, logprobs=TOP_TOKENS)
            except RefusedError as error:
                if error.unparsed:
                    reply = Completion()
                elif error.status >= 500 or error.turned_away:
                    raise
                else:
                    return {"fault": f"refuses to give log-probabilities ({error.what})"}
            top = reply.tokens[0].top if reply.tokens else {}
            if not all(math.isfinite(chance) for chance in top.values()):
                return {
                    "fault": f"gives log-probabilities that are not finite at depth {reply.prompt_tokens}",
                    "broken": True,
                }
            depths.append(reply.prompt_tokens)
            tops.append(top)
        if fault := _unusable(tops):
            return {"fault": fault}
        return {"depths": depths, "tops": [{token: round(chance, 6) for token, chance in top.items()} for top in tops]}

    return run


def _unusable(tops: Sequence[dict[str, float]]) -> str | None:
    """Return why the top tokens at some positions of prose cannot be compared, if they cannot."""
    listed = [top for top in tops if top]
    if not listed:
        return "gives no log-probabilities"
    # vLLM's --logprobs-mode can put logits in their place. Very negative ones would look identical on any two sides.
    if not _LEAST_MASS <= max(sum(top.values()) for top in listed) <= _MOST_MASS:
        return "gives logits, or other scores that do not add up as probabilities do"
    if all(len(top) > 1 and sum(map(bool, top.values())) == 1 for top in listed):
        return "gives log-probabilities from after sampling, which leave only one token"
    return None


def _pairs(baseline: Sample, candidate: Sample) -> list[Pair]:
    # llama.cpp lists nothing where its token is half a character, which a sound model seldom writes.
    return [pair for pair in zip(baseline["tops"], candidate["tops"], strict=True) if all(pair)]


def _lost(baseline: Sample, candidate: Sample) -> str | None:
    unlisted = sum(map(bool, baseline["tops"])) - len(_pairs(baseline, candidate))
    if unlisted <= _MOST_UNLISTED:
        return None
    return f"writes no whole character, or gives no log-probabilities, at {unlisted} positions where the baseline does"


def _describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    return describe_pairs(
        found, margin, [pair for sides in zip(baseline, candidate, strict=True) for pair in _pairs(*sides)]
    )


def describe_pairs(found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
    agreed = sum(max(first, key=first.__getitem__) == max(second, key=second.__getitem__) for first, second in pairs)
    return (
        f"next-token distance {found.estimate:.3f} [{found.low:.3f}, {found.high:.3f}], where 0 is identical; "
        f"margin {margin:g}, same top token at {agreed} of {len(pairs)} positions"
    )


FIDELITY = GatedProbe(
    "fidelity",
    _trial,
    DISTANCE,
    setting="distance",
    losses=lambda baseline, candidate: [distance(*pair) for pair in _pairs(baseline, candidate)],
    describe=_describe,
    lost=_lost,
    needs_same_model=True,
)
