"""Which lane of a group has the device next. No I/O.

A lane that wakes serves all who waited for it, and keeps the device for its `min_awake`, so lanes do not thrash. The
device then goes to the lane with the oldest request, so none starves.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lanewright.production.gateway.state import State


@dataclass(frozen=True)
class Claim:
    state: State
    waiting_since: float | None = None  # of its oldest request
    not_before: float = 0  # when an awake lane may be made to sleep, or one that died may be tried again
    idle_at: float = math.inf


def next_move(claims: Sequence[Claim], now: float) -> tuple[Literal["sleep", "wake"], int] | None:
    """What to do, and to which of them."""
    able = [(at, claim) for at, claim in enumerate(claims) if claim.state in (State.ASLEEP, State.RESTARTING)]
    able = [(at, claim) for at, claim in able if claim.not_before <= now]
    asked = sorted((claim.waiting_since, at) for at, claim in able if claim.waiting_since is not None)
    for at, claim in enumerate(claims):
        if claim.state == State.READY:
            return ("sleep", at) if (asked and claim.not_before <= now) or claim.idle_at <= now else None
    chosen = [at for _, at in asked] + [at for at, claim in able if claim.state == State.RESTARTING]
    return ("wake", chosen[0]) if chosen else None
