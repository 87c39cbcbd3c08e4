"""Several candidates against one baseline. Each gets a run of its own, and the runs are what a series resumes from."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewright import claims, paths
from lanewright.checks.probes import recall
from lanewright.checks.probes.fidelity import FIDELITY
from lanewright.compare import cost
from lanewright.compare.loop import Sides, prepare_sides, run_prepared
from lanewright.compare.plan import Plan, Shared
from lanewright.compare.stage import reserved_stage
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.runs import Record, Store, open_store, public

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
        done = _settled(store, key)
        if fresh or len(done) == len(cells):
            done = {}
        if done:
            progress.note(f"carrying on after {len(done)} of {len(cells)} finished runs; --fresh would start again")
        series = next(iter(done.values()))["series"]["id"] if done else secrets.token_hex(4)
        to_do = [cell.plan for number, cell in enumerate(cells) if number not in done]
        for line in cost.estimate(baseline, to_do, store):
            progress.note(line)
        with claims.kept_until_done(f"series-{key}"), reserved.cleared(progress) as stage:
            for number, (cell, sides) in enumerate(zip(cells, prepared, strict=True)):
                if number in done:
                    continue
                changes = ", ".join(cell.changes) or "no further change"
                progress.note(redactor.text(f"{number + 1} of {len(cells)}: {changes}"))
                place = {"kind": kind, "id": series, "cell": number, "cells": len(cells), "set": cell.changes}
                plan = replace(cell.plan, series=place, series_key=key, shared=_shared(list(done.values()), store))
                try:
                    run_prepared(sides, plan, stage, store, time.monotonic())
                except LanewrightError as error:
                    if number not in _settled(store, key, series):
                        raise
                    progress.warn(str(error))
                done = _settled(store, key, series)
        return [public(done[number]) for number in range(len(cells))]


def _settled(store: Store, key: str, series: str | None = None) -> dict[int, Record]:
    """By cell, the runs that have a verdict, or whose baseline was sound and whose candidate could not be measured."""
    runs = [run for run in store.last_series(key) if series in (None, run["series"]["id"])]
    return {run["series"]["cell"]: run for run in runs if run["verdict"] or run.get("_baseline_works")}


def _key(kind: str, prepared: Sequence[Sides], cells: Sequence[Cell]) -> str:
    described = [
        [launch.describe(0), launch.lane.model_dump(mode="json", include={"name", "gate", "twin"})]
        for sides in prepared
        for launch in sides.launches.values()
    ]
    whole = json.dumps([kind, described, [cell.plan.describe() for cell in cells]], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()[:16]


def _shared(runs: Sequence[Record], store: Store) -> Shared | None:
    usable = [run for run in runs if run.get("_shares_baseline")]
    if not usable:
        return None
    shape = max((run["shape"] for run in usable), key=lambda shape: shape["depth_tokens"])
    samples = {
        (sample["probe"], sample["trial"]): sample["reading"]
        for run in usable
        if run["shape"] == shape
        for sample in store.samples(run["id"])
        if sample["side"] == "baseline" and sample["probe"] in _UNTIMED
    }
    return Shared(shape, samples)
