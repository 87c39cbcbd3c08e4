"""How the two sides answered the user's own requests: in sum, and the replies that differ most."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lanewright.compare.report.tables import Table
from lanewright.compare.report.words import UNKNOWN, number
from lanewright.compare.run import Run

_MEASURES: dict[str, Callable[[Mapping[str, Any]], str]] = {
    "finish reasons": lambda side: ", ".join(
        f"{name} {count}" for name, count in sorted(side["finish_reasons"].items())
    ),
    "with calls": lambda side: str(side["with_calls"]),
    "refused": lambda side: str(side["refused"]),
    "median tokens": lambda side: number(side["output_tokens"] and side["output_tokens"]["p50"]),
    "prompt tokens cached": lambda side: UNKNOWN if side["cached_share"] is None else f"{side['cached_share']:.0%}",
}


def reply_tables(run: Run) -> Iterator[Table]:
    """Yield tables that hold none of the user's text."""
    if sides := run.figures.get("workload_replies"):
        faults = sorted({fault for side in sides.values() for fault in side["faults"]})
        rows = [[fault, *(str(side["faults"].get(fault, 0)) for side in sides.values())] for fault in faults]
        rows += [[name, *map(text, sides.values())] for name, text in _MEASURES.items()]
        yield Table("Replies to your requests", ["", *sides], rows)
    if (replay := run.replay) and replay.differing:
        rows = [[each.change, each.baseline, each.candidate, each.route, each.where] for each in replay.differing]
        notes = [f"{replay.same} of {replay.replies} replies are the same on both sides"]
        if not has_text(run):
            notes.append("to read them, use --keep-replies for the run and --replies for its report")
        yield Table(
            "The replies that differ most", ["change", "baseline", "candidate", "route", "request"], rows, notes
        )


def has_text(run: Run) -> bool:
    return bool(run.replay and any(each.text for each in run.replay.differing))


def without_text(run: Run) -> Run:
    """Return the run as it may be shared."""
    if not run.replay:
        return run
    differing = tuple(replace(each, text=None) for each in run.replay.differing)
    return run.model_copy(update={"replay": replace(run.replay, differing=differing)})
