"""`plan`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output
from lanewright.errors import LanewrightError

_SMALLEST_GPU = 1 << 20


def plan(
    lanes: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LANE.yaml]...", help="Lane files. [default: those in production]", readable=False),
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Plan for GPUs of this size, such as 24GiB, not for those here.")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Work out whether lanes fit their devices' memory.

    It adds up each lane's weights and KV cache. Boots nothing, and downloads only a model's header.
    """
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from lanewright.production.plan import plan
    from lanewright.production.report import plan_lines
    from lanewright.production.settings import DeclaredLane, check_names
    from lanewright.production.status import Survey
    from lanewright.store.production import open_production

    try:
        size = None if gpu_memory is None else int(TypeAdapter(ByteSize).validate_python(gpu_memory))
    except (ValidationError, OverflowError):
        size = 0
    if size is not None and size < _SMALLEST_GPU:
        raise LanewrightError(f"{gpu_memory!r:.40} is not a size", where="--gpu-memory", remedy="write it as 24GiB")
    with open_production() as store, output.showing_progress() as progress:
        files = lanes or [known[0] for name in Survey(store).names(()) if (known := store.file(name))]
        if not files:
            raise LanewrightError("no lane is in production", remedy="name the files: `lanewright plan LANE.yaml`")
        declared = [DeclaredLane.read(file) for file in files]
        check_names(declared)
        found = plan(declared, size, store, progress)
    output.conclude(found, plan_lines, as_json)
