"""`park` and `parked`."""

from __future__ import annotations

from typing import Annotated

import typer

from lanewright.cli import options, output
from lanewright.errors import LanewrightError


def park(
    run: options.Run,
    reason: Annotated[str, options.reason("Why it cannot ship.")] = "",
    until: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TRIGGER", help="build, model, or a date as YYYY-MM-DD. May be repeated. [default: build]"
        ),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Set aside a change that won but cannot ship yet.

    It is due again with a new build, a new model or a date.
    """
    from lanewright.production import report
    from lanewright.production.choice import chosen_run
    from lanewright.production.park import park
    from lanewright.store.production import open_production

    with open_production() as store, output.showing_progress() as progress:
        entry = park(store, chosen_run(store, run), reason, until or ["build"], progress)
    output.show(entry, report.parked_lines([entry]), as_json)


def parked(
    canary: Annotated[
        bool, typer.Option("--canary", help="Canary those that are due. Prints nothing if none is, as cron likes.")
    ] = False,
    drop: Annotated[str | None, typer.Option(metavar="RUN", help="Remove a parked change.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """List the parked changes, and say which are due.

    Nothing is ever promoted from here.
    """
    from lanewright.production import park, report
    from lanewright.production.choice import chosen_run
    from lanewright.store.production import open_production

    with open_production() as store, output.showing_progress() as progress:
        if drop and not store.unpark(chosen_run(store, drop).id):
            raise LanewrightError(f"run {drop} is not parked", remedy="`lanewright parked` lists those that are")
        if canary:
            from lanewright.production.retrial import canary_as

            entries = park.retry_due(store, canary_as, progress)
        else:
            entries = park.list_parked(store, progress)
    lines = list(report.parked_lines(entries)) or ([] if canary else ["Nothing is parked."])
    output.show({"parked": entries}, lines, as_json)
    if any(entry["error"] for entry in entries):
        raise typer.Exit(output.COULD_NOT_RUN)
    verdicts = {entry["retries"][-1]["verdict"] for entry in entries if canary}
    raise typer.Exit(next((output.EXIT_CODES[each] for each in ("fail", "inconclusive") if each in verdicts), 0))
