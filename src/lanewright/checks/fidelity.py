"""Fidelity: how far apart the two sides' next-token distributions are on the same text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from random import Random
from statistics import fmean
from typing import Any

from lanewright.checks.base import Pair, Setup, first_fault
from lanewright.checks.sampled import SampledCheck
from lanewright.client import Completion, RefusedError
from lanewright.engines.distribution import TOP_TOKENS, distance
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import (
    DISTANCE,
)
from lanewright.stats.spread import spread
from lanewright.workloads.prose import filler, heading, paragraphs
from lanewright.workloads.workload import Sample, TrialRequest, Workload

# Runs of neighbouring words at several depths. Each position extends the last, so that the cache makes the whole
# trial about one prefill.
_STATIONS = 6
_STEPS = 8
POSITIONS = _STATIONS * _STEPS
_MOST_UNLISTED = 3  # of a trial's positions; more would hide a depth at which the candidate writes stray bytes
# Of the listed tokens at the most predictable position. Twenty of 262,144 equally likely tokens still hold the first.
_LEAST_MASS, _MOST_MASS = 5e-5, 1.05

Tops = tuple[dict[str, float], dict[str, float]]  # each side's likeliest tokens at one position


class FidelityCheck(SampledCheck):
    """The same weights give the same distributions."""

    name, rule, setting = "fidelity", DISTANCE, "distance"
    sends = f"{POSITIONS} one-token requests on one long prompt"
    needs_same_model = reusable = True

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        random = Random(f"fidelity {trial}")
        words, cuts = heading(random), list[int]()
        for station, paragraph in enumerate(random.sample(paragraphs(), _STATIONS), 1):
            # Positions always fall in real prose; generated sentences only make up the depth.
            room = setup.sizes.depth_tokens * station // _STATIONS - await server.count("".join(words))
            prose = await server.fit(paragraph[: -random.randint(1, _STEPS)], room)
            spare = room - await server.count("".join(prose))
            words += await server.fit(list(islice(filler(random), spare)), spare) if spare > 2 * _STEPS else []
            words += prose
            cuts += range(len(words) - min(_STEPS, len(prose)) + 1, len(words) + 1)
        body = {"max_tokens": 1, "logprobs": TOP_TOKENS}
        requests = [TrialRequest(body=body, prefix_letters=len("".join(words[:cut]))) for cut in cuts]
        return Workload(text="".join(words), requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        depths, tops = [], []
        for body in workload.bodies():
            try:
                reply = await server.client.generate(body)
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

    def losses(self, pair: Pair) -> list[float]:
        return [distance(*tops) for tops in _listed_by_both(pair)]

    def gross_fault(self, pair: Pair) -> str | None:
        unlisted = sum(map(bool, pair.baseline["tops"])) - len(_listed_by_both(pair))
        if unlisted <= _MOST_UNLISTED:
            return None
        return (
            f"writes no whole character, or gives no log-probabilities, at {unlisted} positions where the baseline does"
        )

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        return describe_distance(found, margin, [tops for pair in pairs for tops in _listed_by_both(pair)])


class RepeatabilityCheck(FidelityCheck):
    """Fidelity for one server: how far it is from itself, when it is asked twice."""

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (2 * self.rule.trials[0],)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        return await super().workload(server, setup, trial % self.rule.trials[0])

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        distances = self._distances(samples)
        return f"asked twice, the server is {fmean(distances):.4f} from itself over {len(distances)} positions"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {} if first_fault(samples) else {"distance": spread(self._distances(samples))}

    def _distances(self, samples: Sequence[Sample]) -> list[float]:
        again = samples[self.rule.trials[0] :]
        return [loss for pair in map(Pair, samples, again) for loss in self.losses(pair)]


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


def _listed_by_both(pair: Pair) -> list[Tops]:
    # llama.cpp lists nothing where its token is half a character, which a sound model seldom writes.
    return [tops for tops in zip(pair.baseline["tops"], pair.candidate["tops"], strict=True) if all(tops)]


def describe_distance(found: Interval, margin: float, positions: Sequence[Tops]) -> str:
    agreed = sum(
        max(first, key=first.__getitem__) == max(second, key=second.__getitem__) for first, second in positions
    )
    return (
        f"next-token distance {found.estimate:.3f} [{found.low:.3f}, {found.high:.3f}], where 0 is identical; "
        f"margin {margin:g}, same top token at {agreed} of {len(positions)} positions"
    )
