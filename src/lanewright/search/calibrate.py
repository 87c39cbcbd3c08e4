"""Run a lane against itself and against known changes, to learn which margins suit it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.checks import quality
from lanewright.compare.loop import checked_lanes
from lanewright.compare.plan import Plan
from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.search.margins import Observed, Role, calibration
from lanewright.search.series import Cell, run_series
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.runs import Record, Store, open_store


def calibrate(
    path: Path, repeats: int, harmless: Sequence[str], harmful: Sequence[str], progress: Progress, fresh: bool
) -> dict[str, Any]:
    """The user's own changes of either kind take the place of the engine's."""
    lane, plan = load_lane(path), Plan(quick=True)
    controls = ENGINES[lane.engine].controls
    cells, untried = [Cell((), lane, plan)] * repeats, []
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
                candidate = checked_lanes(lane, load_lane(path, [change]))[1]
            except LanewrightError as error:
                if own:
                    raise
                untried.append(f"{label} cannot be tried on this lane: {error.what}")
                continue
            # One look measures a change; whether it would pass is not the question.
            cells.append(Cell((change,), candidate, replace(plan, looks=1)))
            kinds.append((role, label))
    runs = run_series("calibrate", lane, cells, progress, fresh)
    with open_store(paths.home()) as store:
        observed = [_observed(*kind, run, store) for kind, run in zip(kinds, runs, strict=True)]
    if not any(each.samples for each in observed if each.role == "itself"):
        raise LanewrightError(
            "the lane could not be measured against itself", remedy=f"see why with `lanewright runs {runs[0]['id']}`"
        )
    found = calibration(observed, lane.gate, in_turns=any(run["schedule"] == "turns" for run in runs[:repeats]))
    whole = {"lane": lane.name, **asdict(found), "warnings": [*untried, *found.warnings]}
    document: dict[str, Any] = lane_redactor(*(cell.lane for cell in cells)).data(whole)
    return document


def _observed(role: Role, label: str, run: Record, store: Store) -> Observed:
    failed = [check["name"] for check in run["checks"] if check["verdict"] == "fail"]
    doubt = quality.unjudged(run["checks"])
    unjudged = f"{doubt.summary}; {doubt.remedy}" if doubt else None
    return Observed(role, label, run["id"], failed, store.samples(run["id"]), unjudged)
