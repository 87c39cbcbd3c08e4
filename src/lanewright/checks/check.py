"""One line of a verdict."""

from __future__ import annotations

from dataclasses import dataclass

from lanewright.stats.rules import Verdict


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    summary: str
    evidence: str | None = None
    remedy: str | None = None
    # Measured checks only. Each is a loss, in the margin's own unit.
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    margin: float | None = None
    samples: int | None = None
