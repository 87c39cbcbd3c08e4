"""Rank a matrix's cells, and find the changes that do something else together than apart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lanewright.checks.result import Estimate
from lanewright.compare.run import Interaction, Matrix, Run, SeriesRow, load_run
from lanewright.store.runs import Record, Store

Changes = tuple[str, ...]

_ORDER = {"pass": 0, "inconclusive": 1, "fail": 2, None: 3}


def matrix_of(series: Sequence[Run]) -> Matrix:
    """Rank a matrix's runs, given oldest first. Where a cell was interrupted, its last run counts."""
    runs = {tuple(run.series.set): run for run in series if run.series}
    return Matrix(cells=[row_of(runs[changes]) for changes in ranked(runs)], interactions=interactions(runs))


def with_matrix(record: Record, store: Store) -> Record:
    """Add its matrix to a stored run that is a cell of one."""
    series = record.get("series")
    if not (series and series["kind"] == "matrix"):
        return record
    return record | {"matrix": matrix_of([*map(load_run, store.series(series["id"]))]).model_dump(mode="json")}


def _loss(run: Run, name: str) -> Estimate | None:
    check = run.check(name)
    return (
        Estimate(estimate=check.estimate, low=check.low, high=check.high)
        if check and check.estimate is not None
        else None
    )


def _speed(run: Run) -> Estimate | None:
    """The user's own requests say more than the typical turn."""
    return _loss(run, "workload_speed") or _loss(run, "typical_turn")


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
        distance=_loss(run, "fidelity"),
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
