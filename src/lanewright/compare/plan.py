"""What one canary is to do, beyond its two lanes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lanewright.checks.extras import Extras
from lanewright.checks.probes.base import Sample
from lanewright.stats.rules import LOOKS, RISK


@dataclass(frozen=True)
class Shared:
    """What an earlier run of the same baseline measured, and need not be measured again."""

    shape: Mapping[str, Any]
    samples: Mapping[tuple[str, int], Sample]  # by probe and trial


@dataclass(frozen=True)
class Plan:
    quick: bool = False
    extras: Extras = field(default_factory=Extras)
    time_limit: float | None = None  # seconds, from the first boot
    risk: float = RISK
    looks: int = LOOKS
    series: Mapping[str, Any] | None = None
    series_key: str | None = None  # the same for every series of just these cells, builds and models
    shared: Shared | None = None

    def describe(self) -> dict[str, Any]:
        return {"quick": self.quick, "time_limit_seconds": self.time_limit, **self.extras.describe()}
