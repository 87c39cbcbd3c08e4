"""Serving checks: a question with a known answer, asked in several wordings, since a weak model can err by chance."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import REPAIR_BASELINE, Result
from lanewright.client import RefusedError
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.server import BASELINE, Server
from lanewright.workloads.workload import Sample, Workload

# silent: a wrong answer passed off as right, which no lesser fault excuses. unable: the question may be too hard.
# thinking: the model was cut off before it answered, so this wording shows nothing.
FaultKind = Literal["wrong", "silent", "refused", "unable", "thinking", "died"]

MORE_ROOM = "raise max_context if it is under 2,200, or turn the model's thinking off in the lane's chat template"


class CheckFailedError(Exception):
    """A server got one wording of a question wrong."""

    def __init__(self, what: str, kind: FaultKind = "wrong") -> None:
        super().__init__(what)
        self.what, self.kind = what, kind

    def as_sample(self, share: float) -> Sample:
        """`share` is that of the wordings which failed, or 1 where another wording could not help."""
        return {"fault": self.what, "kind": self.kind, "share": share}


def death_sample(error: EngineFailedError) -> Sample | None:
    return CheckFailedError(error.summary, "died").as_sample(1) if error.outcome == "died" else None


@dataclass(eq=False)
class ServingCheck(Check):
    """Something that clients rely on, besides the model's own skill."""

    name: str
    if_passed: str
    ask: Callable[[Server, int], Awaitable[None]]  # with the numbered wording; raises CheckFailedError
    wordings: int = 3
    optional: bool = False  # not every server offers it
    essential: bool = False  # an engine that gets every wording wrong is broken, whatever the baseline does
    stress: bool = False
    sends: str = Check.sends
    lazy_baseline = True

    async def measure(self, server: Server, workload: Workload) -> Sample:
        sample = await self.try_wordings(server, self.ask)
        server.new_log_lines()  # some questions provoke errors, which must not be blamed for a later death
        return sample

    async def try_wordings(self, server: Server, ask: Callable[[Server, int], Awaitable[None]]) -> Sample:
        """Ask a baseline every wording, and a candidate only until it gets a first one right.

        A wording on which the model never stops thinking is left out.
        """
        failures: list[CheckFailedError] = []
        unfinished: list[CheckFailedError] = []
        for wording in range(self.wordings):
            try:
                await ask(server, wording)
            except RefusedError as error:
                await server.check_alive_after(error)
                return CheckFailedError(f"the request is refused: {error.what}", "refused").as_sample(1)
            except CheckFailedError as failure:
                if failure.kind == "unable":
                    return failure.as_sample(1)
                (unfinished if failure.kind == "thinking" else failures).append(failure)
                if failure.kind == "thinking":
                    continue
            if not failures and server.role != BASELINE:
                break
        answered = self.wordings - len(unfinished)
        if not answered:
            return unfinished[0].as_sample(1)
        return failures[0].as_sample(len(failures) / answered) if failures else {}

    def is_faulty(self, sample: Sample) -> bool:
        return bool(sample.get("share", 0) > 1 / 2)

    def sample_of_crash(self, error: EngineFailedError) -> Sample | None:
        return death_sample(error)

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        baseline, candidate = pairs[-1]
        if not self.is_faulty(candidate):
            return Result(self.name, "pass", self.if_passed)
        fault, kind, always = candidate["fault"], candidate["kind"], candidate["share"] == 1
        if kind == "thinking":
            return Result(self.name, "inconclusive", fault, remedy=MORE_ROOM)
        if baseline.get("kind") == "thinking":
            summary = f"{fault}, and the baseline never stops thinking"
            return Result(self.name, "inconclusive", summary, remedy=MORE_ROOM)
        if self.essential and self.is_faulty(baseline) and always and kind == "wrong":
            summary = f"{fault}, and the baseline fails this too"
            return Result(self.name, "inconclusive", summary, remedy=REPAIR_BASELINE)
        as_often = self.is_faulty(baseline) or not always
        if "fault" in baseline and as_often and (kind != "silent" or baseline["kind"] == "silent"):
            return Result(self.name, "skipped", f"in the baseline too, {baseline['fault']}")
        return Result(self.name, "inconclusive" if kind == "unable" else "fail", fault)

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        sample = samples[-1]
        if sample.get("kind") == "unable":
            return [Result(self.name, "skipped", sample["fault"])]
        if sample.get("kind") == "refused" and self.optional:
            return [Result(self.name, "skipped", f"the server does not offer this: {sample['fault']}")]
        return super().judge_alone(samples, setup)

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        baseline, candidate = pairs[-1]
        if baseline.get("kind") == "died":
            yield f"the baseline fails {self.name}: {baseline['fault']}"
        elif "fault" in baseline and self.is_faulty(candidate) and not (self.optional and self.is_faulty(baseline)):
            yield f"the baseline fails {self.name} too: {baseline['fault']}"
