"""`bisect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lanewright.cli import extras, output
from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.compare.run import Run
    from lanewright.lane import Lane
    from lanewright.search.bisect.result import Bisection


def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD.yaml|RUN", help="The lane that works, or a failed canary.")],
    bad: Annotated[
        Path | None, typer.Argument(metavar="[BAD.yaml]", help="The lane that fails.", readable=False)
    ] = None,
    check: Annotated[
        str | None, typer.Option(metavar="NAME", help="The check to look at. [default: the first that fails]")
    ] = None,
    builds: Annotated[
        list[str] | None,
        typer.Option(
            "--build",
            metavar="BUILD",
            help="A version, executable or image between the two lanes'. Repeat it, in order. [default: conda-forge's]",
        ),
    ] = None,
    quick: extras.Quick = False,
    time_limit: extras.TimeLimit = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Use no earlier canary, and none of its samples.")] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Find the settings, or the first build, that make a lane fail.

    It exits with 1 if it finds them, and with 0 if the second lane is no worse. For example:

    \b
      lanewright bisect chat.yaml next.yaml
      lanewright bisect last
      lanewright bisect old.yaml new.yaml --build ./b1/llama-server --build ./b2/llama-server
    """
    from lanewright.config.load import load_lane
    from lanewright.search.bisect import search

    if bad:
        run, lanes = None, [load_lane(Path(good)), load_lane(bad)]
    else:
        run = _failed_run(good)
        lanes = _lanes_of(run)
    options = search.Options(check, builds or (), run, quick, time_limit, fresh)
    try:
        with output.showing_progress() as progress:
            found = search.bisect(lanes[0], lanes[1], options, progress)
    except search.BisectInterrupted as stop:
        _show(stop.found, as_json)
        raise
    _show(found, as_json)
    raise typer.Exit(output.EXIT_CODES[found.verdict])


def _show(found: Bisection, as_json: bool) -> None:
    from lanewright.search.bisect.result import bisection_lines

    output.show(found.model_dump(mode="json"), bisection_lines(found), as_json)
    for cause in () if as_json else found.causes:
        output.print_plain(f"\nFor a bug report:\n\n{cause.reproduction}")


def _failed_run(name: str) -> Run:
    from lanewright import paths
    from lanewright.compare.run import load_run
    from lanewright.store.runs import open_store

    if name.lower().endswith((".yaml", ".yml", ".json")):
        raise LanewrightError("one lane file is not enough", remedy="give GOOD.yaml BAD.yaml, or a failed canary's id")
    with open_store(paths.home()) as store:
        run = load_run(store.find(name))
    if len([side for side in run.sides.values() if side.settings and side.file]) < 2:
        raise LanewrightError(f"run {run.id} did not compare two lanes", remedy="give GOOD.yaml BAD.yaml")
    if run.verdict != "fail":
        raise LanewrightError(f"run {run.id} did not fail", remedy="`lanewright runs` lists each run's verdict")
    return run


def _lanes_of(run: Run) -> list[Lane]:
    """Return both lanes as the run had them. Their files give the secrets, the margins and how twins run."""
    from lanewright.production.settings import DeclaredLane, flat, unmasked

    files = [DeclaredLane.read(Path(str(side.file))) for side in run.sides.values()]
    lanes = []
    for side, file in zip(run.sides.values(), files, strict=True):
        settings = flat(side.settings or {})
        # A run holds its variables with each ${NAME} filled in.
        settings |= {name: value.replace("$", "$$") for name, value in settings.items() if name.startswith("env.")}
        lanes.append(file.with_settings(unmasked(settings, [file, *files])).lane)
    return lanes
