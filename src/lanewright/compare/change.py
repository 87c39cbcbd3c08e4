"""What differs between the baseline and the candidate."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Any

from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.redact import masked_env
from lanewright.servers.launch import launcher
from lanewright.servers.launch.arguments import effective_knobs
from lanewright.servers.launch.launch import Launch


@dataclass(frozen=True)
class Change:
    setting: str
    baseline: Any  # None where it is not set
    candidate: Any


def refuse_idle_changes(baseline: Lane, candidate: Lane) -> None:
    """A change that never reaches the engine would pass as the lane against itself."""
    engine = ENGINES[candidate.engine]
    for name in candidate.knobs.keys() - effective_knobs(candidate, engine).keys():
        if candidate.knobs[name] != baseline.knobs.get(name):
            parent = engine.knobs[name].part_of
            where = candidate.where("knobs", name)
            raise LanewrightError(
                f"{name} does nothing while {parent} is none", where=where, remedy=f"set {parent} too"
            )
    for name, value in candidate.env.items():
        if value != baseline.env.get(name) and launcher.drops(candidate, name):
            where = candidate.where("env", name)
            raise LanewrightError(f"the launcher does not pass {name} on", where=where, remedy=launcher.PASS_ENV_ON)
    old, new = baseline.build, candidate.build
    runs_as_given = new.executable or new.container or new.launcher
    if runs_as_given and old.version != new.version and old == new.model_copy(update={"version": old.version}):
        if new.container:
            remedy = "name the new image with --set image=…"
        else:
            remedy = f"change build.{'launcher.start' if new.launcher else 'executable'} too"
        what = "build.version only names the version here, so both twins would run the same build"
        raise LanewrightError(what, where=candidate.where("build", "version"), remedy=remedy)


def changed_knobs(baseline: Launch, candidate: Launch) -> list[str]:
    if baseline.engine is not candidate.engine:
        return list(candidate.knobs)
    return [
        name for name in {**baseline.knobs, **candidate.knobs} if baseline.knobs.get(name) != candidate.knobs.get(name)
    ]


def changes(baseline: Launch, candidate: Launch) -> list[Change]:
    before, after = _settings(baseline), _settings(candidate)
    digests = baseline.model.digest, candidate.model.digest
    if before["model"] == after["model"] and all(digests) and len(set(digests)) > 1:  # one name, from two folders
        before["model"], after["model"] = baseline.model.argument, candidate.model.argument
    differing = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    return [Change(name, _shown(name, before.get(name)), _shown(name, after.get(name))) for name in differing]


def _shown(setting: str, value: Any) -> Any:
    name = setting.removeprefix("env.")
    return masked_env({name: value})[name] if name != setting and value is not None else value


def _settings(launch: Launch) -> dict[str, Any]:
    lane, container = launch.lane, launch.lane.build.container
    described = container.model_dump(mode="json", exclude={"image"}, exclude_defaults=True) if container else {}
    return {
        "engine": lane.engine,
        "model": lane.model,
        **launch.knobs,
        "args": shlex.join(lane.args) or None,
        **{f"env.{name}": value for name, value in lane.env.items()},
        "build": _build_name(launch),
        **{f"build.container.{key}": value for key, value in described.items()},
    }


def _build_name(launch: Launch) -> str:
    chosen = launch.lane.build
    if chosen.launcher:
        return chosen.launcher.start
    return chosen.container.image if chosen.container else launch.build.label
