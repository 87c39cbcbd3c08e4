"""What differs between the baseline and the candidate."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Any

from lanewright.redact import masked_env
from lanewright.serving.launch import Launch


@dataclass(frozen=True)
class Change:
    setting: str
    baseline: Any  # None where it is not set
    candidate: Any


def changed_knobs(baseline: Launch, candidate: Launch) -> list[str]:
    if baseline.engine is not candidate.engine:
        return list(candidate.knobs)
    return [
        name for name in {**baseline.knobs, **candidate.knobs} if baseline.knobs.get(name) != candidate.knobs.get(name)
    ]


def changes(baseline: Launch, candidate: Launch) -> list[Change]:
    before, after = _settings(baseline), _settings(candidate)
    differing = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [Change(name, _shown(name, before.get(name)), _shown(name, after.get(name))) for name in differing]


def _shown(setting: str, value: Any) -> Any:
    name = setting.removeprefix("env.")
    return masked_env({name: value})[name] if name != setting and value is not None else value


def _settings(launch: Launch) -> dict[str, Any]:
    lane = launch.lane
    return {
        "engine": lane.engine,
        "model": lane.model,
        **launch.knobs,
        "args": shlex.join(lane.args) or None,
        **{f"env.{name}": value for name, value in lane.env.items()},
        "build": lane.build.launcher.start if lane.build.launcher else launch.build.label,
    }
