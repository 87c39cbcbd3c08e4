"""Probes that pass or slip, and when a slip is held against an engine. A weak model can slip by chance."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from lanewright.checks.check import Check
from lanewright.checks.quality import REPAIR_BASELINE
from lanewright.client import RefusedError
from lanewright.servers.server import Target

# silent: a wrong answer passed off as right, which no lesser fault excuses. unable: the probe itself may be too hard.
# thinking: the model was cut off before it answered, so this wording shows nothing.
Kind = Literal["wrong", "silent", "refused", "unable", "thinking", "died"]

MORE_ROOM = "raise max_context if it is under 2,200, or turn the model's thinking off in the lane's chat template"


class SlipError(Exception):
    def __init__(self, what: str, kind: Kind = "wrong") -> None:
        super().__init__(what)
        self.what, self.kind = what, kind


@dataclass(frozen=True)
class ServingProbe:
    name: str
    sound: str
    attempt: Callable[[Target, int], Awaitable[None]]  # with the numbered wording; raises SlipError
    wordings: int = 3
    optional: bool = False  # not every server offers it
    essential: bool = False  # an engine that gets every wording wrong is broken, whatever the baseline does


@dataclass(frozen=True)
class Result:
    slip: SlipError | None = None  # the first
    share: float = 0  # of the wordings; 1 where another wording could not help

    @property
    def faulty(self) -> bool:
        return self.share > 1 / 2

    @property
    def died(self) -> bool:
        return self.slip is not None and self.slip.kind == "died"

    @property
    def still_thinking(self) -> bool:
        return self.slip is not None and self.slip.kind == "thinking"


async def measure(probe: ServingProbe, target: Target, *, baseline: bool = False) -> Result:
    """A candidate that gets the first wording right is asked no more, nor is a baseline that gets most wrong.

    A wording on which the model never stops thinking is left out.
    """
    slips: list[SlipError] = []
    unfinished: list[SlipError] = []
    for number in range(probe.wordings):
        slip = await _slip(probe, target, number)
        if slip and slip.kind in ("refused", "unable"):
            return Result(slip, 1)
        if slip and slip.kind == "thinking":
            unfinished.append(slip)
            continue
        slips += [slip] if slip else []
        if len(slips) > probe.wordings / 2 if baseline else not slips:
            break
    answered = probe.wordings - len(unfinished)
    if not answered:
        return Result(unfinished[0], 1)
    return Result(slips[0], len(slips) / answered) if slips else Result()


async def _slip(probe: ServingProbe, target: Target, number: int) -> SlipError | None:
    try:
        await probe.attempt(target, number)
    except SlipError as slip:
        return slip
    except RefusedError as error:
        await target.check_alive_after(error)
        return SlipError(f"the request is refused: {error.what}", "refused")
    return None


def judge(probe: ServingProbe, baseline: Result, candidate: Result) -> Check:
    if not (candidate.slip and candidate.faulty):
        return Check(probe.name, "pass", probe.sound)
    if candidate.still_thinking:
        return Check(probe.name, "inconclusive", candidate.slip.what, remedy=MORE_ROOM)
    if baseline.still_thinking:
        summary = f"{candidate.slip.what}, and the baseline never stops thinking"
        return Check(probe.name, "inconclusive", summary, remedy=MORE_ROOM)
    if probe.essential and baseline.faulty and candidate.share == 1 and candidate.slip.kind == "wrong":
        summary = f"{candidate.slip.what}, and the baseline fails this too"
        return Check(probe.name, "inconclusive", summary, remedy=REPAIR_BASELINE)
    as_often = baseline.faulty or candidate.share < 1
    if baseline.slip and as_often and (candidate.slip.kind != "silent" or baseline.slip.kind == "silent"):
        return Check(probe.name, "skipped", f"in the baseline too, {baseline.slip.what}")
    return Check(probe.name, "inconclusive" if candidate.slip.kind == "unable" else "fail", candidate.slip.what)


def judge_alone(probe: ServingProbe, result: Result) -> Check:
    if result.slip and result.slip.kind == "unable":
        return Check(probe.name, "skipped", result.slip.what)
    if result.slip and result.slip.kind == "refused" and probe.optional:
        return Check(probe.name, "skipped", f"the server does not offer this: {result.slip.what}")
    return judge(probe, Result(), result)
