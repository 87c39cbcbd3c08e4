"""The shelf: changes that won but cannot ship, each with what would make it worth trying again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout

from lanewright.errors import LanewrightError
from lanewright.production import home
from lanewright.production.proposal import with_change
from lanewright.production.settings import Declared, describe, identity, shown
from lanewright.progress import Progress
from lanewright.serving.lanes.model import Lane
from lanewright.serving.launch import lane_redactor
from lanewright.serving.prepare import launch_at_hand
from lanewright.store.production import ProductionStore, now
from lanewright.store.runs import Record

Canary = Callable[[Lane, Lane, Progress], Record]

_WATCHED = ("build", "model")
_SIDES = ("baseline", "candidate")


def _trigger(text: str) -> str:
    if text.strip().lower() in _WATCHED:
        return text.strip().lower()
    try:
        return date.fromisoformat(text.strip()).isoformat()
    except ValueError:
        remedy = "write build, model, or a date as YYYY-MM-DD"
        raise LanewrightError(f"{text!r:.60} is not a trigger", where="--until", remedy=remedy) from None


def _tried(sides: Sequence[Record]) -> Record:
    return {part: [identity(side)[part] for side in sides] for part in _WATCHED}


def park(store: ProductionStore, run: Record, reason: str, until: Sequence[str], progress: Progress) -> Record:
    triggers = list(dict.fromkeys(map(_trigger, until)))
    if not reason.strip():
        raise LanewrightError("a parked change needs a reason", where="--reason", remedy="say why it cannot ship")
    if run["verdict"] is None or not run["changes"]:
        what = "reached no verdict" if run["verdict"] is None else "tried no change"
        raise LanewrightError(f"run {run['id']} {what}", remedy="`lanewright runs` lists the others")
    lanes = _lanes(store, run)  # raises now, and not months later, if it cannot be tried again
    gains = [gain for gain in run["gains"] if gain["low"] > 1]
    if not gains:
        progress.warn(f"run {run['id']} shows no gain")
    for part in (part for part in _WATCHED if part in triggers and not run["baseline"][part]["digest"]):
        progress.warn(f"the {part} has no digest, so only an edit of the lane file will show that it is new")
    entry = {key: run[key] for key in ("lane", "verdict", "changes")} | {"run": run["id"], "parked": now()}
    entry |= {"reason": lane_redactor(*(side.lane for side in lanes)).text(reason), "until": triggers, "gains": gains}
    entry |= {"tried": _tried([run[side] for side in _SIDES]), "retries": []}
    store.unpark(run["id"])  # parked again, it has a new reason and new triggers
    store.park(entry)
    return _with_due(store, entry, progress)


def _lanes(store: ProductionStore, run: Record) -> tuple[Declared, Declared]:
    """The lane as its file is now, and that with the run's change."""
    known = store.file(run["lane"])
    base = Declared.read(known[0] if known else Path(run["baseline"]["file"]))
    return base, with_change(base, base.masked, run["baseline"], run)


def _reasons(store: ProductionStore, entry: Record, progress: Progress) -> Iterator[str]:
    today, retries = date.today().isoformat(), entry["retries"]
    for day in (trigger for trigger in entry["until"] if trigger not in _WATCHED):
        if day <= today and not any(retry["day"] >= day for retry in retries):
            yield f"{day} has come"
    if watched := [part for part in _WATCHED if part in entry["until"]]:
        lanes = _lanes(store, store.runs.find(entry["run"]))
        at_hand = [describe(launch_at_hand(side.lane, progress)) for side in lanes]
        for part in watched:
            pairs = zip(entry["tried"][part], _tried(at_hand)[part], at_hand, strict=True)
            for _, new, side in [pair for pair in pairs if pair[0] != pair[1]][:1]:
                name = side[part].get("label") or side[part]["name"]
                yield f"the {part} is now {name}" + (f" ({shown(new)})" if side[part]["digest"] else "")


def _with_due(store: ProductionStore, entry: Record, progress: Progress) -> Record:
    public = {key: value for key, value in entry.items() if key != "tried"}
    try:
        return public | {"due": list(_reasons(store, entry, progress)), "error": None}
    except LanewrightError as error:
        return public | {"due": [], "error": str(error)}


def shelf(store: ProductionStore, progress: Progress) -> list[Record]:
    return [_with_due(store, entry, progress) for entry in store.parked()]


def retry_due(store: ProductionStore, canary: Canary, progress: Progress) -> list[Record]:
    """Canary what is due against the lane as it is now. Gives those entries, and any that cannot be judged."""
    lock = FileLock(home.folder() / "parked.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise LanewrightError("an earlier `parked --canary` is still running", remedy="let it finish") from None
    try:
        found = ((entry, _with_due(store, entry, progress)) for entry in store.parked())
        return [
            _retry(store, entry, seen, canary, progress) if seen["due"] else seen
            for entry, seen in found
            if seen["due"] or seen["error"]
        ]
    finally:
        lock.release()


def _retry(store: ProductionStore, entry: Record, seen: Record, canary: Canary, progress: Progress) -> Record:
    progress.note(f"{entry['run']} is due: {', '.join(seen['due'])}")
    try:
        baseline, candidate = _lanes(store, store.runs.find(entry["run"]))
        if baseline.settings == candidate.settings:
            raise LanewrightError("the lane has this change already", remedy=f"`parked --drop {entry['run']}`")
        run = canary(baseline.lane, candidate.lane, progress)
    except LanewrightError as error:  # it stays due
        return seen | {"error": str(error)}
    retries = [*entry["retries"], {"run": run["id"], "verdict": run["verdict"], "day": date.today().isoformat()}]
    if entry in store.parked():  # unless it was dropped meanwhile
        store.park(entry | {"retries": retries, "tried": _tried([run[side] for side in _SIDES])})
    return seen | {"retries": retries}
