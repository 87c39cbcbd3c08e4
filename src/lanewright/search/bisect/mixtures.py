"""Lanes that lie between two others: the good one, with some of the bad one's changes."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

from lanewright.compare.change import lane_changes
from lanewright.config.diff import Change, value_text
from lanewright.engines.flags import options, without
from lanewright.engines.registry import ENGINES
from lanewright.lane import BuildChoice, Lane
from lanewright.servers.launch.launch import Launch

BUILD = "build"
_CONTAINER = "build.container."


def differences(good: Launch, bad: Launch) -> list[Change]:
    """List a canary's changes, less those that only follow from another."""
    lanes = good.lane, bad.lane

    def stands_alone(setting: str) -> bool:
        if setting.startswith(_CONTAINER):
            return all(lane.build.container for lane in lanes)
        return setting not in good.engine.knobs or good.lane.knobs.get(setting) != bad.lane.knobs.get(setting)

    return [change for change in lane_changes(good, bad) if stands_alone(change.setting)]


def as_text(change: Change, bad: Lane) -> str:
    """Write a change as --set, --flag or --without takes it."""
    name, value = change.setting, bad.model if change.setting == "model" else change.candidate
    if name == BUILD:
        return build_text(bad)
    if name.startswith("-") and (value is None or value is True):
        return name if value else f"--without={name}"
    return f"{name}={'' if value is None else value_text(value)}"


def build_text(lane: Lane) -> str:
    build, conda_version = lane.build, ENGINES[lane.engine].conda_version
    if build.container:
        return f"image={build.container.image}"
    if build.launcher:
        return f"build.launcher.start={build.launcher.start}"
    if build.executable or not conda_version:
        return f"build.executable={build.executable or ''}"
    return f"build.version={conda_version(lane)}"


def mixed(good: Lane, bad: Lane, settings: Collection[str]) -> Lane:
    """Return the good lane with the bad one's value of each of these settings."""
    engine = ENGINES[good.engine]
    knobs = _merged(good.knobs, bad.knobs, settings, "")
    for name in list(knobs):  # a part of something that is off would only get the mixture refused
        if (parent := engine.knobs[name].part_of) and knobs.get(parent, "none") == "none":
            del knobs[name]
    flags = {engine.usual(setting) for setting in settings}
    kept = without(good.args, lambda option: engine.usual(option.flag) in flags)
    added = [word for option in options(bad.args) if engine.usual(option.flag) in flags for word in option.words]
    fields = {
        "model": (bad if "model" in settings else good).model,
        "knobs": knobs,
        "args": bad.args if "args" in settings else (*kept, *added),
        "env": _merged(good.env, bad.env, settings, "env."),
        "build": _mixed_build(good.build, bad.build, settings),
    }
    # A launcher's command runs in its own lane's folder.
    return (bad if BUILD in settings and bad.build.launcher else good).changed(fields, {})


def _merged(good: Mapping[str, Any], bad: Mapping[str, Any], settings: Collection[str], prefix: str) -> dict[str, Any]:
    sources = {name: bad if prefix + name in settings else good for name in {**good, **bad}}
    return {name: source[name] for name, source in sources.items() if name in source}


def _mixed_build(good: BuildChoice, bad: BuildChoice, settings: Collection[str]) -> BuildChoice:
    build = bad if BUILD in settings else good
    if not (good.container and bad.container and build.container):
        return build
    fields = _merged(dict(good.container), dict(bad.container), settings, _CONTAINER) | {"image": build.container.image}
    return build.model_copy(update={"container": build.container.model_copy(update=fields)})


def with_absolute_paths(lane: Lane) -> Lane:
    """Return a lane whose settings mean the same in another folder. Paths on another host are left as they are."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        if isinstance(value, dict):
            return {key: absolute(item) for key, item in value.items()}
        name, colon, rest = value.partition(":")  # before a quantisation, or a mount's target
        path = os.path.normpath(lane.folder / name)
        return path + colon + rest if name and os.path.exists(path) else value  # noqa: PTH110 - it may be too long

    def in_args(word: str) -> str:
        flag, equals, name = word.rpartition("=")
        return f"{flag}{equals}{absolute(name)}" if os.path.isfile(lane.folder / name) else word  # noqa: PTH113

    if lane.twin.host:
        return lane
    engine, build = ENGINES[lane.engine], lane.build
    if build.executable and "/" in build.executable:  # a bare name is looked for on the PATH
        build = build.model_copy(update={"executable": absolute(build.executable)})
    if container := build.container:
        mounts = tuple(absolute(mount) if mount.startswith(".") else mount for mount in container.mounts)
        build = build.model_copy(update={"container": container.model_copy(update={"mounts": mounts})})
    knobs = {name: absolute(value) if engine.knobs[name].refers_to else value for name, value in lane.knobs.items()}
    fields = {"model": absolute(lane.model), "knobs": knobs, "args": tuple(map(in_args, lane.args)), "build": build}
    return lane.changed(fields, {})
