"""Run a lane against itself and against known changes, to learn which margins suit it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.checks.plan import Plan
from lanewright.compare.canary import checked_candidate
from lanewright.compare.run import Run
from lanewright.compare.series import Cell, run_series
from lanewright.compare.verdict import unjudged
from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.search.margins import Observed, Role, calibration
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.runs import Store, open_store


def calibrate(
    path: Path, repeats: int, harmless: Sequence[str], harmful: Sequence[str], progress: Progress, fresh: bool
) -> dict[str, Any]:
    """Suggest margins. The user's own changes of either kind take the place of the engine's."""
    lane, plan = load_lane(path), Plan(quick=True)
    controls = ENGINES[lane.engine].controls
    tries: list[tuple[Sequence[str], Lane, Plan]] = [((), lane, plan)] * repeats
    untried = []
    kinds: list[tuple[Role, str]] = [("itself", "the lane against itself")] * repeats
    usual_harm = {"args=" + f"{shlex.join(lane.args)} {words}".strip(): words for words in controls.harmful(lane)}
    known: dict[Role, tuple[Sequence[str], Sequence[str]]] = {
        "harmless": (harmless, controls.harmless(lane)),
        "harmful": (harmful, list(usual_harm)),
    }
    for role, (own, usual) in known.items():
        for change in own or usual:
            label = usual_harm.get(change, change)
            try:
                candidate = checked_candidate(lane, load_lane(path, [change]))
            except LanewrightError as error:
                if own:
                    raise
                untried.append(f"{label} cannot be tried on this lane: {error.what}")
                continue
            # One round measures a change; whether it would pass is not the question.
            tries.append(((change,), candidate, replace(plan, rounds=1)))
            kinds.append((role, label))
    cells = [Cell.of_lanes(label, lane, candidate, each, progress) for label, candidate, each in tries]
    runs = run_series("calibrate", cells, progress, fresh)
    with open_store(paths.home()) as store:
        observed = [_observed(*kind, run, store) for kind, run in zip(kinds, runs, strict=True)]
    if not any(run.shape for run, each in zip(runs, observed, strict=True) if each.role == "itself"):
        raise LanewrightError(
            "the lane could not be measured against itself", remedy=f"see why with `lanewright runs {runs[0].id}`"
        )
    found = calibration(observed, lane.gate, in_turns=any(run.schedule == "turns" for run in runs[:repeats]))
    whole = {"lane": lane.name, **asdict(found), "warnings": [*untried, *found.warnings]}
    document: dict[str, Any] = lane_redactor(*(candidate for _, candidate, _ in tries)).data(whole)
    return document


def _observed(role: Role, label: str, run: Run, store: Store) -> Observed:
    failed = [check.name for check in run.checks if check.verdict == "fail"]
    doubt = unjudged(run.checks)
    why = f"{doubt.summary}; {doubt.remedy}" if doubt else None
    return Observed(role, label, run.id, failed, store.samples(run.id), why)
