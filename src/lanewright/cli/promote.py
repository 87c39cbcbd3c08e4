"""`promote`, `rollback` and `history`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lanewright.cli import options, output
from lanewright.errors import LanewrightError
from lanewright.progress import Progress


def promote(
    run: options.Run,
    override: options.Override = None,
    into: Annotated[
        Path | None, typer.Option(metavar="LANE.yaml", help="The lane file to change, if the run tried another one.")
    ] = None,
    emit: Annotated[
        Literal["command", "compose", "kubernetes", "llama-swap", "presets", "systemd"] | None,
        typer.Option(
            metavar="FORM",
            case_sensitive=False,
            help="Change nothing, and print the change for your own deployment: command, compose, kubernetes, "
            "llama-swap, presets or systemd.",
        ),
    ] = None,
    onto: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Your deployment's file, to fit it to, if the lane was not imported from it."
        ),
    ] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Which of its containers or models.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write it to a new file, or into your override, config, presets or unit."),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Put a passed run's change into production.

    No request is dropped. The new engine is proven again before it gets any, and the lane file is updated.
    """
    from lanewright.production.choice import chosen_run
    from lanewright.store.production import open_production

    if into and emit:
        raise LanewrightError("--emit changes no lane file", where="--into", remedy="leave out one of the two")
    if (onto or service or out) and not emit:
        raise LanewrightError(
            "--onto, --service and --out go with --emit", remedy="add --emit compose or --emit kubernetes"
        )
    with open_production() as store:
        record = chosen_run(store, run)
        if emit:
            from lanewright.production.emit import emit_recorded

            emitted = emit_recorded(store, record, override, emit, onto, service, out)
            output.print_warnings(emitted["warnings"])
            output.show_text(emitted, f"{out}\n" if out else emitted["text"], as_json)
            return
    request = {"command": "promote", "lane": record.lane, "run": record.id, "reason": override}
    _change(request | {"into": into and str(into.absolute())}, as_json)


def rollback(
    name: options.LaneName,
    to: options.ToRevision = None,
    reason: options.Reason = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Return a lane to an earlier revision.

    It is done in the same way as a promotion. `history` lists the revisions.
    """
    _change({"command": "rollback", "lane": options.lane_name(name), "to": to, "reason": reason}, as_json)


def _change(request: dict[str, Any], as_json: bool) -> None:
    from lanewright.production import control, offline_promotion, report

    def work(progress: Progress) -> dict[str, Any]:
        return control.ask_or_do(request, lambda: offline_promotion.change(request, progress), progress)

    make_change(work, report.change_lines, as_json)


def make_change(
    work: Callable[[Progress], dict[str, Any]], lines: Callable[[dict[str, Any]], Iterable[str]], as_json: bool
) -> None:
    with output.showing_progress("`serve` finishes what it has begun; see `lanewright history`") as progress:
        result = work(progress)
    output.show(result, lines(result), as_json)
    raise typer.Exit(1 if result["outcome"] == "failed" else 0)


def history(name: options.LaneName, as_json: output.JsonFlag = False) -> None:
    """List what changed in a lane, when, and on what evidence."""
    from lanewright.production import report
    from lanewright.production.status import chosen
    from lanewright.store.production import open_production

    name = options.lane_name(name)
    with open_production() as store:
        chosen([name], store.lanes())
        entries = store.history(name)
    output.show({"lane": name, "history": entries}, report.history_lines(entries), as_json)
