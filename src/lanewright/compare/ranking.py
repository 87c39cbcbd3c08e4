"""Rank a matrix's cells, and find the changes that do something else together than apart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lanewright.checks.probes.replay import SPEED_NAME
from lanewright.checks.probes.turn import TURN
from lanewright.store.runs import Record, Store

Changes = tuple[str, ...]

_ORDER = {"pass": 0, "inconclusive": 1, "fail": 2, None: 3}


def table(series: Sequence[Record]) -> dict[str, Any]:
    """From a matrix's runs, oldest first. Where a cell was interrupted, its last run counts."""
    last = {run["series"]["cell"]: run for run in series}
    runs = {tuple(run["series"]["set"]): run for run in last.values()}
    cells = [_row(changes, runs[changes]) for changes in ranked(runs)]
    # No run is stored of a cell that was left out.
    return {"cells": cells, "interactions": interactions(runs), "left_out": None}


def with_table(run: Record, store: Store) -> Record:
    """Any cell's run, with its matrix."""
    series = run.get("series")
    return run | {"matrix": table(store.series(series["id"]))} if series and series["kind"] == "matrix" else run


def _measured(run: Record, name: str) -> Record | None:
    return next((check for check in run["checks"] if check["name"] == name and check["estimate"] is not None), None)


def _speed(run: Record) -> Record | None:
    """The user's own requests say more than the typical turn."""
    return _measured(run, SPEED_NAME) or _measured(run, TURN.name)


def ranked(runs: Mapping[Changes, Record]) -> list[Changes]:
    def rank(changes: Changes) -> tuple[int, float]:
        speed = _speed(runs[changes])
        return _ORDER[runs[changes]["verdict"]], speed["estimate"] if speed else math.inf

    return sorted(runs, key=rank)


def _row(changes: Changes, run: Record) -> dict[str, Any]:
    def loss(check: Record | None) -> dict[str, Any] | None:
        return {name: check[name] for name in ("estimate", "low", "high")} if check else None

    return {
        "set": changes,
        "run": run["id"],
        "verdict": run["verdict"],
        "error": run["error"],
        "decided_by": _deciding(run),
        "slowdown": loss(_speed(run)),
        "distance": loss(_measured(run, "fidelity")),
        "recall_drop": loss(_measured(run, "recall")),
        "kv_memory_gain": next((gain["ratio"] for gain in run["gains"] if gain["name"] == "kv_memory"), None),
    }


def _deciding(run: Record) -> list[str]:
    return [check["name"] for check in run["checks"] if check["verdict"] == run["verdict"] != "pass"]


def interactions(runs: Mapping[Changes, Record]) -> list[dict[str, Any]]:
    """Each cell of several changes, against what its changes did alone."""
    found = []
    for changes, run in runs.items():
        alone = [runs[(change,)] for change in changes if (change,) in runs]
        if len(changes) < 2 or len(alone) < len(changes):
            continue
        verdicts = {each["verdict"] for each in alone}
        if run["verdict"] == "fail" and verdicts == {"pass"}:
            what = f"each passes alone, and together they fail {', '.join(_deciding(run))}"
            found.append({"set": changes, "kind": "verdict", "summary": what})
        elif run["verdict"] == "pass" and "fail" in verdicts:
            found.append({"set": changes, "kind": "verdict", "summary": "one fails alone, and together they pass"})
        if speeds := _speed_interaction(run, alone, runs.get(())):
            found.append({"set": changes, "kind": "speed", "summary": speeds})
    return found


def _speed_interaction(run: Record, alone: Sequence[Record], common: Record | None) -> str | None:
    """Slowdowns multiply. With a --set beside the matrix, its share is in every cell and must count only once."""
    terms = [(-1, run), *((1, each) for each in alone), *([(1 - len(alone), common)] if common else [])]
    gap = variance = 0.0
    for weight, each in terms:
        speed = _speed(each)
        if not speed or speed["low"] is None or speed["high"] is None or speed["low"] <= -1:
            return None
        gap += weight * math.log1p(speed["estimate"])
        variance += (weight * (math.log1p(speed["high"]) - math.log1p(speed["low"])) / 2) ** 2
    if abs(gap) <= math.sqrt(variance):
        return None
    together = (_speed(run) or {})["estimate"]
    return f"together {together:+.0%} in time, where each alone would lead to {(1 + together) * math.exp(gap) - 1:+.0%}"
