"""Gather what an engine's `footprint` needs to estimate a lane's memory. Only headers are read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import Sizing
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.outline import Outline, outline
from lanewright.models.resolve import locate
from lanewright.progress import Progress
from lanewright.servers.launch.arguments import effective_knobs
from lanewright.servers.launch.files import on_host


def outline_of(lane: Lane, name: str, progress: Progress) -> Outline:
    """Return the size and geometry of one of a lane's models."""
    progress.step(f"reading the header of {name}")
    try:
        return outline(locate(on_host(lane, name) or name, ENGINES[lane.engine].model_format, lane.folder), lane.env)
    except LanewrightError as error:
        raise error.at(lane.where("model")) from None


def sizing_of(
    lane: Lane, model: Outline, gpus: Sequence[int], progress: Progress, *, on_gpu: bool, pool: int | None = None
) -> tuple[Sizing, list[str]]:
    """Return it with the draft model, projector and adapters, and the knobs whose files could not be sized."""
    engine, unsized = ENGINES[lane.engine], []
    knobs, env = effective_knobs(lane, engine), {**os.environ, **lane.env}
    flags = () if on_gpu or lane.twin.host else _cpu_flags()
    sizing = Sizing(model.geometry, model.weights, knobs, lane.args, env, gpus, pool, flags, lane.build.version)
    for name, value in knobs.items():
        kind = engine.knobs[name].refers_to
        try:
            if kind == "model":
                sizing = replace(sizing, draft=outline_of(lane, value, progress))
            elif kind == "file" and name != "chat_template_file":
                sizing = replace(sizing, other_files=sizing.other_files + _file_bytes(lane, value))
        except (LanewrightError, OSError):
            unsized.append(name)
    return sizing, unsized


def _cpu_flags() -> Sequence[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.split()[2:] for line in lines if line.startswith("flags")), ())
    return ()


def _file_bytes(lane: Lane, value: Any) -> int:
    names = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    paths = [lane.folder / os.path.expanduser(on_host(lane, name) or name) for name in names]  # noqa: PTH111
    return sum(file.stat().st_size for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
