"""Have an idle engine read a few of its canary's passages again, and compare with what the canary stored."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean

from lanewright.checks.differences import Reading, difference
from lanewright.checks.fidelity import FidelityCheck
from lanewright.checks.readings import read_passages
from lanewright.client import GarbledError, RefusedError
from lanewright.compare.run import load_run
from lanewright.servers.server import CANDIDATE, Server
from lanewright.store.runs import Store
from lanewright.workloads.passages import chat_passages, plain_passages
from lanewright.workloads.workload import TrialRequest, Workload

PASSAGES = 3  # in one round; each takes about 16 one-token requests
# Production may run on another device than its twin did, so only what is far beyond rounding counts: ten times the
# default budget for a trade, and ten times what the change itself did.
_LEAST_KL, _TIMES_THE_CHANGE = 0.5, 10


@dataclass(frozen=True)
class Probes:
    """Passages, each with the reading that the canary's candidate gave."""

    passages: list[tuple[TrialRequest, Reading]]
    most_kl: float

    @classmethod
    def of_run(cls, store: Store, run_id: str) -> Probes:
        passages: list[tuple[TrialRequest, Reading]] = []
        for row in store.samples(run_id):
            if (row["probe"], row["side"]) == (FidelityCheck.name, CANDIDATE):
                requests = [*plain_passages(row["trial"]), *chat_passages(row["trial"])]
                if row["reading"].get("workload") == Workload(requests=requests).digest():  # or another release's
                    passages += zip(requests, row["reading"]["readings"], strict=True)
        kl = load_run(store.find(run_id)).quality.kl
        most_kl = max(_LEAST_KL, _TIMES_THE_CHANGE * (kl.estimate or 0) if kl else 0)
        return cls([(request, reading) for request, reading in passages if reading and any(reading["tops"])], most_kl)

    async def fault(self, server: Server, number: int) -> str | None:
        """Send the round of this number. Return what is wrong, if every one of its passages is far off."""
        found = []
        for at in range(number * PASSAGES, (number + 1) * PASSAGES):
            request, stored = self.passages[at % len(self.passages)]
            try:
                sample = await read_passages(server, Workload(requests=[request]))
            except (RefusedError, GarbledError):
                return "the engine fails the probes that its canary answered"
            if "fault" in sample:
                return f"asked its canary's probes, the engine {sample['fault']}" if sample.get("broken") else None
            kl = difference(stored, sample["readings"][0]).kl
            if not kl or kl[0] <= self.most_kl:
                return None
            found.append(kl[0])
        return f"its answers to its canary's probes are far off: KL {fmean(found):.2f}, over {self.most_kl:.2f}"
