"""`import`, `render` and `schema`."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output


def render(
    lane: options.LaneFile,
    changes: options.Changes = None,
    flags: options.Flags = None,
    without: options.Without = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=1, max=65535, help="The port to show. A twin takes a free one.")
    ] = 8080,
    as_json: output.JsonFlag = False,
) -> None:
    """Show the command and environment that a lane would run.

    Starts and downloads nothing.
    """
    from lanewright.config.flags import as_changes
    from lanewright.config.load import load_lane
    from lanewright.servers.launch.prepare import expected_launch

    launch, warnings = expected_launch(load_lane(lane, [*(changes or ()), *as_changes(flags, without)]))
    shown = launch.describe(port) | {"warnings": launch.redactor.data([*warnings, *launch.known_issues()])}
    output.print_warnings(shown["warnings"])
    passed = launch.command(port).env  # the rest go to another host, or stand in the command
    assignments = [
        f"{name}={shlex.quote(value)}"
        for name, value in shown["env"].items()
        if passed.get(name) == launch.env_at(port)[name]
    ]
    remote = [f"# sent over ssh: {', '.join(shown['env'])}"] if launch.lane.twin.host and shown["env"] else []
    stop = [f"# stopped with: {' '.join(shown['stop'].splitlines())}"] if shown["stop"] else []
    lines = [f"# {shown['build']['label']}", " ".join([*assignments, shlex.join(shown["argv"])]), *remote, *stop]
    output.show_text(shown, "".join(f"{line}\n" for line in lines), as_json)


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A command line, script or compose file; - reads one in.")
    ],
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Which engine, if it starts several.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Print the lane file for a command line or a compose file.

    Known flags become knobs, the rest args, and an image a container. Nothing is started.
    """
    from lanewright.config.document import MAX_BYTES, decode, read_text
    from lanewright.importers.lane import import_lane

    name = "standard input" if file == "-" else file
    text = decode(sys.stdin.buffer.read(MAX_BYTES + 1), name) if file == "-" else read_text(Path(file))
    path = Path(file).absolute()
    imported = import_lane(text, name, path.parent, service, path if path.is_file() and file != "-" else None)
    output.show_text({"lane": imported.lane, "warnings": imported.notes}, imported.as_yaml(), as_json)


def schema(as_json: Annotated[bool, typer.Option("--json", help="It is JSON either way.")] = False) -> None:
    """Print the JSON Schema of a lane file."""
    from lanewright.config.schema import lane_schema

    output.print_json(lane_schema())
