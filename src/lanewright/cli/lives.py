"""`psyche stop`, `inject`, `list`, `show`, `search` and `export`: the commands that look at a run from outside."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output
from lanewright.errors import LanewrightError

Run = Annotated[str, typer.Argument(metavar="RUN", help="A psyche run's id, a part of it, or `last`.")]
OneLife = Annotated[str | None, typer.Option("--life", metavar="NAME", help="One life of a pair. [default: both]")]


def stop(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A psyche run. [default: the one running, or the last]")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """End a run at its last checkpoint, and cancel its requests."""
    from lanewright.psyche import report, runs
    from lanewright.psyche.record import open_record

    living = [] if run else [folder for folder in runs.folders() if runs.is_held(folder)]
    if len(living) > 1:
        raise LanewrightError("several are running", remedy=f"name one: {', '.join(each.name for each in living)}")
    with open_record(living[0] if living else runs.find(run or "last")) as record:
        if runs.state(record) == "stopped":
            output.print_warnings([f"run {record.id} was not running"])
        runs.stop(record)
        summary = runs.summary(record)
    output.show(summary, report.summary_lines(summary), as_json)


def inject(
    run: Run,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The event, in your own words.")] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="storm, stranger, letter, loss, gift, silence, or one from the cast file."),
    ] = None,
    life: OneLife = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Make an event the next situation, once.

    A stopped run meets it when it is resumed.
    """
    from lanewright.psyche import runs
    from lanewright.psyche.record import open_record

    with open_record(runs.find(run)) as record:
        queued = record.inject(text, preset, life)
        later = ", when it is resumed" if runs.state(record) == "stopped" else ""
    lines = [f"{each['life']} will meet this{later}: {each['text']}" for each in queued]
    output.show({"run": record.id, "queued": queued}, lines, as_json)


def list_(
    limit: options.Limit = 50,
    as_json: output.JsonFlag = False,
) -> None:
    """List the runs."""
    from lanewright.psyche import report, runs

    found = runs.summaries(limit)
    output.show({"runs": found}, report.list_lines(found), as_json)


def show(run: Run = "last", as_json: output.JsonFlag = False) -> None:
    """Show a run's state, and its telemetry for each voice and epoch."""
    from lanewright.psyche import report, runs, totals
    from lanewright.psyche.record import open_record

    with open_record(runs.find(run)) as record, record.at_once(writing=False):
        found = runs.summary(record) | {"telemetry": list(totals.telemetry(record.events()))}
    table = list(report.telemetry_lines(found["telemetry"]))
    output.show(found, [*report.summary_lines(found), *(["", *table] if table else [])], as_json)


def search(
    run: Run,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What to look for.")],
    life: Annotated[str | None, typer.Option("--life", metavar="NAME", help="Whose. [default: the first]")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="List this many, best first.")] = 10,
    as_json: output.JsonFlag = False,
) -> None:
    """Search the archives that one life's voices can reach."""
    from lanewright.psyche import memory, runs
    from lanewright.psyche.record import open_record

    with open_record(runs.find(run)) as record:
        hits = memory.search(record, record.lives(life)[0], query, limit)
    lines = [f"{hit['life']}, {hit['speaker'] or 'ledger'}: {' '.join(hit['text'].split())}" for hit in hits]
    lines = lines or ["Nothing found. Only what a dream has dropped is in the archives."]
    output.show({"run": record.id, "hits": hits}, lines, as_json)


def export(
    run: Run = "last",
    out: Annotated[Path | None, options.out_file("standard output")] = None,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="JSON lines, for --material and --past. A FILE.jsonl implies it.")
    ] = False,
    life: OneLife = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Write a life as Markdown, or as JSON lines."""
    from lanewright.psyche import export, runs
    from lanewright.psyche.record import open_record

    as_lines = jsonl or (out is not None and out.suffix.lower() in (".jsonl", ".ndjson"))
    with open_record(runs.find(run)) as record, record.at_once(writing=False):
        text = "".join((export.jsonl if as_lines else export.markdown)(record, record.lives(life)))
    if out:
        output.write_out(out, text)
    written = {"run": record.id, "path": str(out.absolute()) if out else None, "text": None if out else text}
    output.show_text(written, f"{out}\n" if out else text, as_json)
