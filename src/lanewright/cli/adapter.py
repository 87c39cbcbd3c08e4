"""`adapter`: from a corpus to pairs and a trained LoRA. The commands that judge and ship one are mounted here too."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import output, rename, ship
from lanewright.cli.bench import KeyVariable, Model
from lanewright.cli.serve import show
from lanewright.cli.ship import AtOnce, Seed
from lanewright.errors import LanewrightError


def pairs(
    corpus: Annotated[Path, typer.Argument(metavar="RENAMED", help="What `adapter rename` made.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the pairs go.")],
    by: Annotated[
        str | None, typer.Option(metavar="TARGET", help="Who writes the beats: a lane file, or a server's URL.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="No beats: train on the text as it runs.")] = False,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Examples to train on. [default: all]")] = None,
    held_out: Annotated[int, typer.Option(metavar="N", min=1, help="Held-out passages that get a beat.")] = 200,
    min_words: Annotated[int, typer.Option(metavar="N", min=10, help="Of a passage.")] = 50,
    max_words: Annotated[int, typer.Option(metavar="N", max=20_000, help="Of a passage.")] = 200,
    context_share: Annotated[
        float, typer.Option(metavar="X", min=0, max=1, help="The share that is given the paragraphs before.")
    ] = 0.3,
    seed: Seed = 0,
    concurrency: AtOnce = 1,
    model: Model = None,
    api_key_env: KeyVariable = None,
    timeout: Annotated[int, typer.Option(metavar="S", min=1, max=86_400, help="Seconds for a request to a URL.")] = 600,
    as_json: output.JsonFlag = False,
) -> None:
    """Have a model write a one-sentence beat for each passage, to train on beat → passage.

    If it is interrupted, the same command goes on where it stopped.
    """
    from lanewright.adapters import report
    from lanewright.adapters.pairs.folder import Settings
    from lanewright.adapters.pairs.make import make_pairs
    from lanewright.measure import remote
    from lanewright.serving.lanes.load import load_lane

    if bool(by) == raw:
        raise LanewrightError("pairs need either --by or --raw", remedy="name a lane file or a URL to write the beats")
    ship.require_finite(context_share=context_share)
    server = remote.server_at(by, api_key_env, model, None, timeout) if by and remote.looks_like_url(by) else None
    if (model or api_key_env) and not server:
        raise LanewrightError("--model and --api-key-env are for a URL", remedy="leave them out")
    writer = server or (load_lane(Path(by)) if by else None)
    settings = Settings(raw, seed, limit, held_out, min_words, max_words, context_share)
    with output.showing_progress("the same command goes on from here") as progress:
        made = report.pairs(make_pairs(corpus, out, writer, settings, concurrency, progress))
    show(made, report.pairs_lines(made), as_json)


def train(
    pairs: Annotated[Path, typer.Argument(metavar="PAIRS", help="What `adapter pairs` made.")],
    base: Annotated[str, typer.Option(metavar="MODEL", help="A hub id, a folder of safetensors, or a lane file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the checkpoints go. It names the adapter.")],
    steps: Annotated[int | None, typer.Option(metavar="N", min=1, help="[default: one pass over the pairs]")] = None,
    save_every: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Evaluate and save. [default: an eighth of the steps]")
    ] = None,
    batch: Annotated[int, typer.Option(metavar="N", min=1, max=4096, help="Examples in a step.")] = 8,
    learning_rate: Annotated[float, typer.Option(metavar="X", min=1e-9, max=1, help="At its peak.")] = 2e-4,
    rank: Annotated[int, typer.Option(metavar="N", min=1, max=512)] = 16,
    alpha: Annotated[int | None, typer.Option(metavar="N", min=1, help="[default: twice the rank]")] = None,
    dropout: Annotated[float, typer.Option(metavar="X", min=0, max=0.9)] = 0.05,
    max_tokens: Annotated[int, typer.Option(metavar="N", min=16, help="Of one example.")] = 1024,
    eval_examples: Annotated[int, typer.Option(metavar="N", min=1, help="Held-out passages in each loss.")] = 100,
    seed: Seed = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, or a GPU's number.")] = "auto",
    corpus: Annotated[Path | None, typer.Option(metavar="DIR", help="The renamed corpus, if it has moved.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Train a LoRA, and keep a checkpoint at every evaluation. Needs the train extra.

    The same command resumes it from its last checkpoint.
    """
    from lanewright.adapters import report
    from lanewright.adapters.pairs.folder import open_pairs
    from lanewright.adapters.train.record import Settings
    from lanewright.adapters.train.run import train

    ship.require_finite(learning_rate=learning_rate, dropout=dropout)
    data = open_pairs(pairs)
    steps = steps or -(-len(data.train) // batch)
    every, alpha = save_every or -(-steps // 8), alpha or 2 * rank
    settings = Settings(steps, every, batch, learning_rate, rank, alpha, dropout, max_tokens, eval_examples, seed)
    with output.showing_progress("the same command resumes from the last checkpoint") as progress:
        done = train(data, base, out, settings, device.strip().lower(), corpus, progress)
    show(done, report.training_lines(done), as_json)


app = typer.Typer(help="Give a lane an author's voice: from a corpus to a gated, proven LoRA.", no_args_is_help=True)
for command in (*rename.COMMANDS, pairs, train, ship.gate, ship.load, ship.unload, ship.export, ship.card):
    app.command()(command)
