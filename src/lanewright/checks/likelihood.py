"""Likelihood of reference text. When the model itself changes, distance says only different; this says worse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewright.checks.base import Pair, Setup, first_fault
from lanewright.checks.sampled import SampledCheck
from lanewright.client import RefusedError
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import (
    LIKELIHOOD_DROP,
)
from lanewright.workloads.prose import paragraphs
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_CONTEXT_WORDS = 4
_MOST_LOGPROB = 0.01  # zero, but for rounding


class LikelihoodCheck(SampledCheck):
    """Another model finds the reference text about as likely."""

    name, rule, setting = "likelihood", LIKELIHOOD_DROP, "likelihood_drop"
    sends, reusable = "a paragraph to score, if the model changes", True

    def skip_reason(self, setup: Setup) -> str | None:
        compares = setup.schedule not in ("alone", "recording")
        return "the model is the same, so fidelity is judged instead" if compares and setup.same_model else None

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        words = await server.fit(paragraphs()[trial], setup.sizes.depth_tokens)
        context, text = "".join(words[:_CONTEXT_WORDS]).lstrip(), "".join(words[_CONTEXT_WORDS:])
        return Workload(requests=[TrialRequest(body={"prompt": context}, notes={"continuation": text})])

    async def measure(self, server: Server, workload: Workload) -> Sample:
        [request] = workload.requests
        if server.engine.score is None:
            return {"fault": "is neither vLLM nor llama.cpp, so it cannot be asked to score a text"}
        try:
            scores = await server.engine.score(server.client, request.body["prompt"], request.notes["continuation"])
        except RefusedError as error:
            if error.status >= 500 or error.turned_away:
                raise
            return {"fault": f"refuses to score a text ({error.what})"}
        if not scores or not all(map(math.isfinite, scores)):
            return {"fault": "gives no finite log-probability for some of the text", "broken": True}
        if max(scores) > _MOST_LOGPROB:
            return {"fault": "gives logits in place of log-probabilities"}
        return {"nats": -sum(scores), "tokens": len(scores)}

    def losses(self, pair: Pair) -> list[float]:
        # Both totals are over the baseline's token count, so that two tokenizers can be compared.
        return [(pair.candidate["nats"] - pair.baseline["nats"]) / pair.baseline["tokens"]]

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        tokens = sum(pair.baseline["tokens"] for pair in pairs)
        before, after = (sum(sample["nats"] for sample in side) / tokens for side in zip(*pairs, strict=True))
        return (
            f"{before:.3f} → {after:.3f} nats per token, {found.estimate:+.3f} [{found.low:+.3f}, {found.high:+.3f}]; "
            f"margin {margin:+g}, {tokens:,} tokens"
        )

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        return f"{_nats_per_token(samples):.3f} nats per token over {sum(each['tokens'] for each in samples):,} tokens"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {} if first_fault(samples) else {"nats_per_token": _nats_per_token(samples)}


def _nats_per_token(samples: Sequence[Sample]) -> float:
    return float(sum(sample["nats"] for sample in samples) / sum(sample["tokens"] for sample in samples))
