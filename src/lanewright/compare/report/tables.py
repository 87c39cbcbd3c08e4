"""A run's figures as tables of text, which the terminal, Markdown and HTML each draw in their own way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.checks.load.gauges import HOW_TO_KNOW
from lanewright.checks.load.sweep import errors_text, label_of
from lanewright.checks.result import Estimate
from lanewright.compare.report import words
from lanewright.compare.report.words import UNKNOWN, number
from lanewright.compare.run import QuantRow, Quants, Run, SeriesRow
from lanewright.config.diff import value_text
from lanewright.store.runs import Record

BySide = Mapping[str, Any]  # a figure's data for the baseline and the candidate, or under "" for a lone server


@dataclass(frozen=True)
class Table:
    """Rows of text under a title."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    wrapping: Sequence[str] = ()  # the columns of words, which a page may break into lines

    def lines(self) -> Iterator[str]:
        rows = [self.columns, *self.rows]
        widths = [max(len(row[column]) for row in rows) for column in range(len(self.columns))]
        yield from ([f"  {self.title}"] if self.title else [])
        for row in rows:
            yield "    " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield from (f"    {note}" for note in self.notes)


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
    return _sided("Speed by prompt length", ["tokens", "cold TTFT, s", "decode, tokens/s"], rows)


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
    columns = ["load", "req/s", "tokens/s", "TTFT, ms", "inter-token, ms", "latency, s", "errors", "preemptions"]
    return _sided("Latency under load", columns, rows, ["times are p50 / p90 / p99"])


def _arrivals(sides: BySide) -> Table:
    times = ("first_token_seconds", "latency_seconds")
    rows = [
        [f"{each['speedup']:g}×", side, *(_points(each[name], 1000) for name in times), errors_text(each) or "none"]
        for side, each in sides.items()
    ]
    columns = ["rate", "TTFT, ms", "latency, ms", "errors"]
    return _sided("Your requests at their arrival times", columns, rows, ["times are p50 / p90 / p99"])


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
    if arrivals := figures.get("workload_arrivals"):
        tables["workload_arrivals"] = _arrivals(arrivals)
    if sweeps := figures.get("load"):
        tables |= {"load": _load(sweeps), "gauges": _gauges(sweeps)}
    return tables


def times_table(figures: Mapping[str, Any]) -> Table:
    names = {
        "latency_seconds": "latency",
        "first_token_seconds": "TTFT",
        "per_token_seconds": "TPOT",
    }
    rows = [[label, _points(figures[name], 1000)] for name, label in names.items() if name in figures]
    return Table("", ["time", "ms: p50 / p90 / p99"], rows)


