"""Rank the runs of a series: a matrix's configurations, with their interactions, or several quants of a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from statistics import median
from typing import Any

from lanewright.checks.result import Estimate
from lanewright.compare.run import Interaction, Matrix, QuantRow, Quants, Run, SeriesRow, load_run
from lanewright.store.runs import Record, Store

Changes = tuple[str, ...]

_ORDER = {"pass": 0, "inconclusive": 1, "fail": 2, None: 3}
_OF_ANSWERS = ("fidelity", "likelihood", "embeddings", "ranking")


def matrix_of(series: Sequence[Run]) -> Matrix:
    """Rank a matrix's runs, given oldest first. Where a cell was interrupted, its last run counts."""
    runs = {tuple(run.series.set): run for run in series if run.series}
    return Matrix(cells=[row_of(runs[changes]) for changes in ranked(runs)], interactions=interactions(runs))


def with_series(record: Record, store: Store) -> Record:
    """Add the table of its series to a stored run that is part of one."""
    series = record.get("series")
    if series and series["kind"] == "tune" and record["kind"] == "canary":
        return record | {"tuning": store.find(series["id"])["tuning"]}
    if not (series and series["kind"] in ("matrix", "compare")):
        return record
    runs = [*map(load_run, store.series(series["id"]))]
    if series["kind"] == "matrix":
        return record | {"matrix": matrix_of(runs).model_dump(mode="json")}
    latest = {run.series.cell: run for run in runs if run.series}
    quants = quants_of([latest[cell] for cell in sorted(latest)])
    return record | {"quants": quants and quants.model_dump(mode="json")}


def quants_of(runs: Sequence[Run]) -> Quants | None:
    """Return the table of several candidates against one baseline, if they are other models of known sizes."""
    sizes = [[side.weights_bytes for side in run.sides.values()] for run in runs]
    if not all(baseline for baseline, _ in sizes) or all(
        candidate in (None, baseline) for baseline, candidate in sizes
    ):
        return None
    assert runs[0].baseline
    names = _short_names([runs[0].baseline.model.name, *(", ".join(row_of(run).set) for run in runs)])
    rows = [QuantRow(model=names[0], **_footprint(runs, "baseline"))]
    for name, run in zip(names[1:], runs, strict=True):
        judged = row_of(run).model_dump(include=set(QuantRow.model_fields))
        rows.append(QuantRow(model=name, **judged, **_footprint([run], "candidate")))
    verdicts = [{check.verdict for check in run.checks if check.name in _OF_ANSWERS} for run in runs]
    if not any(each - {"skipped"} for each in verdicts):
        return Quants(rows=rows, recommended=None)
    held = [row for row, each in zip(rows[1:], verdicts, strict=True) if row.verdict == "pass" and "pass" in each]
    return Quants(rows=rows, recommended=min([rows[0], *held], key=lambda row: row.size_bytes or math.inf).model)


def _short_names(names: Sequence[str]) -> Sequence[str]:
    """Drop the folders, if the names are still told apart."""
    short = [name if "://" in name else PurePath(name).name for name in names]
    return short if len(set(short)) == len(set(names)) else names


def _footprint(runs: Sequence[Run], role: str) -> dict[str, Any]:
    """Return a side's size, memory and speed. The baseline was timed in every run, and gets the median."""

    def speed(name: str) -> float | None:
        gains = (gain for run in runs for gain in run.gains if (gain.name, gain.unit) == (name, "tokens_per_second"))
        values = [getattr(gain, role) for gain in gains]
        return median(values) if values else None

    size = runs[0].sides[role].weights_bytes
    cache = next(filter(None, (run.sides[role].kv_bytes for run in runs)), None)
    return {
        "size_bytes": size,
        "memory_bytes": size + cache if size and cache else None,
        "prefill_tokens_per_second": speed("prefill"),
        "decode_tokens_per_second": speed("decode_deep"),
    }


def _loss(run: Run, name: str) -> Estimate | None:
    check = run.check(name)
    return (
        Estimate(estimate=check.estimate, low=check.low, high=check.high)
        if check and check.estimate is not None
        else None
    )


def _speed(run: Run) -> Estimate | None:
    """The user's own requests say more than the typical turn."""
    return _loss(run, "workload_speed") or _loss(run, "typical_turn") or _loss(run, "batch")


def ranked(runs: Mapping[Changes, Run]) -> list[Changes]:
    def rank(changes: Changes) -> tuple[int, float]:
        speed = _speed(runs[changes])
        return _ORDER[runs[changes].verdict], speed.estimate if speed else math.inf

    return sorted(runs, key=rank)


def row_of(run: Run) -> SeriesRow:
    return SeriesRow(
        set=run.series.set if run.series else [],
        run=run.id,
        verdict=run.verdict,
        error=run.error,
        decided_by=[check.name for check in run.deciding],
        slowdown=_speed(run),
        kl=run.quality.kl,
        perplexity_change=run.quality.perplexity_change,
        same_top_token=run.quality.same_top_token,
        # In runs of the first release, fidelity's own estimate is the distance.
        distance=run.quality.distance or (None if run.quality.kl else _loss(run, "fidelity")),
        recall_drop=_loss(run, "recall"),
        likelihood_drop=_loss(run, "likelihood"),
        kv_memory_gain=next((gain.ratio for gain in run.gains if gain.name == "kv_memory"), None),
    )


def interactions(runs: Mapping[Changes, Run]) -> list[Interaction]:
    """Compare each cell of several changes with what its changes did alone."""
    found = []
    for changes, run in runs.items():
        alone = [runs[(change,)] for change in changes if (change,) in runs]
        if len(changes) < 2 or len(alone) < len(changes):
            continue
        verdicts = {each.verdict for each in alone}
        if run.verdict == "fail" and verdicts == {"pass"}:
            what = f"each passes alone, and together they fail {', '.join(check.name for check in run.deciding)}"
            found.append(Interaction(set=list(changes), kind="verdict", summary=what))
        elif run.verdict == "pass" and "fail" in verdicts:
            found.append(
                Interaction(set=list(changes), kind="verdict", summary="one fails alone, and together they pass")
            )
        if speeds := _speed_interaction(run, alone, runs.get(())):
            found.append(Interaction(set=list(changes), kind="speed", summary=speeds))
    return found


def _speed_interaction(run: Run, alone: Sequence[Run], common: Run | None) -> str | None:
    """Slowdowns multiply. With a --set beside the matrix, its share is in every cell and must count only once."""
    terms = [(-1, run), *((1, each) for each in alone), *([(1 - len(alone), common)] if common else [])]
    gap = variance = 0.0
    for weight, each in terms:
        speed = _speed(each)
        if not speed or speed.low is None or speed.high is None or speed.low <= -1:
            return None
        gap += weight * math.log1p(speed.estimate)
        variance += (weight * (math.log1p(speed.high) - math.log1p(speed.low)) / 2) ** 2
    both = _speed(run)
    if both is None or abs(gap) <= math.sqrt(variance):
        return None
    together = both.estimate
    return f"together {together:+.0%} in time, where each alone would lead to {(1 + together) * math.exp(gap) - 1:+.0%}"
