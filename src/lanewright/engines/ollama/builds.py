"""Which Ollama runs a lane."""

from __future__ import annotations

import shutil
from dataclasses import replace
from functools import partial

from lanewright.engines import conda
from lanewright.engines.base import Build
from lanewright.engines.executable import existing_path, expected_path
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import digest_of
from lanewright.progress import Progress

PINNED = "0.24.0"

_variant = partial(conda.Variant, "ollama", "ollama")
CUDA = _variant("CUDA", "cuda")
CPU = _variant("CPU", "cpu")  # on a Mac it also has Metal


def _variants(lane: Lane) -> list[conda.Variant]:
    return [CUDA, CPU] if lane.twin.device != "cpu" and shutil.which("nvidia-smi") else [CPU]


def version_of(lane: Lane) -> str:
    return (lane.build.version or PINNED).removeprefix("v")


def expected_build(lane: Lane) -> Build:
    if lane.build.launcher:
        return Build((), "ollama through a launcher")
    if lane.build.executable:
        path = expected_path(lane, lane.build.executable)
        return Build((path,), f"ollama at {path}")
    version, variant = version_of(lane), _variants(lane)[0]
    return Build((str(conda.server_path(version, variant)),), f"ollama {version} for {variant.name} from conda-forge")


def prepare_build(lane: Lane, progress: Progress) -> Build:
    if lane.build.executable:
        path = existing_path(lane, lane.build.executable, "point build.executable at ollama")
        return replace(expected_build(lane), digest=digest_of([path], progress))
    try:
        return conda.install(version_of(lane), _variants(lane), progress)
    except LanewrightError as error:
        raise error.at(lane.where("build", "version")) from None
