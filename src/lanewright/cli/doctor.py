"""`doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright import __version__
from lanewright.cli import output


def doctor(
    lanes: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[LANE.yaml]...", readable=False, help="Also look for these lanes' builds and models."),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Check devices, engines, caches and the store.

    Each problem comes with a remedy, and only an error fails. Nothing is changed, booted or downloaded.
    """
    from lanewright.upkeep.doctor import examine
    from lanewright.upkeep.report import doctor_lines

    output.conclude(examine(lanes or [], __version__), doctor_lines, as_json)
