"""`runs`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from lanewright.cli import output
from lanewright.errors import LanewrightError


def runs(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id, a part of it, or `last`.")] = None,
    lane: Annotated[str | None, typer.Option(metavar="NAME", help="List only this lane's runs.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="List this many, newest first.")] = 50,
    log: Annotated[str | None, typer.Option(metavar="SIDE", help="Print the baseline's or candidate's log.")] = None,
    samples: Annotated[bool, typer.Option("--samples", help="Print the run's samples.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """List past canaries, or show one."""
    from lanewright import paths
    from lanewright.canary.report import terminal
    from lanewright.store.runs import open_store

    if run is None and (log or samples):
        raise LanewrightError("--log and --samples need a run", remedy="give its id, or `last`")
    with open_store(paths.home()) as store:
        if run is None:
            recent = store.recent(limit, lane)
            document = {"runs": recent}
            lines = list(terminal.history_lines(recent)) or ["No runs yet. Try `lanewright demo`."]
        else:
            record = store.find(run)
            lines = [*terminal.verdict_lines(record, everything=True), *terminal.detail_lines(record)]
            if log:
                record["log"] = store.log(record["id"], log)
            if samples:
                record["samples"] = store.samples(record["id"])
            document = record
    if as_json:
        output.print_json(document)
    elif run and log:
        output.print_plain(record["log"])
    elif run and samples:
        output.print_plain("".join(f"{json.dumps(sample)}\n" for sample in record["samples"]))
    else:
        output.print_lines(lines)
