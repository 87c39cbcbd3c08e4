"""The record of a `tune`, which its run holds. The search itself is in search/tune/."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from lanewright.checks.result import Gain
from lanewright.engines.tuning import GoalName

# measured: timed in full. dropped: clearly slow after a request or two. ruled_out: never booted.
# refused: it failed a check, crashed, or was not confirmed. unfinished: the time limit came first.
Outcome = Literal["measured", "dropped", "ruled_out", "refused", "unfinished", "confirmed"]


class Speeds(BaseModel, frozen=True):
    """What one boot's requests took, in seconds."""

    seconds: float  # for what the goal times: a turn, a burst, or one of the user's requests
    ttft: float | None = None
    tpot: float | None = None
    prefill: float | None = None  # for one token


class TuneTrial(BaseModel):
    """One configuration, and what came of trying it."""

    set: list[str]  # its changes to the lane, as --set takes them
    outcome: Outcome
    stage: Literal["search", "confirmation"] = "search"
    run: str | None = None
    at: float = 0  # when it ended, in seconds since 1970
    boots: int = 0
    speeds: Speeds | None = None
    speedup: float | None = None  # over the lane, allowing for drift; only a confirmation's is free of luck
    context_tokens: int | None = None
    memory_bytes: int | None = None  # the weights and the KV cache
    kl: float | None = None
    reason: str | None = None
    blamed: list[str] = []  # the changes that are known to be at fault
    out_of_memory: bool = False
    undecided: bool = False  # a confirmation that neither passed nor failed
    gain: Gain | None = None  # a confirmation's


class Rejected(BaseModel):
    """A configuration that beat the result, and was refused."""

    set: list[str]
    reason: str
    speedup: float | None
    context_tokens: int | None
    run: str | None


class Tuning(BaseModel):
    """A search for better settings: as far as it has got, or as it ended."""

    goal: GoalName
    summary: str = ""
    run: str | None = None  # the canary that confirmed the result
    set: list[str] = []  # the changes that it confirmed
    gain: Gain | None = None
    best: list[str] = []  # so far, and not confirmed
    best_speedup: float | None = None
    trials: list[TuneTrial] = []
    rejected: list[Rejected] = []
    boots: dict[str, int] = {}  # by stage
    complete: bool = False  # otherwise the same command carries on
    time_limit_seconds: float | None = None
    depth_tokens: int | None = None  # which sizes the trials' prompts, so that those after a break have the same
