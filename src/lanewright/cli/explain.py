"""`explain`."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output
from lanewright.errors import LanewrightError


def explain(
    log: Annotated[str, typer.Argument(metavar="LOG", help="An engine's log, or - for standard input.")] = "-",
    lane: Annotated[
        Path | None, typer.Option(metavar="LANE.yaml", help="Also prove this lane's knobs from it.")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Say what an engine's log shows went wrong.

    The root cause comes first, then overrides, fallbacks and ignored settings. For example:

    \b
      lanewright explain engine.log.1.gz
      docker compose logs | lanewright explain
      journalctl -u llama-server --since yesterday | lanewright explain
    """
    from lanewright.compare.report.findings import explanation_lines
    from lanewright.config.load import load_lane
    from lanewright.engines.logfile import read_lines
    from lanewright.servers.launch.prepare import expected_launch
    from lanewright.upkeep import explain as explanation

    if log == "-" and sys.stdin.isatty():
        raise LanewrightError("there is no log to read", remedy="name its file, or pipe it in")
    launch = expected_launch(load_lane(lane))[0] if lane else None
    name = "standard input" if log == "-" else log
    with nullcontext(sys.stdin.buffer) if log == "-" else Path(log).open("rb") as stream:  # noqa: SIM117
        with output.showing_progress() as progress:
            found = explanation.explain(read_lines(stream, name), name, launch, progress)
    output.conclude(found.describe(name, launch), explanation_lines, as_json)