def loss_text(setting: str, value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return {
        "slowdown": f"{value:{sign}.1%}",
        "kl": f"{value:.4f}",
        "distance": f"{value:.3f}",
        "likelihood_drop": f"{value:{sign}.3f}",
        "recall_drop": f"{100 * value:{sign}.1f} points",
    }[setting]


def _filled(title: str, rows: Sequence[Mapping[str, str | None]], notes: Sequence[str]) -> Table:
    """Lay out rows by their keys, without the columns that no row has a value in."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return Table(title, columns, [[row[name] or "-" * (row[name] is None) for name in columns] for row in rows], notes)


def _quality_cells(row: SeriesRow | QuantRow) -> dict[str, str | None]:
    return {
        "KL": words.kl_text(words.alone(row.kl)) if row.kl else None,
        "perplexity": words.perplexity_text(row.perplexity_change) if row.perplexity_change else None,
        "same top token": words.top_token_text(words.alone(row.same_top_token)) if row.same_top_token else None,
    }


def _risk_note(confidence: float) -> str:
    return f"each is judged at {confidence:.1%} confidence, so that all rows together have one run's risk"


def series_table(
    title: str, heading: str, rows: Sequence[SeriesRow], confidence: float, notes: Sequence[str] = ()
) -> Table:
    """Lay out several candidates, with a column for each measure that any of them has."""

    def loss(setting: str, found: Estimate | None) -> str | None:
        return loss_text(setting, found.estimate, "+") if found else None

    cells = [
        {
            "verdict": row.verdict or "error",
            heading: ", ".join(row.set) or "no further change",
            "time": words.estimate_text(row.slowdown, "+z.0f", 100, "%") if row.slowdown else None,
            **_quality_cells(row),
            # These two are all that an earlier release measured.
            "distance": None if row.kl else loss("distance", row.distance),
            "likelihood_drop": None if row.perplexity_change else loss("likelihood_drop", row.likelihood_drop),
            "recall": f"{-100 * row.recall_drop.estimate:+z.0f} pp" if row.recall_drop else None,
            "KV memory": f"{1 / row.kv_memory_gain - 1:+z.0%}" if row.kv_memory_gain else None,
            "run": row.run,
            "decided by": ", ".join(row.decided_by) or row.error or "",
        }
        for row in rows
    ]
    return _filled(title, cells, [_risk_note(confidence), *notes])


def quant_table(quants: Quants, confidence: float) -> Table:
    cells = [
        {
            "verdict": "baseline" if row.run is None else row.verdict or "error",
            "model": row.model,
            "size": words.size_text(row.size_bytes) if row.size_bytes else None,
            "memory": words.size_text(row.memory_bytes) if row.memory_bytes else None,
            "prefill": number(speed) if (speed := row.prefill_tokens_per_second) else None,
            "decode": number(speed) if (speed := row.decode_tokens_per_second) else None,
            **_quality_cells(row),
            "decided by": ", ".join(row.decided_by) or row.error or "",
        }
        for row in quants.rows
    ]
    has_speed = any(row["prefill"] or row["decode"] for row in cells)
    keys = ["memory is the weights and the KV cache"] * any(row["memory"] for row in cells)
    keys += ["prefill and decode are in tokens/s" if has_speed else "speed was not measured"]
    scale = [
        f"{row.model} is {words.yardstick(row.kl.estimate)}"
        for row in quants.rows
        if row.kl and row.model == quants.recommended
    ]
    return _filled("Quants", cells, [*scale, "; ".join(keys), _risk_note(confidence)])


def quant_answer(quants: Quants) -> str:
    """Say which model to run, and which smaller ones are still open."""
    baseline, *candidates = quants.rows
    best = next((row for row in quants.rows if row.model == quants.recommended), None)
    if best is None:
        return "No answers were judged, so none is recommended."
    assert best.size_bytes and baseline.size_bytes
    if best is baseline:
        answer = f"No smaller model is shown to be within the budget: keep {best.model}."
    else:
        facts = [words.amount_text(baseline.size_bytes, best.size_bytes, "smaller", "larger")]
        if best.perplexity_change:
            facts.append(f"perplexity {words.perplexity_text(words.alone(best.perplexity_change))}")
        if best.kl:
            facts.append(f"KL {words.kl_text(words.alone(best.kl))}")
        answer = f"Smallest within the budget: {best.model} ({', '.join(facts)})."
    smaller = [row for row in candidates if row.size_bytes and row.size_bytes < best.size_bytes]
    undecided = [row.model for row in smaller if row.verdict == "inconclusive"]
    return answer + f" Smaller, but undecided: {', '.join(undecided)}." * bool(undecided)


def side_effects_table(run: Run) -> Table:
    rows = [[each.setting, value_text(each.baseline), value_text(each.candidate)] for each in run.side_effects]
    return Table("Side effects", ["side effect", "baseline", "candidate"], rows)


def matrix_table(run: Run) -> Table:
    assert run.matrix
    notes = [f"interaction of {' and '.join(each.set)}: {each.summary}" for each in run.matrix.interactions]
    return series_table("The matrix", "change", run.matrix.cells, run.gate["confidence"], notes)
