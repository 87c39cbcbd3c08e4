"""Several candidates against one baseline. Each gets a run of its own, and the runs are what a series resumes from."""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lanewright import claims, paths
from lanewright.checks.plan import Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare import cost
from lanewright.compare.canary import prepare_canary
from lanewright.compare.loop import RunInterrupted, compare
from lanewright.compare.run import Run, RunKind, SeriesPlace, load_run
from lanewright.compare.targets import Target, lanes_to_boot, redactor_of
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.device_lease import lease_device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.server import CANDIDATE
from lanewright.store.runs import Store, open_store

_MOST_RUNS = 1000


@dataclass(frozen=True)
class Cell:
    """One comparison of a series."""

    label: Sequence[str]  # its changes as --set takes them, or the candidate's name
    baseline: Target
    candidate: Target
    plan: Plan
    progress: Progress  # with the warnings that preparing it gave
    kind: RunKind = "canary"

    @classmethod
    def of_lanes(cls, label: Sequence[str], baseline: Lane, candidate: Lane, plan: Plan, progress: Progress) -> Cell:
        sides = prepare_canary(baseline, candidate, plan, progress)
        return cls(label, sides.baseline, sides.candidate, plan, sides.progress)


def run_series(kind: str, cells: Sequence[Cell], progress: Progress, fresh: bool) -> list[Run]:
    """Return a run for each cell. An unfinished series of just the same cells, builds and models is carried on."""
    targets = [target for cell in cells for target in (cell.baseline, cell.candidate)]
    lanes, redactor, key = lanes_to_boot(targets), redactor_of(targets), _key(kind, cells)
    with open_store(paths.home()) as store, lease_device(lanes, progress) as reserved:
        done = _settled(store, key)
        if fresh or len(done) == len(cells):
            done = {}
        if done:
            progress.note(f"carrying on after {len(done)} of {len(cells)} finished runs; --fresh would start again")
        series = next((run.series.id for run in done.values() if run.series), secrets.token_hex(4))
        to_do = {number: cell for number, cell in enumerate(cells) if number not in done}
        expected = {
            number: cost.forecast([cell.baseline, cell.candidate], cell.plan, reserved.device, store)
            for number, cell in to_do.items()
        }
        for line in cost.announcement([*expected.values()], lanes[0] if lanes else None):
            progress.note(line)
        with claims.kept_until_done(f"series-{key}"), reserved.without_production(progress) as lease:
            for number, cell in to_do.items():
                progress.note(
                    redactor.text(f"{number + 1} of {len(cells)}: {', '.join(cell.label) or 'no further change'}")
                )
                place = SeriesPlace(kind=kind, id=series, cell=number, cells=len(cells), set=list(cell.label))
                limit, checks = expected[number].default_limit, comparison_checks(cell.plan)
                plan = replace(cell.plan, fresh=fresh and not done, default_limit=limit, for_a_table=kind == "compare")
                try:
                    sides = cell.baseline, cell.candidate
                    compare(
                        *sides, checks, plan, cell.progress, kind=cell.kind, lease=lease, series=place, series_key=key
                    )
                except RunInterrupted as stop:
                    raise RunInterrupted(*(done[each] for each in sorted(done)), *stop.runs) from None
                except LanewrightError as error:
                    if number not in _settled(store, key, series):
                        raise
                    progress.warn(str(error))
                done = _settled(store, key, series)
        return [done[number] for number in range(len(cells))]


def _settled(store: Store, key: str, series: str | None = None) -> dict[int, Run]:
    """Return, by cell, a series' runs that have a verdict or whose candidate alone could not be measured."""
    records = store.noted("series_key", key, _MOST_RUNS)
    series = series or next((record["series"]["id"] for record in records), None)
    return {
        record["series"]["cell"]: load_run(record)
        for record in reversed(records)
        if record["series"]["id"] == series and (record["verdict"] or record.get("_failed_side") == CANDIDATE)
    }


def _key(kind: str, cells: Sequence[Cell]) -> str:
    """Digest what is compared. A URL or a snapshot may be another next time, so such a series is never resumed."""
    described = [
        [target.describe(0), target.lane.model_dump(mode="json", include={"name", "gate", "twin"})]
        if isinstance(target, Launch)
        else secrets.token_hex(8)
        for cell in cells
        for target in (cell.baseline, cell.candidate)
    ]
    plans = [[replace(cell.plan, time_limit=None).describe(), repr(cell.plan.gate)] for cell in cells]
    whole = json.dumps([kind, described, plans], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()[:16]
