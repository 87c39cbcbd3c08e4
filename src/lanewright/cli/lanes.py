"""`render` and `schema`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output

LaneFile = Annotated[Path, typer.Argument(metavar="LANE.yaml", help="The lane file.", readable=False)]
Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KNOB=VALUE",
        help="Change a knob, or model, args, env.NAME or build.version. An empty value unsets it. May be repeated.",
    ),
]


def render(
    lane: LaneFile,
    changes: Changes = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to show. A twin takes a free one.")] = 8080,
    as_json: output.JsonFlag = False,
) -> None:
    """Show the command and environment that a lane's twin would run.

    Starts and downloads nothing.
    """
    from lanewright.serving.lanes.load import load_lane
    from lanewright.serving.prepare import expected_launch

    launch, warnings = expected_launch(load_lane(lane, changes or ()))
    shown = launch.describe(port) | {"warnings": launch.redactor.data([*warnings, *launch.hazards()])}
    output.print_lines((f"warning: {warning}" for warning in shown["warnings"]), stderr=True)
    if as_json:
        output.print_json(shown)
        return
    assignments = [f"{name}={shlex.quote(value)}" for name, value in shown["env"].items()]
    stop = [f"# stopped with: {' '.join(shown['stop'].splitlines())}"] if shown["stop"] else []
    output.print_lines([f"# {shown['build']['label']}", " ".join([*assignments, shlex.join(shown["argv"])]), *stop])


def schema() -> None:
    """Print the JSON Schema of a lane file."""
    from lanewright.serving.lanes.schema import lane_schema

    output.print_json(lane_schema())
