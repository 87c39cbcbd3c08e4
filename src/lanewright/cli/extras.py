"""The options that `canary`, `compare` and `bench` share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lanewright.cli import options, output
from lanewright.errors import LanewrightError
from lanewright.progress import Progress

if TYPE_CHECKING:
    from lanewright.checks.plan import Plan

_MOST_LEVELS, _MOST_USERS, _MOST_RATE, _LEAST_RATE = 32, 4096, 10_000, 0.001

Material = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        readable=False,
        help="Measure recall on this text, JSONL of conversations, or folder, at the full context. May be repeated.",
    ),
]
Quick = Annotated[bool, typer.Option("--quick", help="Skip the request at the candidate's full context.")]
TimeLimit = Annotated[
    int | None,
    typer.Option(
        metavar="SECONDS",
        min=1,
        max=604_800,
        help="Stop after this long; what is undecided is inconclusive. [default: stated at the start]",
    ),
]
Fresh = Annotated[
    bool, typer.Option("--fresh", help="Reuse no earlier samples, and do not carry on from a run that was stopped.")
]
Only = Annotated[
    Literal["quality", "speed", "settings"] | None,
    typer.Option(
        metavar="PART",
        case_sensitive=False,
        help="Run only quality, speed or settings. Such a run cannot be promoted without an override.",
    ),
]
Load = Annotated[bool, typer.Option("--load", help="Also sweep concurrency and arrival rate.")]
MaxInputTokens = Annotated[int | None, options.tokens("Measure recall at this depth.")]
RecallStyle = Annotated[
    Literal["completion", "question"],
    typer.Option(metavar="STYLE", case_sensitive=False, help="completion, or for a capable model question."),
]
WorkloadFile = Annotated[
    str | None,
    typer.Option(metavar="LOG", help="Replay your requests: a log's file or folder, `recorded`, or `recorded:LANE`."),
]
Arrivals = Annotated[
    float | None,
    typer.Option(metavar="X", help="Replay the workload at its arrival times, X times as fast, for tail latency."),
]
KeepReplies = Annotated[
    bool, typer.Option("--keep-replies", help="Keep in the run the text of the workload's replies that differ most.")
]
Concurrency = Annotated[
    str | None, typer.Option(metavar="N,…", help="Sweep these numbers of requests at once. [default: 1,2,4,8]")
]
Rate = Annotated[
    str | None,
    typer.Option(metavar="R,…", help="Sweep these arrivals a second, or none. [default: 50% and 90% of capacity]"),
]
Requests = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=100_000, help="Requests at each level of the sweep.")
]


@contextmanager
def showing_comparison(as_json: bool, fresh: bool = False) -> Iterator[Progress]:
    """Show the progress of comparisons. After Ctrl-C, show what they had found, and how to carry on."""
    from lanewright.compare.loop import RunInterrupted
    from lanewright.compare.report.terminal import verdict_lines

    again = "the same command" + " without --fresh" * fresh
    try:
        with output.showing_progress(f"{again} carries on from the quality samples so far") as progress:
            yield progress
    except RunInterrupted as stop:
        documents = [run.document() for run in stop.runs]
        lines = (line for run in stop.runs for line in ("", *verdict_lines(run)))
        output.show({"verdict": None, "runs": documents} if stop.runs[-1].series else documents[0], lines, as_json)
        raise


def read_plan(
    material: list[Path] | None,
    max_input_tokens: int | None,
    recall_style: Literal["completion", "question"],
    workload: str | None,
    concurrency: str | None,
    rate: str | None,
    requests: int | None,
    load: bool = False,
    *,
    lane: str | None = None,
    arrivals: float | None = None,
    keep_replies: bool = False,
) -> Plan:
    """`lane` is the one whose recording `--workload recorded` means."""
    from lanewright.checks.plan import LoadPlan, Plan
    from lanewright.workloads.material import read_material
    from lanewright.workloads.replay import read_workload

    if arrivals is not None and not _LEAST_RATE <= arrivals <= _MOST_RATE:
        raise LanewrightError(f"cannot use {arrivals:g}", where="--arrivals", remedy="write 1, or 2 for twice the rate")
    sweep = None
    if load or (concurrency, rate, requests) != (None, None, None):
        users = LoadPlan.concurrency if concurrency is None else _levels(concurrency, "--concurrency", 1, _MOST_USERS)
        if any(level % 1 for level in users):
            raise LanewrightError("these must be whole numbers", where="--concurrency", remedy="write 1,4,16")
        rates = (
            None if rate is None else () if rate.lower() == "none" else _levels(rate, "--rate", _LEAST_RATE, _MOST_RATE)
        )
        sweep = LoadPlan(tuple(map(int, users)), rates, requests)
    return Plan(
        material=read_material(material) if material else None,
        max_input_tokens=max_input_tokens,
        recall_style=recall_style,
        workload=read_workload(workload, lane) if workload else None,
        arrivals=arrivals,
        keep_replies=keep_replies,
        load=sweep,
    )


def _levels(text: str, option: str, least: float, most: float) -> tuple[float, ...]:
    try:
        levels = sorted({float(part) for part in text.replace(",", " ").split()})
    except ValueError:
        levels = [math.nan]
    if not (0 < len(levels) <= _MOST_LEVELS and all(least <= level <= most for level in levels)):
        remedy = f"give up to {_MOST_LEVELS} numbers from {least:g} to {most:,}, such as 1,4,16"
        raise LanewrightError(f"cannot use {text[:40]!r}", where=option, remedy=remedy)
    return tuple(levels)
