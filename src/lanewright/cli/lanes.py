"""`import`, `render` and `schema`."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewright.cli import options, output
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically

if TYPE_CHECKING:
    from lanewright.importers.lane import ImportedLane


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
    source: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]", help="A file; - to read one in; or a command, in quotes or after --."),
    ] = None,
    pid: Annotated[int | None, typer.Option(metavar="N", min=1, help="A running engine's process.")] = None,
    container: Annotated[str | None, typer.Option(metavar="NAME", help="An engine's container.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Which model, if it has several.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model, if it names none or another.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write a lane file for each model there.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Print the lane file for what you run today.

    It reads a command, a script, a systemd unit, a compose file, a Dockerfile, Kubernetes manifests, Helm values, a
    llama-swap config, llama.cpp's presets, a --config file or a Modelfile. Given none, it finds the engine that is
    running on this machine. Nothing is started.
    """
    from lanewright.importers import running
    from lanewright.importers.lane import chosen_among, lane_of, lanes_of, movable_lane_of
    from lanewright.importers.starts import find_starts, resolved

    if sum(map(bool, (source, pid, container))) > 1:
        raise LanewrightError("there is more than one thing to import", remedy="give a file, --pid or --container")
    if engine := running.named(source, pid, container):
        name, folder, file = engine.start.where, engine.folder, engine.file
        starts = resolved(engine.start, folder)
    else:
        text, name, folder, file = _source(source or [])
        starts = find_starts(text, name, folder, file)
    if out and not (service or model):
        _write_lanes(lanes_of(starts, folder, file), out, as_json)
        return
    imported = (movable_lane_of if out else lane_of)(chosen_among(starts, name, service, model), folder, file, model)
    if out:
        _write_lanes({imported.lane["name"]: imported}, out, as_json)
    else:
        output.show_text({"lane": imported.lane, "warnings": imported.notes}, imported.as_yaml(), as_json)


def _source(words: list[str]) -> tuple[str, str, Path, Path | None]:
    """Return the text to import, its name, the folder that its paths start at, and its file."""
    from lanewright.config.document import MAX_BYTES, decode, read_text

    first = words[0]
    if words == ["-"]:
        return decode(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input"), "standard input", Path.cwd(), None
    if words[1:] or (re.search(r"\s-|\sserve\b", first) and not os.path.lexists(first)):
        return shlex.join(words) if words[1:] else first, "the command", Path.cwd(), None
    path = Path(first).absolute()
    return read_text(Path(first)), first, path.parent, path if path.is_file() else None


def _write_lanes(lanes: dict[str, ImportedLane | LanewrightError], folder: Path, as_json: bool) -> None:
    files: dict[Path, ImportedLane] = {}
    for each in lanes.values():
        if not isinstance(each, LanewrightError):
            stem = re.sub(r"[^\w.-]+", "-", each.lane["name"])
            files[folder / f"{stem}{f'-{len(files) + 1}' * (folder / f'{stem}.yaml' in files)}.yaml"] = each
    if taken := next((file for file in files if os.path.lexists(file)), None):
        raise LanewrightError("this file exists", where=str(taken), remedy="name another folder, or remove it first")
    for file, each in files.items():
        write_atomically(file, each.as_yaml())
    refused = {key: str(each) for key, each in lanes.items() if isinstance(each, LanewrightError)}
    listed = [{"path": str(file), "lane": each.lane, "warnings": each.notes} for file, each in files.items()]
    output.show_text({"lanes": listed, "refused": refused}, "".join(f"{file}\n" for file in files), as_json)
    output.print_warnings(f"{key} was not imported: {why}" for key, why in refused.items())
    if refused:
        raise typer.Exit(output.COULD_NOT_RUN)


def schema(as_json: Annotated[bool, typer.Option("--json", help="It is JSON either way.")] = False) -> None:
    """Print the JSON Schema of a lane file."""
    from lanewright.config.schema import lane_schema

    output.print_json(lane_schema())
