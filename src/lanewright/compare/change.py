"""What differs between the baseline and the candidate."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from lanewright.config.diff import Change, diff
from lanewright.engines.base import Engine
from lanewright.engines.flags import by_flag, flag_value
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Container, Lane
from lanewright.redact import masked_env
from lanewright.servers.launch import launcher
from lanewright.servers.launch.arguments import effective_knobs
from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile
from lanewright.servers.side import Side, describe_side


def refuse_idle_changes(baseline: Lane, candidate: Lane) -> None:
    """Raise for a change that would never reach the engine, and so would pass as the lane against itself."""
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


def changed_knobs(baseline: Profile | None, candidate: Launch | None) -> list[str]:
    """Return the knobs whose proofs decide. Against a URL, those are all that the candidate's lane sets."""
    if baseline is None or candidate is None:
        return []
    if baseline.knobs is None:
        return list(candidate.lane.knobs)
    if baseline.engine != candidate.engine.name:
        return list(candidate.knobs)
    return [change.setting for change in diff(baseline.knobs, candidate.knobs)]


def changes(baseline: Side, candidate: Side) -> list[Change]:
    """Compare two lanes by their settings. Where a side is a URL, compare only what both sides show."""
    if not (baseline.settings and candidate.settings):
        both = [name for name in baseline.shown if name in candidate.shown]
        return diff(*({name: side.shown[name] for name in both} for side in (baseline, candidate)))
    before, after = _settings(baseline, baseline.settings), _settings(candidate, candidate.settings)
    flags = _flag_changes(baseline.settings, candidate.settings)
    digests = baseline.model.digest, candidate.model.digest
    if before["model"] == after["model"] and all(digests) and len(set(digests)) > 1:  # one name, two files
        paths = baseline.model.path, candidate.model.path
        before["model"], after["model"] = paths if len(set(paths)) > 1 else digests
    # Args that differ only in their order or spelling are still a change, which no one flag stands for.
    found = diff(before, after)
    return [each for change in found for each in (flags if flags and change.setting == "args" else [change])]


def _flag_changes(*lanes: Mapping[str, Any]) -> list[Change]:
    """List the flags in args that differ, each as the candidate spells it. A switch that is given is True."""
    sides = [by_flag(lane["args"], ENGINES.get(lane["engine"], OPENAI).usual) for lane in lanes]
    spelt = {usual: given[-1].flag for side in sides for usual, given in side.items()}
    return diff(*({spelt[usual]: flag_value(given) for usual, given in side.items()} for side in sides))


def trades(changed: Sequence[Change], baseline: Profile, candidate: Profile) -> list[str]:
    """Return the changed settings that are known to trade quality for something else."""
    engines = [ENGINES[side.engine] for side in (baseline, candidate) if side.engine in ENGINES]
    names = [change.setting for change in changed]
    found = [name for name in names if any(_is_trade(name, engine, baseline, candidate) for engine in engines)]
    by_adapter = any(engine.knobs[name].changes_model for engine in engines for name in found if name in engine.knobs)
    if not baseline.has_same_weights(candidate) and ("model" in names or not by_adapter):
        found.insert(0, "model")
    return found


def _is_trade(setting: str, engine: Engine, baseline: Profile, candidate: Profile) -> bool:
    knob = engine.knobs.get(setting)
    rows = [engine.flag_row(flag) for flag in (knob.spellings.values() if knob else [setting])]
    if not (knob.trades if knob else setting in engine.trading_settings or any(row and row.trades for row in rows)):
        return False
    # Spelling out what the baseline already had trades nothing, and must not loosen the rule for another change.
    shown = [row.shows for row in rows if row and row.trades]
    before, after = baseline.all_settings, candidate.all_settings
    return not (shown and all(name in before and name in after and before[name] == after[name] for name in shown))


def lane_changes(baseline: Launch, candidate: Launch) -> list[Change]:
    """Compare two launches by their real values, so that a change of a secret is listed, though masked."""
    sides = [
        Side(**describe_side(launch) | {"settings": launch.lane.model_dump(mode="json"), "knobs": launch.knobs})
        for launch in (baseline, candidate)
    ]
    return [
        Change(setting=name, baseline=_masked(name, before, baseline), candidate=_masked(name, after, candidate))
        for name, before, after in ((each.setting, each.baseline, each.candidate) for each in changes(*sides))
    ]


def _masked(setting: str, value: Any, launch: Launch) -> Any:
    name = setting.removeprefix("env.")
    return masked_env({name: value})[name] if name != setting and value is not None else launch.redactor.data(value)


def _settings(side: Side, lane: Mapping[str, Any]) -> dict[str, Any]:
    commands, container = lane["build"].get("launcher"), lane["build"].get("container")
    described = Container(**container).model_dump(mode="json", exclude_defaults=True) if container else {}
    return {
        "engine": lane["engine"],
        "model": lane["model"],
        **side.knobs,
        "args": shlex.join(lane["args"]) or None,
        **{f"env.{name}": value for name, value in lane["env"].items()},
        "build": commands["start"] if commands else described.pop("image", side.build.label),
        **{f"build.container.{key}": value for key, value in described.items()},
    }
