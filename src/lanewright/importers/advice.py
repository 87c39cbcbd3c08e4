"""The comments of an imported lane that say what differs from its source, and what to do next."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewright.config.knobs import Flags
from lanewright.config.variables import expand_set
from lanewright.engines.base import Engine
from lanewright.importers.command import EngineStart
from lanewright.importers.compose_files import compose_program, is_found_by_compose

_ON_A_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def implied(engine: Engine, knobs: dict[str, Any], flags: Flags) -> Iterator[str]:
    for name, value in engine.implied_knobs(knobs).items():
        knob = engine.knobs[name]
        if name not in knobs and not flags.given.keys() & knob.spellings.keys():
            yield f"{name} was left to the engine; a lane sets it to {str(value).lower()}"


def next_steps(start: EngineStart, lane: dict[str, Any], folder: Path, file: Path | None) -> Iterator[str]:
    container, described = start.container, lane["build"].get("container", {})
    if any(_ON_A_DRIVE.match(word) for word in (*start.program, *start.words, *described.get("mounts", ()))):
        yield "Lanewright does not run on Windows: change the paths that start with a drive, and the program"
    if container:
        here = container.host_path(lane["model"] or "", folder)
        yield (
            f"twins run in the image, through {container.program[-1]}; to run them without it, remove build:"
            + f" and set model: {here}" * bool(here)
        )
    uses_gpu = described.keys() & {"gpus", "devices"} or "nvidia" in described.get("options", ())
    if uses_gpu if container else lane["knobs"].keys() & {"gpu_layers", "memory_utilization"}:
        yield "a twin needs a free GPU: name one in twin.device, or say in twin.production how to stop and start this"
    if commands := _stop_and_start(start, file):
        yield "to have a canary stop this while it runs, and start it again, add this line:"
        yield f"twin: {json.dumps({'production': commands})}"


def _stop_and_start(start: EngineStart, file: Path | None) -> dict[str, str] | None:
    there = ""
    if start.kind == "compose" and start.service and file:
        chosen = [] if is_found_by_compose(file) else ["--file", file.name]
        program, name = [*(compose_program() or ["docker", "compose"]), *chosen], start.service
        there = f"cd {shlex.quote(str(file.parent))} && "
    elif start.kind == "systemd" and file and (unit := re.search(r"([^/]+)\.service(\.d/[^/]+)?$", str(file))):
        program, name = ["systemctl", "--user"] if "/user/" in str(file) else ["sudo", "systemctl"], unit[1]
    elif start.kind == "script" and start.container and start.container.name and "--rm" not in start.written:
        program, name = list(start.container.program), expand_set(start.container.name)
    else:
        return None
    return {verb: there + shlex.join([*program, verb, name]) for verb in ("stop", "start")}
