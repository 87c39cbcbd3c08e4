"""Likelihood of reference text. When the model itself changes, distance says only different; this says worse."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.checks.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.client import RefusedError
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import LIKELIHOOD_DROP
from lanewright.workloads.prose import paragraphs

_CONTEXT_WORDS = 4
_MOST_LOGPROB = 0.01  # zero, but for rounding


async def _trial(ruler: Target, shape: Shape, number: int) -> Trial:
    words = await ruler.fit(paragraphs()[number], shape.depth)
    context, text = "".join(words[:_CONTEXT_WORDS]).lstrip(), "".join(words[_CONTEXT_WORDS:])

    async def run(target: Target) -> Sample:
        if target.engine is None:
            return {"fault": "is neither vLLM nor llama.cpp, so it cannot be asked to score a text"}
        try:
            scores = await target.engine.score(target.client, context, text)
        except RefusedError as error:
            if error.status >= 500 or error.turned_away:
                raise
            return {"fault": f"refuses to score a text ({error.what})"}
        if not scores or not all(map(math.isfinite, scores)):
            return {"fault": "gives no finite log-probability for some of the text", "broken": True}
        if max(scores) > _MOST_LOGPROB:
            return {"fault": "gives logits in place of log-probabilities"}
        return {"nats": -sum(scores), "tokens": len(scores)}

    return run


def _describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    tokens = sum(sample["tokens"] for sample in baseline)
    before, after = (sum(sample["nats"] for sample in side) / tokens for side in (baseline, candidate))
    return (
        f"{before:.3f} → {after:.3f} nats per token, {found.estimate:+.3f} [{found.low:+.3f}, {found.high:+.3f}]; "
        f"margin {margin:+g}, {tokens:,} tokens"
    )


LIKELIHOOD = GatedProbe(
    "likelihood",
    _trial,
    LIKELIHOOD_DROP,
    setting="likelihood_drop",
    # Both totals are over the baseline's token count, so that two tokenizers can be compared.
    losses=lambda baseline, candidate: [(candidate["nats"] - baseline["nats"]) / baseline["tokens"]],
    describe=_describe,
)
