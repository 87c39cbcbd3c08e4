"""A run's figures as tables of text, which the terminal, Markdown and HTML each draw in their own way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.checks.load.gauges import HOW_TO_KNOW
from lanewright.checks.load.sweep import errors_text, label_of
from lanewright.checks.result import Estimate, Gain
from lanewright.compare.run import Run, SeriesRow
from lanewright.store.runs import Record

BySide = Mapping[str, Any]  # a figure's data for the baseline and the candidate, or under "" for a lone server
UNKNOWN = "unknown"
_ALIKE = 1.25  # an interval that holds 1 and reaches farther than this shows only noise
_UNITS = {"tokens": ("tokens", 1), "bytes": ("MiB", 1 << 20), "seconds": ("s", 1), "tokens_per_second": ("tokens/s", 1)}


@dataclass(frozen=True)
class Table:
    """Rows of text under a title."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def lines(self) -> Iterator[str]:
        rows = [self.columns, *self.rows]
        widths = [max(len(row[column]) for row in rows) for column in range(len(self.columns))]
        yield from ([f"  {self.title}"] if self.title else [])
        for row in rows:
            yield "    " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield from (f"    {note}" for note in self.notes)


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _points(spread: Record | None, scale: float = 1, names: Sequence[str] = ("p50", "p90", "p99")) -> str:
    return " / ".join(number(spread[name] * scale) for name in names) if spread else UNKNOWN


def _sided(title: str, columns: Sequence[str], rows: list[list[str]], notes: Sequence[str] = ()) -> Table:
    """The second column names the side, and goes if there is only a lone server."""
    if not any(row[1] for row in rows):
        return Table(title, columns, [[row[0], *row[2:]] for row in rows], notes)
    return Table(title, [columns[0], "side", *columns[1:]], rows, notes)


def _recall(title: str, key: str, sides: BySide) -> Table:
    def label(band: Record) -> str:
        return str(band["kind"]) if "kind" in band else f"{band['from_tokens']:,}–{band['to_tokens']:,}"

    rows = [
        [label(bands[0]), str(bands[0]["needles"]), *(f"{band['recall']:.0%}" for band in bands)]
        for bands in zip(*sides.values(), strict=False)
    ]
    return Table(title, [key, "needles", *(side or "recall" for side in sides)], rows)


def _speed(sides: BySide) -> Table:
    points = sorted(
        ((side, point) for side, each in sides.items() for point in each), key=lambda each: each[1]["prompt_tokens"]
    )
    rows = [
        [
            f"{point['prompt_tokens']:,.0f}",
            side,
            "not timed" if point["first_token_seconds"] is None else number(point["first_token_seconds"]),
            number(point["decode_tokens_per_second"]),
        ]
        for side, point in points
    ]
    return _sided("Speed by depth", ["tokens", "cold first token, s", "decode, tokens/s"], rows)


def _load(sides: BySide) -> Table:
    rows = [
        [
            label_of(level),
            side,
            number(level["requests_per_second"]),
            number(level["output_tokens_per_second"]),
            _points(level["first_token_seconds"], 1000),
            _points(level["inter_token_seconds"], 1000),
            _points(level["latency_seconds"]),
            errors_text(level) or "none",
            number(level["preemptions"]),
        ]
        for levels in zip(*(sweep["levels"] for sweep in sides.values()), strict=False)
        for side, level in zip(sides, levels, strict=True)
    ]
    columns = ["load", "req/s", "tokens/s", "first token, ms", "inter-token, ms", "latency, s", "errors", "preemptions"]
    return _sided("Latency under load", columns, rows, ["times are p50 / p90 / p99"])


