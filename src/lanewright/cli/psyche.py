"""`psyche run`, `resume` and `recall`: the commands that live."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewright.cli import lives, options, output
from lanewright.cli.help import group
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.progress import Progress
    from lanewright.psyche.conduct import Script
    from lanewright.psyche.place import Place
    from lanewright.store.runs import Record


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
    from lanewright.psyche.conduct import conduct
    from lanewright.psyche.record import open_record

    with open_record(folder) as run:
        try:
            with runs.held(run, epochs, place):
                progress.note(f"run {run.id}; watch it with `lanewright observatory`, and stop it with Ctrl-C")
                conduct(run, progress, script)
        except LanewrightError:
            if run.epochs and run.fact("cause"):
                progress.note(
                    f"stopped after epoch {run.epochs}; `lanewright psyche resume {run.id}` goes on from there"
                )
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
    from lanewright.psyche.birth import cast_for, create_run
    from lanewright.psyche.place import Place, place_from
    from lanewright.psyche.seed import read_seeds

    if len(name or ()) > 1 + pair:
        raise LanewrightError("there are more names than lives", where="--name", remedy="give one, or two with --pair")
    place = place_from(Place(lane, url, model, max_context, api_key_env, timeout))
    with output.showing_progress() as progress:
        minds, names = cast_for(place, cast, progress, names=name, budget_tokens=budget_tokens)
        names = names[: 1 + pair]
        pasts = read_seeds(past or (), names)
        folder = create_run(minds, names, place, progress, shared=share_archives, pasts=pasts)
        summary = _live(folder, epochs, progress)
    output.show(summary, report.summary_lines(summary), as_json)


def resume(
    run: lives.Run = "last",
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
    from dataclasses import replace

    from lanewright.psyche import report, runs
    from lanewright.psyche.place import Place, check_place, place_from
    from lanewright.psyche.record import open_record

    folder, place = runs.find(run), Place(lane, url, model, max_context, api_key_env, timeout)
    with open_record(folder) as record:
        if not (lane or url):
            place = replace(
                Place(**record.fact("place")), **{key: value for key, value in vars(place).items() if value}
            )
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
    from lanewright.psyche.birth import cast_for, create_run
    from lanewright.psyche.place import Place, place_from
    from lanewright.psyche.recall import Probe, Trial

    trial = Trial(Probe.of(memory, cue, keyword or ()), judge)
    place = place_from(Place(lane, url, model, max_context, api_key_env, timeout))
    with output.showing_progress() as progress:
        minds, names = cast_for(place, cast, progress, budget_tokens=budget_tokens)
        folder = create_run(minds, names[:1], place, progress, shared=False, pasts={})
        summary = _live(folder, None, progress, script=trial.take)
    if trial.result is None:
        raise LanewrightError("the probe was stopped before it cued the memory", remedy="run it again")
    output.conclude(
        {"id": summary["id"], **trial.result, "warnings": summary["warnings"]}, report.recall_lines, as_json
    )


app = group(
    "Five voices and a Narrator that remember, living on a lane.",
    run,
    resume,
    lives.stop,
    lives.inject,
    lives.list_,
    lives.show,
    lives.search,
    lives.export,
    recall,
)
