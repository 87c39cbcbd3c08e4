"""Which SGLang runs a lane. Lanewright never installs it."""

from __future__ import annotations

from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.executable import expected_path
from lanewright.lane import Lane


def expected_build(lane: Lane) -> Build:
    if lane.build.launcher:
        return Build((), "SGLang through a launcher")
    path = Path(expected_path(lane, lane.build.executable or "sglang"))
    words = ("-m", "sglang.launch_server") if path.name.startswith("python") else ("serve",)
    return Build((str(path), *words), f"SGLang at {path}")
