"""`adapter`: from a corpus to a LoRA that is trained, judged and shipped."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import options, output
from lanewright.cli.corpus import ForceFlag
from lanewright.cli.help import group
from lanewright.cli.promote import make_change
from lanewright.errors import LanewrightError


def _count(help: str, least: int = 1, most: int | None = None) -> Any:
    return typer.Option(metavar="N", min=least, max=most, help=help)


_ADAPTER = "A checkpoint, a training folder (for its lowest held-out loss), or any folder that peft saved."
AdapterPath = Annotated[Path, typer.Argument(metavar="ADAPTER", help=_ADAPTER)]
LaneFile = Annotated[Path, typer.Option(metavar="LANE.yaml", help="The lane that it is meant for.", readable=False)]
ServedLane = Annotated[str, typer.Option(metavar="NAME", help="A served lane's name, or its file.")]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Its name on the lane. [default: its folder's]")
]
Override = Annotated[str | None, options.reason("Ship it although it has not passed the gate.")]
AtOnce = Annotated[int, _count("Requests at once.", most=256)]


def rename(
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS", help="What `corpus build` made.")],
    out: Annotated[Path, options.out_folder("Where the renamed corpus and its map go.")],
    copies: Annotated[int, _count("How many copies, each with other names.", most=32)] = 1,
    seed: options.Seed = 0,
    force: ForceFlag = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Replace the names of people and places, and check that none leaks.

    What was found is written to DIR/names.yaml. Edit it and run this again: your edits are kept.
    """
    from lanewright.voice.rename.run import rename_corpus
    from lanewright.voice.report import renamed, renamed_lines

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
    from lanewright.voice.report import leak_lines

    with output.showing_progress() as progress:
        found = search(corpus, files or [], progress)
    output.conclude(found.document(), leak_lines, as_json)


