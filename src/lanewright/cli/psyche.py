"""`psyche`: start, steer and read lives."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewright.cli import options, output
from lanewright.cli.help import group
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.progress import Progress
    from lanewright.psyche.loop import Script
    from lanewright.psyche.place import Place
    from lanewright.store.runs import Record


RunId = Annotated[str, typer.Argument(metavar="RUN", help="A psyche run's id, a part of it, or `last`.")]
OneLife = Annotated[str | None, typer.Option("--life", metavar="NAME", help="One life of a pair. [default: both]")]
Epochs = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=10**9, help="How many to live. [default: until it is stopped]")
]
CastFile = Annotated[
    Path | None, typer.Option("--cast", metavar="FILE", help="YAML that changes the voices, opening and budgets.")
]
Budget = Annotated[int | None, options.tokens("Each journal's size. [default: 2500, or what fits the lane]", least=200)]
LaneOption = Annotated[
    str | None,
    typer.Option(
        "--lane", metavar="LANE", help="A lane file to boot, or a served lane's name. [default: a small lane]"
    ),
]


def _live(
    folder: Path, epochs: int | None, progress: Progress, place: Place | None = None, script: Script | None = None
) -> Record:
    from lanewright.psyche import runs
    from lanewright.psyche.loop import live_run
    from lanewright.psyche.record import open_record

    with open_record(folder) as run:
        try:
            with runs.held(run, epochs, place):
                progress.note(f"run {run.id}; watch it with `lanewright observatory`, and stop it with Ctrl-C")
                if not (script or run.fact("until_epoch")):
                    progress.note("it goes on until it is stopped; --epochs sets a limit")
                live_run(run, progress, script)
        except LanewrightError:
            if run.epochs and run.fact("cause"):
                resuming = f"`lanewright psyche resume {run.id}` goes on from there"
                progress.note(f"stopped after epoch {run.epochs}; {resuming}")
            raise
        return runs.summary(run)


def run(
    epochs: Epochs = None,
    pair: Annotated[bool, typer.Option("--pair", help="Two psyches, each hearing the other's Persona.")] = False,
    name: Annotated[
        list[str] | None, typer.Option("--name", metavar="NAME", help="Twice for a pair. [default: Ash, Birch]")
    ] = None,
    cast: CastFile = None,
    budget_tokens: Budget = None,
    past: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]SOURCE[:LIFE]", help="Begin with the past of an earlier run, or of its export."),
    ] = None,
    share_archives: Annotated[
        bool, typer.Option("--share-archives", help="Let each of a pair remember the other's past.")
    ] = False,
    lane: LaneOption = None,
    url: options.Url = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    api_key_env: options.KeyVariable = None,
    timeout: options.Timeout = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Begin a life, or a pair of lives.

    With no --lane or --url it starts a 135M model on the CPU, which shows the mechanism. Good prose needs a larger one.
    """
    from lanewright.psyche import report
    from lanewright.psyche.create import new_run
    from lanewright.psyche.place import Place, place_from

    if len(name or ()) > 1 + pair:
        raise LanewrightError("there are more names than lives", where="--name", remedy="give one, or two with --pair")
    place = place_from(Place(lane, url, model, max_context, api_key_env, timeout))
    with output.showing_progress() as progress:
        lives, seeds = 1 + pair, past or ()
        folder = new_run(place, cast, progress, lives, seeds, share_archives, names=name, budget_tokens=budget_tokens)
        summary = _live(folder, epochs, progress)
    output.show(summary, report.summary_lines(summary), as_json)