def _gauges(sides: BySide) -> Table:
    rows, notes = [], {}
    for name, remedy in HOW_TO_KNOW.items():
        words = name.replace("_", " ").replace("kv", "KV")
        for side, sweep in sides.items():
            found = sweep["gauges"][name]
            if found is None:
                notes[f"{words} is unknown: {remedy}"] = True
                continue
            spreads = (
                {f"{words} {at}": each for at, each in enumerate(found, 1)}
                if isinstance(found, list)
                else {words: found}
            )
            rows += [
                [label, side, _points(each, 100, ("min", "p10", "p50", "p90", "max")), str(each["count"])]
                for label, each in spreads.items()
            ]
    return _sided("Over the whole sweep", ["gauge", "%: min / p10 / p50 / p90 / max", "readings"], rows, list(notes))


def figure_tables(figures: Mapping[str, BySide | None]) -> dict[str, Table]:
    tables = {}
    for name, key, least_rows in (("recall_by_depth", "tokens back", 1), ("recall_by_kind", "kind", 2)):
        sides = figures.get(name) or {}
        if sides and all(len(bands) >= least_rows for bands in sides.values()):
            tables[name] = _recall(name.replace("_", " ").capitalize(), key, sides)
    if speeds := figures.get("speed_by_depth"):
        tables["speed_by_depth"] = _speed(speeds)
    if sweeps := figures.get("load"):
        tables |= {"load": _load(sweeps), "gauges": _gauges(sweeps)}
    return tables


def times_table(figures: Mapping[str, Any]) -> Table:
    names = {
        "latency_seconds": "latency",
        "first_token_seconds": "first token",
        "per_token_seconds": "each later token",
    }
    rows = [[label, _points(figures[name], 1000)] for name, label in names.items() if name in figures]
    return Table("", ["time", "ms: p50 / p90 / p99"], rows)


def gain_direction(gain: Gain) -> str:
    near = gain.low >= 1 / _ALIKE and gain.high <= _ALIKE
    return "better" if gain.low > 1 else "worse" if gain.high < 1 else "alike" if near else "unclear"


def gain_text(gain: Gain) -> str:
    unit, size = _UNITS[gain.unit]
    sides = " → ".join(number(value / size) for value in (gain.baseline, gain.candidate))
    if gain.low == gain.high:
        return f"{sides} {unit}, gain ×{gain.ratio:.2f}"
    return f"median {sides} {unit}; pair by pair, gain ×{gain.ratio:.2f} [{gain.low:.2f}, {gain.high:.2f}]"


def loss_text(setting: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return {
        "slowdown": f"{value:{sign}.1%}",
        "distance": f"{value:.3f}",
        "likelihood_drop": f"{value:{sign}.3f}",
        "recall_drop": f"{100 * value:{sign}.1f} points",
    }[setting]


def series_table(title: str, rows: Sequence[SeriesRow], confidence: float, notes: Sequence[str] = ()) -> Table:
    """Lay out several candidates, with a column for each loss that any of them was measured in."""

    def time(loss: Estimate | None) -> str:
        if loss is None or loss.low is None or loss.high is None:
            return loss_text("slowdown", loss.estimate if loss else None, "+")
        return f"{loss.estimate:+.0%} [{loss.low:+.0%}, {loss.high:+.0%}]"

    losses = ["distance", "recall_drop", *["likelihood_drop"] * any(row.likelihood_drop for row in rows)]
    cells = [
        [
            row.verdict or "error",
            ", ".join(row.set) or "no further change",
            time(row.slowdown),
            *(loss_text(name, getattr(getattr(row, name), "estimate", None), "+") for name in losses),
            f"×{row.kv_memory_gain:.2f}" if row.kv_memory_gain else "-",
            row.run,
            ", ".join(row.decided_by) or row.error or "",
        ]
        for row in rows
    ]
    columns = ["verdict", "change", "time", *losses, "KV gain", "run", "decided by"]
    risk = f"intervals are at {confidence:.1%}, so that all rows together have one run's risk"
    return Table(title, columns, cells, [risk, *notes])


def matrix_table(run: Run) -> Table:
    assert run.matrix
    notes = [f"interaction of {' and '.join(each.set)}: {each.summary}" for each in run.matrix.interactions]
    return series_table("The matrix", run.matrix.cells, run.gate["confidence"], notes)
