"""`corpus build` and `corpus verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output
from lanewright.cli.help import group

ForceFlag = Annotated[bool, typer.Option("--force", help="Replace chapters in DIR even if they were edited.")]


def build(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Books as text, Markdown, HTML or EPUB.", readable=False)
    ],
    out: Annotated[Path, options.out_folder("Where the corpus goes.")],
    hold_out: Annotated[float, typer.Option(metavar="SHARE", help="Of each work's chapters, from 0 to 1.")] = 0.1,
    seed: options.Seed = 0,
    rights: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Your right to use the books that do not state their own.")
    ] = None,
    force: ForceFlag = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Turn books into clean chapters, and hold some out.

    Boilerplate, contents, and front and back matter are left out. The books are only read.
    """
    from lanewright.voice import report
    from lanewright.voice.corpus.build import build_corpus

    with output.showing_progress() as progress:
        manifest = build_corpus(files, out, progress, hold_out=hold_out, seed=seed, rights=rights, force=force)
    output.conclude(report.built(manifest, out), report.built_lines, as_json)


def verify(
    corpus: Annotated[Path, typer.Argument(metavar="DIR", help="A corpus, renamed or not.")],
    sources: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the books are now, if they have moved.")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Check a corpus against its manifest, and make it again from its books."""
    from lanewright.voice import report
    from lanewright.voice.corpus.folder import read_manifest
    from lanewright.voice.verify import verify_corpus

    manifest = read_manifest(corpus)
    with output.showing_progress() as progress:
        checks = verify_corpus(corpus, manifest, sources, progress)
    output.conclude(report.verified(manifest, corpus, checks), report.verified_lines, as_json)


app = group("Turn books into a clean corpus, and check it.", build, verify)