def resume(
    run: RunId = "last",
    epochs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**9, help="How many more. [default: the rest, or until it is stopped]"),
    ] = None,
    lane: Annotated[
        str | None, typer.Option("--lane", metavar="LANE", help="Move it to this lane file or served lane.")
    ] = None,
    url: options.Url = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    api_key_env: options.KeyVariable = None,
    timeout: options.Timeout = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Go on with a stopped or killed run.

    It starts from its last checkpoint, with the same prefix.
    """
    from lanewright.psyche import report, runs
    from lanewright.psyche.place import Place, check_place, place_from
    from lanewright.psyche.record import open_record

    folder, place = runs.find(run), Place(lane, url, model, max_context, api_key_env, timeout)
    with open_record(folder) as record:
        if not (lane or url):
            place = Place(**record.fact("place") | {key: value for key, value in vars(place).items() if value})
        place = place_from(place)
        check_place(place, record.cast, len(record.names))
    with output.showing_progress() as progress:
        summary = _live(folder, epochs, progress, place)
    output.show(summary, report.summary_lines(summary), as_json)


def recall(
    memory: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The event to bury. [default: a built-in one]")
    ] = None,
    cue: Annotated[str | None, typer.Option(metavar="TEXT", help="The event that should bring it back.")] = None,
    keyword: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="A word of the memory that the cue lacks. May be repeated.")
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Another of the server's models. [default: the Narrator's]")
    ] = None,
    cast: CastFile = None,
    budget_tokens: Budget = None,
    lane: LaneOption = None,
    url: options.Url = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    api_key_env: options.KeyVariable = None,
    timeout: options.Timeout = None,
    as_json: output.JsonFlag = False,
) -> None:
    """See which voices draw on a buried memory.

    The memory is put in a new life, left to be archived, and then cued.
    """
    from lanewright.psyche import report
    from lanewright.psyche.create import new_run
    from lanewright.psyche.place import Place, place_from
    from lanewright.psyche.recall import BuriedMemory, LivedRecall

    trial = LivedRecall(BuriedMemory.of(memory, cue, keyword or ()), judge)
    place = place_from(Place(lane, url, model, max_context, api_key_env, timeout))
    with output.showing_progress() as progress:
        folder = new_run(place, cast, progress, lives=1, seeds=(), shared=False, budget_tokens=budget_tokens)
        summary = _live(folder, None, progress, script=trial.take)
    if trial.result is None:
        raise LanewrightError("the probe was stopped before it cued the memory", remedy="run it again")
    found = {"id": summary["id"], **trial.result, "warnings": summary["warnings"]}
    output.conclude(found, report.recall_lines, as_json)


def stop(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A psyche run. [default: the one running, or the last]")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """End a run at its last checkpoint, and cancel its requests."""
    from lanewright.psyche import report, runs

    living = [] if run else [folder for folder in runs.folders() if runs.is_held(folder)]
    if len(living) > 1:
        raise LanewrightError("several are running", remedy=f"name one: {', '.join(each.name for each in living)}")
    with runs.open_run(living[0].name if living else run or "last") as record:
        if runs.state(record) == "stopped":
            output.print_warnings([f"run {record.id} was not running"])
        runs.stop(record)
        summary = runs.summary(record)
    output.show(summary, report.summary_lines(summary), as_json)


def inject(
    run: RunId,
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

    with runs.open_run(run) as record:
        queued = record.inject(text, preset, life)
        later = ", when it is resumed" if runs.state(record) == "stopped" else ""
    lines = [f"{each['life']} will meet this{later}: {each['text']}" for each in queued]
    output.show({"run": record.id, "queued": queued}, lines, as_json)


def list_(limit: options.Limit = 50, as_json: output.JsonFlag = False) -> None:
    """List the runs."""
    from lanewright.psyche import report, runs

    found = runs.summaries(limit)
    output.show({"runs": found}, report.list_lines(found), as_json)


def show(run: RunId = "last", as_json: output.JsonFlag = False) -> None:
    """Show a run's state, and its telemetry for each voice and epoch."""
    from lanewright.psyche import report, runs, totals

    with runs.open_run(run) as record, record.transaction(writing=False):
        found = runs.summary(record) | {"telemetry": list(totals.telemetry(record.events()))}
    table = list(report.telemetry_lines(found["telemetry"]))
    output.show(found, [*report.summary_lines(found), *(["", *table] if table else [])], as_json)


def search(
    run: RunId,
    query: Annotated[str, typer.Argument(metavar="QUERY", help="What to look for.")],
    life: Annotated[str | None, typer.Option("--life", metavar="NAME", help="Whose. [default: the first]")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="List this many, best first.")] = 10,
    as_json: output.JsonFlag = False,
) -> None:
    """Search the archives that one life's voices can reach."""
    from lanewright.psyche import report, runs
    from lanewright.psyche.archives import Archives

    with runs.open_run(run) as record:
        hits = Archives(record, record.lives(life)[0]).search(query, limit)
    output.show({"run": record.id, "hits": hits}, report.hit_lines(hits), as_json)


def export(
    run: RunId = "last",
    out: Annotated[Path | None, options.out_file("standard output")] = None,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="JSON lines, for --material and --past. A FILE.jsonl implies it.")
    ] = False,
    life: OneLife = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Write a life as Markdown, or as JSON lines."""
    from lanewright.psyche import export, runs

    as_lines = jsonl or (out is not None and out.suffix.lower() in (".jsonl", ".ndjson"))
    with runs.open_run(run) as record, record.transaction(writing=False):
        text = "".join((export.jsonl if as_lines else export.markdown)(record, record.lives(life)))
    if out:
        output.write_out(out, text)
    written = {"run": record.id, "path": str(out.absolute()) if out else None, "text": None if out else text}
    output.show_text(written, f"{out}\n" if out else text, as_json)


_ABOUT = "Five voices and a Narrator that remember, living on a lane."
app = group(_ABOUT, run, resume, stop, inject, list_, show, search, export, recall)
