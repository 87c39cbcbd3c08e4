"""`adapter gate`, `load`, `unload`, `export` and `card`."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import output
from lanewright.cli.promote import reason_option
from lanewright.cli.serve import show
from lanewright.errors import LanewrightError
from lanewright.progress import Progress

_ADAPTER = "A checkpoint, a training folder (for its lowest held-out loss), or any folder that peft saved."
AdapterPath = Annotated[Path, typer.Argument(metavar="ADAPTER", help=_ADAPTER)]
LaneFile = Annotated[Path, typer.Option(metavar="LANE.yaml", help="The lane that it is meant for.", readable=False)]
ServedLane = Annotated[str, typer.Option(metavar="NAME", help="A served lane's name, or its file.")]
Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="[default: the adapter's folder's]")]
Override = Annotated[str | None, reason_option("Ship it although it has not passed the gate.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="For all that is random.")]
AtOnce = Annotated[int, typer.Option(metavar="N", min=1, max=256, help="Requests at once.")]

_INTERRUPTED = 130


def require_finite(**options: float) -> None:
    for name in (name for name, value in options.items() if not math.isfinite(value)):
        raise LanewrightError("this is not a number", where=f"--{name.replace('_', '-')}", remedy="give one")


def gate(
    adapters: Annotated[list[Path], typer.Argument(metavar="ADAPTER...", help=_ADAPTER)],
    lane: LaneFile,
    pairs: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: those it was trained on]")] = None,
    prompts: Annotated[int, typer.Option(metavar="N", min=2, max=2000, help="From the held-out chapters.")] = 200,
    voice: Annotated[float, typer.Option(metavar="X", help="The share of the gap to the author to close.")] = 0.5,
    copy_margin: Annotated[
        float,
        typer.Option(metavar="X", max=0.9, help="Samples with an 8-gram of the training text, over the author's."),
    ] = 0.15,
    match_margin: Annotated[
        int, typer.Option(metavar="N", min=0, help="Words by which the longest match may exceed the author's.")
    ] = 4,
    damage_margin: Annotated[
        float, typer.Option(metavar="X", max=0.9, help="Samples with a fault, over the base's: 0.15 is 15 points.")
    ] = 0.15,
    min_words: Annotated[int | None, typer.Option(metavar="N", min=1, help="[default: half the pairs']")] = None,
    max_words: Annotated[int | None, typer.Option(metavar="N", min=1, help="[default: 5/4 of the pairs']")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", min=1, help="Where a sample is cut off.")] = None,
    temperature: Annotated[float, typer.Option(metavar="X", min=0, max=2)] = 0.8,
    seed: Seed = 0,
    concurrency: AtOnce = 1,
    as_json: output.JsonFlag = False,
) -> None:
    """Judge adapters on a twin, each against the base model: voice, not copied, no damage.

    Each is stored as a run of its own. With several, the exit code is that of the best.
    """
    from lanewright.adapters.gate.generate import Sampling
    from lanewright.adapters.gate.judge import Judge
    from lanewright.adapters.gate.rule import material_of, rule_for
    from lanewright.adapters.gate.run import pairs_of, run_gate
    from lanewright.adapters.lora.weights import open_adapter
    from lanewright.canary.report.terminal import verdict_lines
    from lanewright.serving.lanes.load import load_lane

    shares = {"voice": voice, "copy_margin": copy_margin, "damage_margin": damage_margin}
    sizes = {"match_margin": match_margin, "min_words": min_words, "max_words": max_words, "max_tokens": max_tokens}
    require_finite(**shares, temperature=temperature)
    twin = load_lane(lane)
    with output.showing_progress() as progress:
        candidates = [open_adapter(path, progress) for path in adapters]
        data = pairs_of(candidates, pairs)
        judge = Judge(rule_for(data, shares | sizes), material_of(data, prompts))
        runs = run_gate(twin, candidates, data, judge, Sampling(seed, temperature, concurrency), progress)
    best = min((run["verdict"] for run in runs), key=["pass", "inconclusive", "fail"].index)
    document = runs[0] if len(adapters) == 1 else {"verdict": best, "runs": runs}
    output.conclude(document, lambda _: (line for run in runs for line in verdict_lines(run)), as_json)


def _change(work: Callable[[Progress], dict[str, Any]], as_json: bool) -> None:
    from lanewright.adapters.report import change_lines

    with output.showing_progress() as progress:
        try:
            result = work(progress)
        except KeyboardInterrupt:
            progress.warn("`serve` finishes what it has begun; see `lanewright history`")
            raise typer.Exit(_INTERRUPTED) from None
    show(result, change_lines(result), as_json)
    raise typer.Exit(1 if result["outcome"] == "failed" else 0)


def load(
    adapter: AdapterPath,
    lane: ServedLane,
    name: Name = None,
    override: Override = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Offer an adapter on a served lane, as the model LANE:NAME, once it is proven to change the output.

    LANE itself stays the base model. No request is dropped, and the lane file is updated.
    """
    from lanewright.adapters.lora import ship
    from lanewright.adapters.lora.weights import open_adapter

    _change(lambda progress: ship.load(open_adapter(adapter, progress), lane, name, override, progress), as_json)


def unload(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The adapter's name on the lane.")],
    lane: ServedLane,
    as_json: output.JsonFlag = False,
) -> None:
    """Take an adapter off a served lane."""
    from lanewright.adapters.lora import ship

    _change(lambda progress: ship.unload(name, lane, progress), as_json)


def export(
    adapter: AdapterPath,
    lane: LaneFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets NAME.gguf, or for vLLM a folder NAME.")] = Path(),
    name: Name = None,
    override: Override = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Write an adapter in the form that a lane's engine reads, for a canary or a server of your own."""
    from lanewright.adapters.lora.ship import export_for
    from lanewright.adapters.lora.weights import open_adapter
    from lanewright.serving.lanes.load import load_lane

    with output.showing_progress() as progress:
        made = export_for(open_adapter(adapter, progress), load_lane(lane), out, name, override, progress)
    show(made, [made["path"]], as_json)


def card(adapter: AdapterPath, as_json: output.JsonFlag = False) -> None:
    """Print an adapter's card: its sources, training, gate verdicts, and any reason that it shipped without a pass."""
    from lanewright.adapters.lora.card import card_of, card_text
    from lanewright.adapters.lora.weights import open_adapter

    with output.showing_progress() as progress:
        found = card_of(open_adapter(adapter, progress))
    show(found, card_text(found).splitlines(), as_json)
