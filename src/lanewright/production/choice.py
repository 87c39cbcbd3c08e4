"""Find the run that a command is to act on. `last` is taken only where no other run could be meant."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from lanewright import paths
from lanewright.compare.run import Run, load_run
from lanewright.config.diff import changes_text
from lanewright.errors import LanewrightError
from lanewright.production.policy import check_is_canary
from lanewright.store.production import ProductionStore

_ALL = -1  # to SQLite, no limit
_MOST_LISTED = 8


def chosen_run(store: ProductionStore, wanted: str) -> Run:
    """Return the canary that an id, or `last`, names."""
    run, is_last = load_run(store.runs.find(wanted)), wanted.strip().lower() == "last"
    if is_last and run.kind not in ("canary", "adapter") and (canaries := _canaries(store)):
        raise _ambiguous(f"the newest run, {run.id}, was made by `{run.kind}` and is no canary", canaries)
    check_is_canary(run)
    if not is_last:
        return run
    if (series := run.series) and series.cells > 1:
        kind = {"matrix": "a matrix", "calibrate": "a calibration"}.get(series.kind, "a comparison")
        cells = sorted(map(load_run, store.runs.series(series.id)), key=lambda cell: cell.verdict != "pass")
        raise _ambiguous(f"it is only one of the runs of {kind}", cells)
    if others := _waiting_runs(store, run):
        raise _ambiguous("other runs are neither promoted nor parked", [run, *others])
    return run


def _canaries(store: ProductionStore) -> list[Run]:
    return [run for run in map(load_run, store.runs.recent(_ALL)) if run.kind == "canary"]


def _waiting_runs(store: ProductionStore, last: Run) -> list[Run]:
    """Return the newest run of each other lane file, unless it has been dealt with."""
    parked = {entry["run"]: [retry["run"] for retry in entry["retries"]] for entry in store.parked()}
    # A timer may have made a retry since the user's own run, so a retry does not supersede the runs of its file.
    same_change = next(({first, *retries} for first, retries in parked.items() if last.id in retries), set())
    newest: dict[tuple[str, Path], Run] = {}
    for run in _canaries(store):
        if run.id not in same_change:
            newest.setdefault((run.lane, run.lane_file.resolve()), run)
    history = [entry for lane in store.lanes() for entry in store.history(lane)]
    promoted = {entry["run"] for entry in history if (entry["action"], entry["outcome"]) == ("promote", "done")}
    settled = {last.id, *parked, *promoted}
    demo = (paths.home() / "demo").resolve()
    live = [run for (_, file), run in newest.items() if file.parent != demo and file.exists()]
    return [run for run in live if run.changes and run.id not in settled]


def _ambiguous(why: str, runs: Sequence[Run]) -> LanewrightError:
    rows = [
        f"\n  {run.id}  {run.outcome}  {run.lane_file}: {changes_text(run.changes) or 'no change'}"
        for run in runs[:_MOST_LISTED]
    ]
    more = "\n  and more, which `lanewright runs` lists" if len(runs) > _MOST_LISTED else ""
    return LanewrightError(f"`last` is ambiguous: {why}", remedy=f"name the run by its id:{''.join(rows)}{more}")
