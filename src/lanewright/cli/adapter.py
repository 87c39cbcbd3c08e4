"""`adapter`: from a corpus to pairs and a trained LoRA. The commands that judge and ship one are mounted here too."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output, rename, ship
from lanewright.cli.help import group
from lanewright.cli.ship import AtOnce
from lanewright.errors import LanewrightError


def pairs(
    corpus: Annotated[Path, typer.Argument(metavar="RENAMED", help="What `adapter rename` made.")],
    out: Annotated[Path, options.out_folder("Where the pairs go.")],
    lane: Annotated[
        Path | None, typer.Option(metavar="LANE.yaml", help="The lane that writes the beats.", readable=False)
    ] = None,
    url: options.Url = None,
    raw: Annotated[bool, typer.Option("--raw", help="No beats: train on the text as it runs.")] = False,
    examples: Annotated[int | None, typer.Option(metavar="N", min=1, help="To train on. [default: all]")] = None,
    held_out_examples: Annotated[
        int, typer.Option(metavar="N", min=1, help="Held-out passages that get a beat.")
    ] = 200,
    min_words: Annotated[int, typer.Option(metavar="N", min=10, help="Of a passage.")] = 50,
    max_words: Annotated[int, typer.Option(metavar="N", max=20_000, help="Of a passage.")] = 200,
    context_share: Annotated[float, options.number("The share that is given the paragraphs before.", 0, 1)] = 0.3,
    seed: options.Seed = 0,
    concurrency: AtOnce = 1,
    model: options.Model = None,
    api_key_env: options.KeyVariable = None,
    timeout: options.Timeout = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Make the examples to train on: beat → passage.

    A model, at --lane or --url, writes a one-sentence beat for each passage. If it is interrupted, the same command
    goes on where it stopped.
    """
    from lanewright.config.load import load_lane
    from lanewright.production.own_gateway import with_gateway_key
    from lanewright.servers import remote
    from lanewright.voice import report
    from lanewright.voice.pairs.folder import Settings
    from lanewright.voice.pairs.make import make_pairs

    if bool(lane) + bool(url) + raw != 1:
        raise LanewrightError("pairs need one of --lane, --url and --raw", remedy="say which model writes the beats")
    if (model or api_key_env or timeout) and not url:
        raise LanewrightError("--model, --api-key-env and --timeout are for a URL", remedy="leave them out")
    server = remote.server_at(url, api_key_env, model, None, timeout or options.TIMEOUT) if url else None
    writer = with_gateway_key(server) if server else load_lane(lane) if lane else None
    settings = Settings(raw, seed, examples, held_out_examples, min_words, max_words, context_share)
    with output.showing_progress("the same command goes on from here") as progress:
        made = report.pairs(make_pairs(corpus, out, writer, settings, concurrency, progress))
    output.show(made, report.pairs_lines(made), as_json)


def train(
    pairs: Annotated[Path, typer.Argument(metavar="PAIRS", help="What `adapter pairs` made.")],
    base: Annotated[str, typer.Option(metavar="MODEL", help="A hub id, a folder of safetensors, or a lane file.")],
    out: Annotated[Path, options.out_folder("Where the checkpoints go. It names the adapter.")],
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Of training. [default: one pass over the pairs]")
    ] = None,
    save_every: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Evaluate and save. [default: an eighth of the steps]")
    ] = None,
    batch: Annotated[int, typer.Option(metavar="N", min=1, max=4096, help="Examples in a step.")] = 8,
    learning_rate: Annotated[float, options.number("At its peak.", 1e-9, 1)] = 2e-4,
    rank: Annotated[int, typer.Option(metavar="N", min=1, max=512, help="Of the LoRA.")] = 16,
    alpha: Annotated[int | None, typer.Option(metavar="N", min=1, help="Its scale. [default: twice the rank]")] = None,
    dropout: Annotated[float, options.number("On the LoRA's input.", 0, 0.9)] = 0.05,
    max_tokens: Annotated[int, options.tokens("Of one example.", least=16)] = 1024,
    eval_examples: Annotated[int, typer.Option(metavar="N", min=1, help="Held-out passages in each loss.")] = 100,
    seed: options.Seed = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, or a GPU's number.")] = "auto",
    corpus: Annotated[Path | None, typer.Option(metavar="DIR", help="The renamed corpus, if it has moved.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Train a LoRA, and keep a checkpoint at every evaluation.

    Needs the train extra. The same command resumes it from its last checkpoint.
    """
    from lanewright.voice import report
    from lanewright.voice.pairs.folder import open_pairs
    from lanewright.voice.train.record import TrainingSettings
    from lanewright.voice.train.run import train

    data = open_pairs(pairs)
    steps = steps or -(-len(data.train) // batch)
    every, alpha = save_every or -(-steps // 8), alpha or 2 * rank
    settings = TrainingSettings(
        steps, every, batch, learning_rate, rank, alpha, dropout, max_tokens, eval_examples, seed
    )
    with output.showing_progress("the same command resumes from the last checkpoint") as progress:
        done = train(data, base, out, settings, device.strip().lower(), corpus, progress)
    output.show(done, report.training_lines(done), as_json)


app = group(
    "Give a lane an author's voice, as a gated and proven LoRA.",
    rename.rename,
    rename.leaks,
    pairs,
    train,
    ship.gate,
    ship.load,
    ship.unload,
    ship.export,
    ship.card,
)
