"""`traffic`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import completion, options, output


def traffic(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[LANE]", help="A lane's name, or its file. [default: every lane]", autocompletion=completion.lanes
        ),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the requests as JSON lines, which --workload takes; - prints them."),
    ] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Erase them, after any export.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Show, export or erase the requests that `serve --record` has kept.

    `canary --workload recorded` replays them.
    """
    from lanewright.production.recording import traffic

    lane = options.lane_name(name) if name is not None else None
    exported, is_printed = None, str(export) in ("-", "/dev/stdout")
    if export:
        lane = traffic.only_lane(lane)
        opened = nullcontext(sys.stdout.buffer) if is_printed else traffic.export_file(export)
        with output.showing_progress() as progress, opened as stream:
            exported = traffic.export(lane, stream, progress)
            stream.flush()
    done = {"exported": exported, "forgotten": traffic.forget(lane) if forget else None}
    found = traffic.summary(lane) | done
    if not is_printed:
        output.show(found, _lines(found, lane, export), as_json)


def _lines(found: dict[str, Any], lane: str | None, export: Path | None) -> Iterator[str]:
    from lanewright.compare.report.words import counted
    from lanewright.production.report import recording_lines
    from lanewright.workloads.recording import recorded_lanes

    if export:
        yield f"wrote {counted(found['exported'], 'request')} to {export}; it holds your users' text"
    if found["forgotten"] is not None:
        yield f"erased {counted(found['forgotten'], 'request')}"
    if export or found["forgotten"] is not None:
        return
    yield from recording_lines(found)
    if not found["lanes"]:
        others = recorded_lanes()
        yield f"nothing is recorded for {lane}, only for {', '.join(others[:10])}" if others else "nothing is recorded"
    yield "recording is on" if found["recording"] else "recording is off; `lanewright serve --record` turns it on"
