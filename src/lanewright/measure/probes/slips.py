"""Probes that pass or slip, and when a slip is held against an engine. A weak model can slip by chance."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from lanewright.client import RefusedError
from lanewright.measure.check import Check
from lanewright.measure.target import Target

# silent: a wrong answer passed off as right, which no lesser fault excuses. unable: the probe itself may be too hard.
Kind = Literal["wrong", "silent", "refused", "unable", "died"]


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


async def measure(probe: ServingProbe, target: Target, *, baseline: bool = False) -> Result:
    """A candidate that gets the first wording right is asked no more, nor is a baseline that gets most wrong."""
    slips: list[SlipError] = []
    for number in range(probe.wordings):
        slip = await _slip(probe, target, number)
        if slip and slip.kind in ("refused", "unable"):
            return Result(slip, 1)
        slips += [slip] if slip else []
        if len(slips) > probe.wordings / 2 if baseline else not slips:
            break
    return Result(slips[0], len(slips) / probe.wordings) if slips else Result()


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
