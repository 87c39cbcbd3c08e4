"""`disk`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output


def disk(
    free: Annotated[bool, typer.Option("--free", help="Remove what is listed as unneeded.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --free, only show what would go.")] = False,
    older_than: Annotated[
        int, typer.Option(metavar="DAYS", min=0, max=100_000, show_default=False, help="Keep what was used since.")
    ] = 0,
    keep: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="LANE.yaml", readable=False, help="Keep what a lane that has never run needs. May be repeated."
        ),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Show what takes disk space, and free some.

    --free removes only builds, models and packages that can be fetched again, and that no lane file, rollback, parked
    or passed run, psyche or running command needs. Runs, journals, lives and adapters are never removed.
    """
    from lanewright.upkeep.disk import survey
    from lanewright.upkeep.report import disk_lines

    with output.showing_progress("run it again to finish") as progress:
        found = survey(progress, free=free and not dry_run, keep=keep or [], older_than_days=older_than)
    output.conclude(found, disk_lines, as_json)
