"""The builds that lie between two lanes': those that the user lists, or else those that conda-forge has."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from lanewright.engines.executable import existing_path, names_its_own_build
from lanewright.engines.installer import versions_of
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import BuildChoice, Lane
from lanewright.progress import Progress
from lanewright.search.bisect.mixtures import build_text

_VERSION = re.compile(r"[bv]?[0-9]{1,9}(\.[0-9]{1,9}){0,3}")
_IMAGE = re.compile(r"\w\S*")


def with_build(lane: Lane, name: str) -> Lane:
    """Return the lane with another image if it has a container, and otherwise with another version or executable."""
    if lane.build.container:
        build = BuildChoice(container=lane.build.container.model_copy(update={"image": name}))
    elif _is_version(name, lane):
        build = BuildChoice(version=name)
    else:
        is_here = "/" in name and not lane.twin.host
        build = BuildChoice(executable=os.path.abspath(os.path.expanduser(name)) if is_here else name)  # noqa: PTH100, PTH111
    return lane.changed({"build": build}, {("build",): "--build", ("build", "executable"): "--build"})


def _is_version(name: str, lane: Lane) -> bool:
    return bool(_VERSION.fullmatch(name) and ENGINES[lane.engine].conda_version and not lane.twin.host)


def listed_builds(good: Lane, bad: Lane, names: Sequence[str]) -> list[str]:
    """Return the user's builds, less repeats and the two ends. Raise for one that cannot be meant."""
    if names and (bad.build.launcher or build_text(good) == build_text(bad)):
        what = "a launcher chooses its own build" if bad.build.launcher else "both lanes have the same build"
        remedy = "give the two lanes the first and the last version, executable or image"
        raise LanewrightError(what, where="--build", remedy=remedy)
    distinct = {build_text(good): "", build_text(bad): ""}
    for name in map(str.strip, names):
        if not name or (bad.build.container and not _IMAGE.fullmatch(name)):
            raise LanewrightError(f"{name!r} names no build", where="--build", remedy="give one to each --build")
        lane = with_build(bad, name)
        if lane.build.executable and not lane.twin.host:
            existing_path(lane, lane.build.executable, "give a version, or the path of the engine's program")
        distinct.setdefault(build_text(lane), name)
    return list(filter(None, distinct.values()))


def installable_builds(good: Lane, bad: Lane, progress: Progress) -> list[str]:
    """Return conda-forge's versions between those of two lanes that come from there, starting next to the good one."""
    version_of = ENGINES[good.engine].conda_version
    if not version_of or names_its_own_build(good) or names_its_own_build(bad) or version_of(good) == version_of(bad):
        return []
    progress.step(f"asking conda-forge for its builds of {good.engine}")
    try:
        versions = versions_of(good.engine)
    except LanewrightError as error:
        progress.warn(f"no builds between the two will be tried: {error.what}; --build names them")
        return []
    start, end = _age(version_of(good)), _age(version_of(bad))
    between = (version for version in versions if min(start, end) < _age(version) < max(start, end))
    return sorted(between, key=_age, reverse=end < start)


def _age(version: str) -> tuple[bool, list[int]]:
    """llama.cpp's releases, such as 1.0.0, came after its numbered builds."""
    return "." in version, [int(number) for number in re.findall(r"[0-9]+", version)]
