"""Several candidates against one baseline. Each gets a run of its own, and the runs are what a series resumes from."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewright import paths
from lanewright.canary.failure import BROKEN_BASELINE
from lanewright.canary.loop import Sides, prepare_sides, run_prepared
from lanewright.canary.plan import Plan, Shared
from lanewright.canary.stage import reserved_stage
from lanewright.errors import LanewrightError
from lanewright.measure.probes import recall
from lanewright.measure.probes.fidelity import FIDELITY
from lanewright.progress import Progress
from lanewright.serving.lanes.model import Lane
from lanewright.serving.launch import lane_redactor
from lanewright.store.runs import Record, Store, open_store

# Timed trials are always paired afresh, since the machine's speed drifts.
_UNTIMED = (FIDELITY.name, recall.NAME)


@dataclass(frozen=True)
class Cell:
    changes: tuple[str, ...]  # each as --set takes it
    lane: Lane
    plan: Plan


def run_series(kind: str, baseline: Lane, cells: Sequence[Cell], progress: Progress, fresh: bool) -> list[Record]:
    """A run for each cell. An unfinished series of just the same cells, builds and models is carried on."""
    prepared = [prepare_sides(baseline, cell.lane, cell.plan, progress) for cell in cells]
    key = _key(kind, prepared, cells)
    lanes = [baseline, *(sides.lanes[1] for sides in prepared)]
    redactor = lane_redactor(*lanes)
    with open_store(paths.home()) as store, reserved_stage(lanes, progress) as reserved:
        done = {run["series"]["cell"]: run for run in store.series(key) if _is_settled(run)}
        if fresh or len(done) == len(cells):
            done = {}
        if done:
            progress.note(f"carrying on after {len(done)} of {len(cells)} finished runs; --fresh would start again")
        series = next(iter(done.values()))["series"]["id"] if done else secrets.token_hex(4)
        with reserved.cleared(progress) as stage:
            for number, (cell, sides) in enumerate(zip(cells, prepared, strict=True)):
                if number in done:
                    continue
                progress.note(
                    redactor.text(f"{number + 1} of {len(cells)}: {', '.join(cell.changes) or 'no further change'}")
                )
                place = {
                    "kind": kind,
                    "id": series,
                    "key": key,
                    "cell": number,
                    "cells": len(cells),
                    "changes": cell.changes,
                }
                plan = replace(cell.plan, series=place, shared=_shared(list(done.values()), store))
                try:
                    done[number] = run_prepared(sides, plan, stage, store, time.monotonic())
                except LanewrightError as error:
                    runs = store.series(key)
                    if not (
                        runs
                        and (runs[-1]["series"]["id"], runs[-1]["series"]["cell"]) == (series, number)
                        and _is_settled(runs[-1])
                    ):
                        raise
                    progress.warn(str(error))
                    done[number] = runs[-1]
        return [store.find(done[number]["id"]) for number in range(len(cells))]


def _is_settled(run: Record) -> bool:
    """It has a verdict, or the baseline was sound and this candidate could not be measured."""
    baseline_worked = run["baseline_proofs"] and run["error"] and BROKEN_BASELINE not in run["error"]
    return bool(run["verdict"] or baseline_worked)


def _key(kind: str, prepared: Sequence[Sides], cells: Sequence[Cell]) -> str:
    described = [
        [launch.describe(0), launch.lane.model_dump(mode="json", include={"name", "gate", "twin"})]
        for sides in prepared
        for launch in sides.launches.values()
    ]
    whole = json.dumps([kind, described, [cell.plan.describe() for cell in cells]], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()[:16]


def _shared(runs: Sequence[Record], store: Store) -> Shared | None:
    usable = [run for run in runs if run.get("shares_baseline")]
    if not usable:
        return None
    shape = max((run["shape"] for run in usable), key=lambda shape: shape["depth"])
    samples = {
        (sample["probe"], sample["trial"]): sample["reading"]
        for run in usable
        if run["shape"] == shape
        for sample in store.samples(run["id"])
        if sample["side"] == "baseline" and sample["probe"] in _UNTIMED
    }
    return Shared(shape, samples)