def pairs(
    corpus: Annotated[Path, typer.Argument(metavar="RENAMED", help="What `adapter rename` made.")],
    out: Annotated[Path, options.out_folder("Where the pairs go.")],
    lane: Annotated[
        Path | None, typer.Option(metavar="LANE.yaml", help="The lane that writes the beats.", readable=False)
    ] = None,
    url: options.Url = None,
    raw: Annotated[bool, typer.Option("--raw", help="No beats: train on the text as it runs.")] = False,
    examples: Annotated[int | None, _count("To train on. [default: all]")] = None,
    held_out_examples: Annotated[int, _count("Held-out passages that get a beat.")] = 200,
    min_words: Annotated[int, _count("Of a passage.", least=10)] = 50,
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
    from lanewright.servers import url as remote
    from lanewright.voice import report
    from lanewright.voice.pairs.folder import PairSettings
    from lanewright.voice.pairs.make import make_pairs

    if bool(lane) + bool(url) + raw != 1:
        raise LanewrightError("pairs need one of --lane, --url and --raw", remedy="say which model writes the beats")
    if (model or api_key_env or timeout) and not url:
        raise LanewrightError("--model, --api-key-env and --timeout are for a URL", remedy="leave them out")
    server = remote.endpoint_at(url, api_key_env, model, None, timeout or options.TIMEOUT) if url else None
    writer = with_gateway_key(server) if server else load_lane(lane) if lane else None
    settings = PairSettings(raw, seed, examples, held_out_examples, min_words, max_words, context_share)
    with output.showing_progress("the same command goes on from here") as progress:
        made = report.pairs(make_pairs(corpus, out, writer, settings, concurrency, progress))
    output.show(made, report.pairs_lines(made), as_json)


def train(
    pairs: Annotated[Path, typer.Argument(metavar="PAIRS", help="What `adapter pairs` made.")],
    base: Annotated[str, typer.Option(metavar="MODEL", help="A hub id, a folder of safetensors, or a lane file.")],
    out: Annotated[Path, options.out_folder("Where the checkpoints go. It names the adapter.")],
    steps: Annotated[int | None, _count("Of training. [default: one pass over the pairs]")] = None,
    save_every: Annotated[int | None, _count("Evaluate and save. [default: an eighth of the steps]")] = None,
    batch: Annotated[int, _count("Examples in a step.", most=4096)] = 8,
    learning_rate: Annotated[float, options.number("At its peak.", 1e-9, 1)] = 2e-4,
    rank: Annotated[int, _count("Of the LoRA.", most=512)] = 16,
    alpha: Annotated[int | None, _count("Its scale. [default: twice the rank]")] = None,
    dropout: Annotated[float, options.number("On the LoRA's input.", 0, 0.9)] = 0.05,
    max_tokens: Annotated[int, options.tokens("Of one example.", least=16)] = 1024,
    eval_examples: Annotated[int, _count("Held-out passages in each loss.")] = 100,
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


def gate(
    adapters: Annotated[list[Path], typer.Argument(metavar="ADAPTER...", help=_ADAPTER)],
    lane: LaneFile,
    pairs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Its pairs. [default: those it was trained on]")
    ] = None,
    prompts: Annotated[int, _count("From the held-out chapters.", least=2, most=2000)] = 200,
    voice: Annotated[float, options.number("The share of the gap to the author to close.")] = 0.5,
    copy_margin: Annotated[
        float, options.number("Samples with an 8-gram of the training text, over the author's.", most=0.9)
    ] = 0.15,
    match_margin: Annotated[int, _count("Words by which the longest match may exceed the author's.", least=0)] = 4,
    damage_margin: Annotated[
        float, options.number("Samples with a fault, over the base's: 0.15 is 15 points.", most=0.9)
    ] = 0.15,
    min_words: Annotated[int | None, _count("Of a sample. [default: half the pairs']")] = None,
    max_words: Annotated[int | None, _count("Of a sample. [default: 5/4 of the pairs']")] = None,
    max_tokens: Annotated[int | None, options.tokens("Where a sample is cut off.", least=1)] = None,
    temperature: Annotated[float, options.number("Of the samples.", 0, 2)] = 0.8,
    seed: options.Seed = 0,
    concurrency: AtOnce = 1,
    as_json: output.JsonFlag = False,
) -> None:
    """Judge adapters on a twin: voice, not copied, no damage.

    Each is compared with the base model, and stored as a run of its own. With several, the exit code is the best.
    """
    from lanewright.compare.report.terminal import verdict_lines
    from lanewright.compare.run import load_run
    from lanewright.config.load import load_lane
    from lanewright.voice.gate.generate import Sampling
    from lanewright.voice.gate.judge import AdapterJudge
    from lanewright.voice.gate.rule import gate_texts, rule_for
    from lanewright.voice.gate.run import pairs_of, run_gate
    from lanewright.voice.lora.weights import open_adapter

    shares = {"voice": voice, "copy_margin": copy_margin, "damage_margin": damage_margin}
    sizes = {"match_margin": match_margin, "min_words": min_words, "max_words": max_words, "max_tokens": max_tokens}
    twin = load_lane(lane)
    with output.showing_progress() as progress:
        candidates = [open_adapter(path, progress) for path in adapters]
        data = pairs_of(candidates, pairs)
        judge = AdapterJudge(rule_for(data, shares | sizes), gate_texts(data, prompts))
        runs = run_gate(twin, candidates, data, judge, Sampling(seed, temperature, concurrency), progress)
    best = min((run["verdict"] for run in runs), key=["pass", "inconclusive", "fail"].index)
    document = runs[0] if len(adapters) == 1 else {"verdict": best, "runs": runs}
    output.conclude(document, lambda _: (line for run in runs for line in verdict_lines(load_run(run))), as_json)


def load(
    adapter: AdapterPath,
    lane: ServedLane,
    name: Name = None,
    override: Override = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Offer an adapter on a served lane, as the model LANE:NAME.

    It is first proven to change the output. LANE itself stays the base model. No request is dropped, and the lane file
    is updated.
    """
    from lanewright.voice.lora import ship
    from lanewright.voice.lora.weights import open_adapter
    from lanewright.voice.report import change_lines

    make_change(
        lambda progress: ship.load(open_adapter(adapter, progress), lane, name, override, progress),
        change_lines,
        as_json,
    )


def unload(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The adapter's name on the lane.")],
    lane: ServedLane,
    as_json: output.JsonFlag = False,
) -> None:
    """Take an adapter off a served lane."""
    from lanewright.voice.lora import ship
    from lanewright.voice.report import change_lines

    make_change(lambda progress: ship.unload(name, lane, progress), change_lines, as_json)


def export(
    adapter: AdapterPath,
    lane: LaneFile,
    out: Annotated[Path, options.out_folder("Gets NAME.gguf, or for vLLM a folder NAME.")] = Path(),
    name: Name = None,
    override: Override = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Write an adapter in the form that a lane's engine reads.

    This is for a canary, or a server of your own.
    """
    from lanewright.config.load import load_lane
    from lanewright.voice.lora.ship import export_for
    from lanewright.voice.lora.weights import open_adapter

    with output.showing_progress() as progress:
        made = export_for(open_adapter(adapter, progress), load_lane(lane), out, name, override, progress)
    output.show(made, [made["path"]], as_json)


def card(adapter: AdapterPath, as_json: output.JsonFlag = False) -> None:
    """Print an adapter's card.

    It has its sources, training, gate verdicts, and any reason that it shipped without a pass.
    """
    from lanewright.voice.lora.card import card_of, card_text
    from lanewright.voice.lora.weights import open_adapter

    with output.showing_progress() as progress:
        found = card_of(open_adapter(adapter, progress))
    output.show_text(found, card_text(found), as_json)


app = group(
    "Give a lane an author's voice, as a gated and proven LoRA.",
    rename,
    leaks,
    pairs,
    train,
    gate,
    load,
    unload,
    export,
    card,
)
