"""`promote`, `rollback` and `history`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import output
from lanewright.cli.serve import LaneName, show
from lanewright.errors import LanewrightError

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, a part of it, or `last`.")]

_LONGEST_REASON = 2000
_INTERRUPTED = 130


class Form(StrEnum):
    command = "command"
    compose = "compose"
    kubernetes = "kubernetes"


def reason_option(help: str) -> Any:
    def short(reason: str | None) -> str | None:
        if reason and len(reason) > _LONGEST_REASON:
            raise LanewrightError(f"a reason may have at most {_LONGEST_REASON:,} characters", remedy="shorten it")
        return reason

    return typer.Option(metavar="REASON", help=help, callback=short)


def promote(
    run: Run,
    override: Annotated[str | None, reason_option("Go ahead although the run did not pass, or is stale.")] = None,
    emit: Annotated[
        Form | None, typer.Option(case_sensitive=False, help="Only print the change, for your own deployment.")
    ] = None,
    onto: Annotated[Path | None, typer.Option(metavar="FILE", help="The compose file or manifest to patch.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Which of its containers.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Put a passed run's change into production, without dropping a request.

    The new engine is proven again before it gets any, and the lane file is updated.
    """
    from lanewright import paths
    from lanewright.store.production import open_production

    if (onto or service) and not emit:
        raise LanewrightError("--onto and --service go with --emit", remedy="add --emit compose or --emit kubernetes")
    with open_production(paths.home()) as store:
        record = store.runs.find(run)
        if emit:
            from lanewright.production.emit import emit_recorded

            emitted = emit_recorded(store, record, override, emit.value, onto, service)
            output.print_lines((f"warning: {note}" for note in emitted["notes"]), stderr=True)
            if as_json:
                output.print_json(emitted)
            else:
                output.print_plain(emitted["text"])
            return
    _change({"command": "promote", "lane": record["lane"], "run": record["id"], "reason": override}, as_json)


def rollback(
    name: LaneName,
    to: Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="By default the one before.")] = None,
    reason: Annotated[str | None, reason_option("Why, for the history.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Return a lane to an earlier revision, in the same way as a promotion."""
    _change({"command": "rollback", "lane": name, "to": to, "reason": reason}, as_json)


def _change(request: dict[str, Any], as_json: bool) -> None:
    from lanewright.production import control, report, unserved

    with output.showing_progress() as progress:
        try:
            result = control.ask_or_do(request, lambda: unserved.change(request, progress), progress)
        except KeyboardInterrupt:
            progress.warn(f"`serve` finishes what it has begun; see `lanewright history {request['lane']}`")
            raise typer.Exit(_INTERRUPTED) from None
    show(result, report.change_lines(result), as_json)
    raise typer.Exit(1 if result["outcome"] == "failed" else 0)


def history(name: LaneName, as_json: output.JsonFlag = False) -> None:
    """List what changed in a lane, when, and on which run's evidence."""
    from lanewright import paths
    from lanewright.production import report
    from lanewright.production.status import chosen
    from lanewright.store.production import open_production

    with open_production(paths.home()) as store:
        chosen([name], store.lanes())
        entries = store.history(name)
    show({"lane": name, "history": entries}, report.history_lines(entries), as_json)
