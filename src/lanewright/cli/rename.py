"""`adapter rename` and `adapter leaks`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output
from lanewright.cli.corpus import ForceFlag


def rename(
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="What `corpus build` made.")],
    out: Annotated[Path, options.out_folder("Where the renamed corpus and its map go.")],
    copies: Annotated[
        int, typer.Option(metavar="N", min=1, max=32, help="How many copies, each with other names.")
    ] = 1,
    seed: options.Seed = 0,
    force: ForceFlag = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Replace the names of people and places, and check that none leaks.

    What was found is written to DIR/names.yaml. Edit it and run this again: your edits are kept.
    """
    from lanewright.voice.rename.report import renamed, renamed_lines
    from lanewright.voice.rename.run import rename_corpus

    with output.showing_progress() as progress:
        outcome = rename_corpus(corpus, out, progress, copies=copies, seed=seed, force=force)
    output.conclude(renamed(outcome), renamed_lines, as_json)


def leaks(
    corpus: Annotated[Path, typer.Argument(metavar="RENAMED", help="What `adapter rename` made.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Texts to search, in place of the corpus.", readable=False),
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Search a renamed corpus, or any text, for the names of its books."""
    from lanewright.voice.rename.leaks import search
    from lanewright.voice.rename.report import leak_lines

    with output.showing_progress() as progress:
        found = search(corpus, files or [], progress)
    output.conclude(found.document(), leak_lines, as_json)
