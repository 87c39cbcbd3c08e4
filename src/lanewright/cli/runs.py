"""`runs` and `report`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import completion, options, output
from lanewright.cli.text import printable
from lanewright.errors import LanewrightError

Out = Annotated[Path | None, options.out_file("lanewright-RUN.html")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]

_HISTORY = 30


def runs(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help=options.RUN_HELP, autocompletion=completion.runs)
    ] = None,
    lane: Annotated[
        str | None, typer.Option(metavar="NAME", help="List only this lane's runs.", autocompletion=completion.lanes)
    ] = None,
    limit: options.Limit = 50,
    log: Annotated[str | None, typer.Option(metavar="SIDE", help="Print the baseline's or candidate's log.")] = None,
    samples: Annotated[bool, typer.Option("--samples", help="Print the run's samples.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """List past runs, or show one."""
    from lanewright import paths
    from lanewright.compare import ranking
    from lanewright.compare.report import terminal
    from lanewright.compare.run import load_run
    from lanewright.store.runs import open_store

    if run is None and (log or samples):
        raise LanewrightError("--log and --samples need a run", remedy="give its id, or `last`")
    with open_store(paths.home()) as store:
        if run is None:
            recent = store.recent(limit, lane and options.lane_name(lane))
            document = {"runs": recent}
            lines = list(terminal.history_lines([*map(load_run, recent)])) or ["No runs yet. Try `lanewright demo`."]
        else:
            record = ranking.with_series(store.find(run), store)
            shown = load_run(record)
            lines = [*terminal.verdict_lines(shown, everything=True), *terminal.detail_lines(shown)]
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


def report(
    run: options.Run = "last",
    out: Out = None,
    markdown: Markdown = False,
    replies: Annotated[
        bool, typer.Option("--replies", help="Show your own text, if the run kept some with --keep-replies.")
    ] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Write a run as one HTML file that works offline."""
    from lanewright import paths
    from lanewright.compare import ranking
    from lanewright.compare.report.replies import has_text
    from lanewright.compare.run import load_run
    from lanewright.store.runs import open_store

    with open_store(paths.home()) as store:
        record = ranking.with_series(store.find(run), store)
        history = store.recent(_HISTORY, record["lane"])
    if replies and not has_text(load_run(record)):
        remedy = "run it with --workload and --keep-replies; it then keeps the replies that differ, if any do"
        raise LanewrightError(f"run {record['id']} holds none of your text", where="--replies", remedy=remedy)
    write_report(record, history, out, markdown, as_json, with_text=replies)


def write_report(
    record: Any, history: list[Any], out: Path | None, markdown: bool, as_json: bool, *, with_text: bool = False
) -> None:
    from lanewright.compare.run import load_run

    if markdown:
        from lanewright.compare.report.markdown import markdown as render

        text, path = render(load_run(record), with_text=with_text), out
    else:
        from lanewright.compare.report.html import html

        history += [record] * all(each["id"] != record["id"] for each in history)
        text = html(load_run(record), [*map(load_run, history)], with_text=with_text)
        path = out or Path(f"lanewright-{record['id']}.html")
    text = printable(text)
    if path and path.is_dir():
        path /= f"lanewright-{record['id']}.{'md' if markdown else 'html'}"
    if path:
        output.write_out(path, text)
    written = {"path": str(path.absolute()) if path else None, "markdown": text if markdown else None}
    output.show_text(
        {"id": record["id"], "verdict": record["verdict"], **written}, f"{path}\n" if path else text, as_json
    )
