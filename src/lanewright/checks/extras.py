"""What a user can ask to have measured beyond the usual."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from lanewright.checks.load.sweep import LoadPlan
from lanewright.checks.probes.recall import RecallPlan
from lanewright.workloads.replay import Workload


@dataclass(frozen=True)
class Extras:
    recall: RecallPlan = field(default_factory=RecallPlan)
    workload: Workload | None = None
    load: LoadPlan | None = None

    def describe(self) -> dict[str, Any]:
        """Files by their names and digests, never their text."""
        return {
            "material": list(self.recall.life.files) if self.recall.life else [],
            "max_input_tokens": self.recall.max_input_tokens,
            "recall_style": self.recall.style,
            "workload": self.workload.describe() if self.workload else None,
            "load": asdict(self.load) if self.load else None,
        }
