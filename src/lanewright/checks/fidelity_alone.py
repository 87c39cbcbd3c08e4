"""What the built-in passages show of one server, for `bench`."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from lanewright.checks.base import Pair, Setup, first_fault
from lanewright.checks.fidelity import FidelityCheck
from lanewright.checks.quality import describe
from lanewright.servers.server import Server
from lanewright.stats.spread import spread
from lanewright.workloads.workload import Sample, Workload


class RepeatabilityCheck(FidelityCheck):
    """Fidelity for one server: how far it is from itself, when it is asked twice."""

    names = ("fidelity",)

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (2 * self.rounds[0],)

    def passages(self, setup: Setup, trial: int) -> Workload:
        return super().passages(setup, trial % self.rounds[0])

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        return f"asked twice, the server has {describe(self.measures(self._with_itself(samples), setup))}"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        passages = self.differences(self._with_itself(samples))
        distances = [each.distance[0] for each in passages if each.distance]
        return {"distance": spread(distances)} if distances else {}

    def _with_itself(self, samples: Sequence[Sample]) -> list[Pair]:
        return list(map(Pair, samples, samples[self.rounds[0] :]))


class LikelihoodCheck(FidelityCheck):
    """For one server: how likely it finds the passages."""

    name, names, rounds = "likelihood", ("likelihood",), (8,)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        if server.engine.score is None:
            return {"fault": "is of an unknown kind, so it cannot be asked to score a text"}
        sample = await super().measure(server, workload)
        return sample if "fault" in sample or _logprobs([sample]) else {"fault": "scores none of the text"}

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        logprobs = _logprobs(samples)
        return f"{-fmean(logprobs):.3f} nats per token over {len(logprobs):,} tokens"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {} if first_fault(samples) else {"nats_per_token": -fmean(_logprobs(samples))}


def _logprobs(samples: Sequence[Sample]) -> list[float]:
    readings = [reading for sample in samples for reading in sample["readings"] if reading]
    return [logprob for reading in readings for logprob in reading.get("logprobs", ()) if logprob is not None]
