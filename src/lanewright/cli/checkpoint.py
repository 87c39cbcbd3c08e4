"""`checkpoint diff`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output
from lanewright.cli.help import group


def diff(
    baseline: Annotated[Path, typer.Argument(metavar="A", help="The baseline: a safetensors folder or a GGUF.")],
    candidate: Annotated[Path, typer.Argument(metavar="B", help="The checkpoint to check.")],
    scan_nan: Annotated[
        bool, typer.Option("--scan-nan", help="Also read B's weights, looking for NaN and infinity.")
    ] = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Compare two checkpoints from their headers, and flag what B has lost or broken."""
    from lanewright.voice.checkpoint.diff import diff_checkpoints, diff_lines

    with output.showing_progress() as progress:
        document = diff_checkpoints(baseline, candidate, progress, scan=scan_nan)
    output.conclude(document, diff_lines, as_json)


app = group("Check a checkpoint before it takes GPU time.", diff)
