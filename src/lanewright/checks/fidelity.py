"""Both sides read the built-in passages: by themselves, and at the end of the deep prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

from lanewright.checks.base import Need, Pair, Setup
from lanewright.checks.deep_prompt import LEAD_IN_WORDS, DeepPrompt, fault_of_crash, why_too_deep
from lanewright.checks.quality import CONTROL_TRIALS, ONLY_REPORTED, QualityCheck, deciding_margin, describe
from lanewright.checks.readings import read_passages
from lanewright.checks.result import Result
from lanewright.client import RefusedError
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.server import Server
from lanewright.workloads.passages import chat_passages, plain_passages
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sample, TrialRequest, Workload

PASSAGES = 6  # in one trial


class PassagesCheck(QualityCheck):
    """A subclass gives each trial's `passages`."""

    reusable = True
    needs: tuple[Need, ...] = ()

    def passages(self, setup: Setup, trial: int) -> Workload:
        raise NotImplementedError

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        return self.passages(setup, trial)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        return await read_passages(server, workload)

    def control(self, pairs: Sequence[Pair], setup: Setup) -> Workload | None:
        """The baseline reads the first passages again, with the same sums in another order."""
        if not self.wants_control(pairs, setup):
            return None
        first = [self.passages(setup, trial) for trial in range(CONTROL_TRIALS)]
        again = [each.model_copy(update={"notes": {"reordered": True}}) for trial in first for each in trial.requests]
        return Workload(text=first[0].text, requests=again)


def _as_both_can_read(passages: list[TrialRequest], setup: Setup) -> list[TrialRequest]:
    """A server of an unknown kind cannot score a given text, so each side writes on from the passage instead."""
    if not (setup.baseline.is_generic or setup.candidate.is_generic or setup.chat_only):
        return passages
    bodies = [{"question": each.body["question"]} if "question" in each.body else each.body for each in passages]
    if setup.chat_only:
        bodies = [{"question": body.get("question") or f"Continue this:{body['prompt']}"} for body in bodies]
    return [TrialRequest(body={key: body[key] for key in body if key != "text"}) for body in bodies]


class FidelityCheck(PassagesCheck):
    """Chats, code, JSON, prose and other languages. It is `fidelity` that judges, or for a trade `likelihood`."""

    name = control_of = "fidelity"
    headline = True
    names: tuple[str, ...] = ("fidelity", "likelihood")
    rounds: tuple[int, ...] = (2, 4, 8, 16, 32)
    sends = f"{PASSAGES} short passages, in up to 100 one-token requests"

    def passages(self, setup: Setup, trial: int) -> Workload:
        return Workload(requests=_as_both_can_read([*plain_passages(trial), *chat_passages(trial)], setup))

    def trials(self, setup: Setup) -> tuple[int, ...]:
        """A trade could pass on the first round, which is too few to say whether it even differs."""
        trials = super().trials(setup)
        return trials[1:] if deciding_margin(setup) == "likelihood_drop" and len(trials) > 1 else trials

    def results(self, pairs: Sequence[Pair], setup: Setup) -> list[Result]:
        judged = self.judge(pairs, setup)
        if deciding_margin(setup) != "likelihood_drop":
            return [judged, Result("likelihood", "skipped", "the model is the same, so fidelity is judged instead")]
        found = self.measures(pairs, setup)
        why = "the change is a trade, so its price is judged instead" if setup.same_model else ONLY_REPORTED
        reported = self.result("skipped", f"{why}: {describe(found)}" if found.kl else why, found.kl, None, found)
        return [reported, replace(judged, name="likelihood")]

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        return {"quality": self.quality(pairs, setup)}


class DeepFidelityCheck(PassagesCheck):
    """The same, at the end of the deep prompt, where a quantised cache or a wrong RoPE setting does most harm."""

    name = control_of = "deep_fidelity"
    rounds, needs, costly, stands_alone = (2, 3, 5, 9, 16), ("completions", "sizes"), True, False
    sends = "four short passages after one long prompt, in up to 70 one-token requests"

    def __init__(self, deep: DeepPrompt) -> None:
        super().__init__()
        self._deep, self._opening = deep, ""

    def skip_reason(self, setup: Setup) -> str | None:
        return why_too_deep(setup)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        self._opening = await self._deep.opening(server, setup)
        return self.passages(setup, trial)

    def passages(self, setup: Setup, trial: int) -> Workload:
        requests = []
        for number, passage in enumerate(_as_both_can_read(plain_passages(-1 - trial), setup)):
            lead_in = document(Random(f"lead-in {trial} {number}"), LEAD_IN_WORDS) if self._opening else []
            body = passage.body | {"prompt": "".join([*lead_in, passage.body["prompt"]])}
            requests.append(TrialRequest(body=body, prefix_letters=len(self._opening)))
        return Workload(text=self._opening, requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        try:
            sample = await super().measure(server, workload)
        except RefusedError as error:
            await server.check_alive_after(error)
            return {"fault": f"answers {error.status} after the deep prompt", "broken": True}
        # A refusal's words may quote the user's text.
        return sample | {"fault": sample["fault"].partition(" (")[0]} if "fault" in sample else sample

    def sample_of_crash(self, error: EngineFailedError) -> Sample:
        return fault_of_crash(error)

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        return {"deep_quality": self.quality(pairs, setup)}
