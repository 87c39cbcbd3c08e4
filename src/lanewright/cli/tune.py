"""`tune`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from lanewright.cli import extras, options, output
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.compare.run import Run
    from lanewright.lane import Lane

_USUAL_USERS, _MOST_USERS = 8, 4096


def _seconds(help: str) -> Any:
    def positive(value: float | None) -> float | None:
        if value is not None and not 0 < value < 86_400:
            raise typer.BadParameter("give seconds above 0, such as 0.5")
        return value

    return typer.Option(metavar="SECONDS", help=help, callback=positive)


def tune(
    lane: options.LaneFile,
    goal: Annotated[
        Literal["latency", "throughput", "context"],
        typer.Option("--for", metavar="GOAL", case_sensitive=False, help="latency, throughput or context."),
    ] = "latency",
    time_limit: extras.TimeLimit = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write the lane file with the confirmed changes.")
    ] = None,
    tries: Annotated[
        list[str] | None,
        typer.Option(
            "--try", metavar="KNOB=A,B", help="Also try these values of a knob, flag or model. May be repeated."
        ),
    ] = None,
    pins: Annotated[
        list[str] | None, typer.Option("--pin", metavar="KNOB", help="Leave this as the lane has it. May be repeated.")
    ] = None,
    lossless: Annotated[bool, typer.Option("--lossless", help="Try nothing that trades quality.")] = False,
    max_ttft: Annotated[float | None, _seconds("Refuse settings whose first token takes longer.")] = None,
    max_tpot: Annotated[float | None, _seconds("Refuse settings whose later tokens each take longer.")] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=2, max=_MOST_USERS, help=f"Requests at once, for throughput. [default: {_USUAL_USERS}]"
        ),
    ] = None,
    workload: extras.WorkloadFile = None,
    quick: extras.Quick = False,
    seed: options.Seed = 0,
    fresh: extras.Fresh = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Find a lane's fastest settings, and confirm them with a canary.

    \b
      lanewright tune chat.yaml --for latency --out fast.yaml
      lanewright tune chat.yaml --for throughput --concurrency 16 --max-ttft 2
      lanewright tune chat.yaml --try model=Q4_K_M.gguf,Q5_K_M.gguf --pin threads
    """
    from lanewright.compare.loop import RunInterrupted
    from lanewright.config.load import load_lane
    from lanewright.search.tune import session
    from lanewright.search.tune.goal import Goal

    if concurrency and goal != "throughput":
        raise LanewrightError(
            f"{goal} is tuned one request at a time", where="--concurrency", remedy="use --for throughput"
        )
    if out:
        _check_writable(out)
    users = (concurrency or _USUAL_USERS) if goal == "throughput" else 1
    wanted = Goal(goal, users, max_ttft, max_tpot, tuple(pins or ()), tuple(tries or ()), lossless, seed)
    loaded = load_lane(lane)
    plan = extras.read_plan(None, None, "completion", workload, None, None, None, lane=loaded.name)
    plan = replace(plan, quick=quick, time_limit=time_limit, fresh=fresh)
    try:
        with output.showing_progress(
            "the same command" + " without --fresh" * fresh + " carries on from here"
        ) as progress:
            tuned = session.tune(loaded, wanted, plan, progress)
    except RunInterrupted as stop:
        _show(stop.runs[0], None, as_json)
        raise
    try:
        if out:
            _write(out, loaded, tuned.lane)
    except (LanewrightError, OSError) as error:
        remedy = f"`lanewright runs {tuned.run.id}` lists the changes"
        raise LanewrightError(
            f"the search is stored, but this was not written ({error})", where=str(out), remedy=remedy
        ) from None
    _show(tuned.run, out, as_json)
    raise typer.Exit(output.EXIT_CODES[tuned.run.outcome])


def _show(run: Run, out: Path | None, as_json: bool) -> None:
    from lanewright.compare.report.tuning import tuning_lines

    whole = run.document()
    document = {name: whole[name] for name in ("verdict", "id", "lane")} | whole["tuning"]
    document |= {"out": str(out.absolute()) if out else None, "warnings": run.warnings}
    written = [f"         {out} holds the lane {'with them' if document['set'] else 'unchanged'}"] if out else []
    output.show(document, [*tuning_lines(run), *written], as_json)


def _check_writable(out: Path) -> None:
    """Refuse now what would otherwise be found only after the search."""
    folder = next(each for each in out.resolve().parents if each.exists())
    if out.is_dir() or not folder.is_dir() or not os.access(out if out.exists() else folder, os.W_OK):
        raise LanewrightError("this file cannot be written", where=f"--out {out}", remedy="name another")


def _write(out: Path, before: Lane, after: Lane) -> None:
    """Write the user's own file with only the changes, and with its mode, since it may hold secrets."""
    from lanewright.config.document import read_bytes
    from lanewright.config.edit import edited
    from lanewright.files import replacing
    from lanewright.production.settings import as_edits, delta, flat

    changes = delta(*(flat(each.model_dump(mode="json")) for each in (before, after)))
    raw = read_bytes(before.path)
    text = edited(raw, str(before.path), as_edits(changes)) if changes else raw
    if out.exists() and not out.is_file():  # such as /dev/stdout, which must not be replaced
        out.write_bytes(text)
        return
    with replacing(out.resolve()) as partial:
        partial.touch(before.path.stat().st_mode & 0o777 | 0o600)
        partial.write_bytes(text)
    names = [after.model, after.build.executable or "", *after.env_file]
    moved = [name for name in names if name and not Path(name).is_absolute() and (before.folder / name).exists()]
    if moved and out.resolve().parent != before.folder.resolve():
        output.print_warnings([f"{out} names {moved[0]} from the lane's own folder; move it there to use it"])
