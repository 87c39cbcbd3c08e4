"""Run a lane against itself and against known changes, to learn which margins suit it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.canary.loop import checked_lanes
from lanewright.canary.plan import Plan
from lanewright.canary.series import Cell, run_series
from lanewright.errors import LanewrightError
from lanewright.measure.margins import Observed, Role, calibration
from lanewright.progress import Progress
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.lanes.load import load_lane
from lanewright.serving.launch import lane_redactor
from lanewright.store.runs import Record, Store, open_store


def calibrate(
    path: Path, repeats: int, harmless: Sequence[str], harmful: Sequence[str], progress: Progress, fresh: bool
) -> dict[str, Any]:
    """The user's own changes of either kind take the place of the engine's."""
    lane, plan = load_lane(path), Plan(quick=True)
    controls = ENGINES[lane.engine].controls
    cells = [Cell((), lane, plan)] * repeats
    roles: list[Role] = ["itself"] * repeats
    usual_harm = {f"args={shlex.join(lane.args)} {words}": words for words in controls.harmful_args}
    known: dict[Role, tuple[Sequence[str], Sequence[str]]] = {
        "harmless": (harmless, controls.harmless(lane)),
        "harmful": (harmful, list(usual_harm)),
    }
    for role, (own, usual) in known.items():
        for change in own or usual:
            try:
                candidate = checked_lanes(lane, load_lane(path, [change]))[1]
            except LanewrightError as error:
                if own:
                    raise
                progress.warn(f"{usual_harm.get(change, change)} cannot be tried on this lane: {error.what}")
                continue
            # One look measures a change; whether it would pass is not the question.
            cells.append(Cell((usual_harm.get(change, change),), candidate, replace(plan, looks=1)))
            roles.append(role)
    runs = run_series("calibrate", lane, cells, progress, fresh)
    with open_store(paths.home()) as store:
        observed = [_observed(*each, store) for each in zip(roles, cells, runs, strict=True)]
    if not any(each.samples for each in observed if each.role == "itself"):
        raise LanewrightError(
            "the lane could not be measured against itself", remedy=f"see why with `lanewright runs {runs[0]['id']}`"
        )
    found = calibration(observed, lane.gate, in_turns=runs[0]["schedule"] == "turns")
    document: dict[str, Any] = lane_redactor(*(cell.lane for cell in cells)).data({"lane": lane.name, **asdict(found)})
    return document


def _observed(role: Role, cell: Cell, run: Record, store: Store) -> Observed:
    failed = [check["name"] for check in run["checks"] if check["verdict"] == "fail"]
    return Observed(
        role, "".join(cell.changes) or "the lane against itself", run["id"], failed, store.samples(run["id"])
    )
