"""`adapter gate`, `load`, `unload`, `export` and `card`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import options, output
from lanewright.cli.promote import make_change

_ADAPTER = "A checkpoint, a training folder (for its lowest held-out loss), or any folder that peft saved."
AdapterPath = Annotated[Path, typer.Argument(metavar="ADAPTER", help=_ADAPTER)]
LaneFile = Annotated[Path, typer.Option(metavar="LANE.yaml", help="The lane that it is meant for.", readable=False)]
ServedLane = Annotated[str, typer.Option(metavar="NAME", help="A served lane's name, or its file.")]
Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Its name on the lane. [default: its folder's]")
]
Override = Annotated[str | None, options.reason("Ship it although it has not passed the gate.")]
AtOnce = Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Requests at once.")]


def gate(
    adapters: Annotated[list[Path], typer.Argument(metavar="ADAPTER...", help=_ADAPTER)],
    lane: LaneFile,
    pairs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Its pairs. [default: those it was trained on]")
    ] = None,
    prompts: Annotated[int, typer.Option(metavar="N", min=2, max=2000, help="From the held-out chapters.")] = 200,
    voice: Annotated[float, options.number("The share of the gap to the author to close.")] = 0.5,
    copy_margin: Annotated[
        float, options.number("Samples with an 8-gram of the training text, over the author's.", most=0.9)
    ] = 0.15,
    match_margin: Annotated[
        int, typer.Option(metavar="N", min=0, help="Words by which the longest match may exceed the author's.")
    ] = 4,
    damage_margin: Annotated[
        float, options.number("Samples with a fault, over the base's: 0.15 is 15 points.", most=0.9)
    ] = 0.15,
    min_words: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Of a sample. [default: half the pairs']")
    ] = None,
    max_words: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Of a sample. [default: 5/4 of the pairs']")
    ] = None,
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
    output.conclude(document, lambda _: (line for run in runs for line in verdict_lines(run)), as_json)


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
    output.show_text(found, card_text(found).rstrip("\n") + "\n", as_json)
