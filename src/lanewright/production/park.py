"""Park changes that won but cannot ship yet, and canary them again on a new build, a new model or a date."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import date, datetime

from lanewright.compare.run import Run, load_run
from lanewright.config.diff import value_text
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import installed_files, locate
from lanewright.production import home
from lanewright.production.drift import describe_installed
from lanewright.production.policy import masked_reason
from lanewright.production.proposal import with_change
from lanewright.production.results import WarningCollector
from lanewright.production.settings import DeclaredLane, identity
from lanewright.progress import Progress
from lanewright.store.production import ProductionStore, now
from lanewright.store.runs import Record

Canary = Callable[[Run, Lane, Lane, Progress], Run]  # with the plan of that run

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


def park(store: ProductionStore, run: Run, reason: str, until: Sequence[str], progress: Progress) -> Record:
    triggers = list(dict.fromkeys(map(_trigger, until)))
    if not reason.strip():
        raise LanewrightError("a parked change needs a reason", where="--reason", remedy="say why it cannot ship")
    if run.verdict is None or not run.changes:
        what = "reached no verdict" if run.verdict is None else "tried no change"
        raise LanewrightError(f"run {run.id} {what}", remedy="`lanewright runs` lists the others")
    lanes = _lanes(store, run)  # raises now, and not months later, if it cannot be tried again
    collector = WarningCollector(progress)
    gains = [asdict(gain) for gain in run.gains if gain.low > 1]
    if not gains:
        collector.warn(f"run {run.id} shows no gain")
    for part in (part for part in _WATCHED if part in triggers and not run.described("baseline")[part]["digest"]):
        collector.warn(f"the {part} has no digest, so only an edit of the lane file will show that it is new")
    entry = run.model_dump(mode="json", include={"lane", "verdict", "changes"}) | {"run": run.id, "at": now()}
    entry |= {"reason": masked_reason(reason, *(side.lane for side in lanes)), "until": triggers, "gains": gains}
    entry |= {"tried": _tried([run.described(side) for side in _SIDES]), "retries": [], "warnings": collector.warnings}
    entry["hub"] = _newest_on_hub(lanes[1].lane) if "model" in triggers else None
    store.unpark(run.id)  # parked again, it has a new reason and new triggers
    store.park(entry)
    return _with_due(store, entry, progress)[0]


def _lanes(store: ProductionStore, run: Run) -> tuple[DeclaredLane, DeclaredLane]:
    """Return the lane as its file is now, without and with the run's change. A missing file may have moved."""
    tried, in_production = run.lane_file, store.file(run.lane)
    base = DeclaredLane.read(in_production[0] if in_production and not tried.exists() else tried)
    return base, with_change(base, base.masked, run.described("baseline"), run)


def _newest_on_hub(lane: Lane) -> str | None:
    """Return the name of a hub model at its newest revision. A name that was fetched keeps its revision."""
    source = locate(lane.model, ENGINES[lane.engine].model_format, lane.folder)
    if not source.repo or (ENGINES[lane.engine].stage and not installed_files(source)):  # a name in its store
        return None
    from lanewright.models import hub

    return f"{lane.model.partition('@')[0]}@{hub.newest_commit(source.repo, lane.env)}"


def _day(moment: str) -> str:
    """Return the local date of a moment, which is what a trigger's date is compared with."""
    return datetime.fromisoformat(moment).astimezone().date().isoformat()


def _why_due(store: ProductionStore, entry: Record, progress: Progress) -> tuple[list[str], str | None]:
    """Return the reasons that a parked change is due, and the hub's revision of its model if that is new."""
    today, until, newest = date.today().isoformat(), entry["until"], None
    days = [day for day in until if day not in _WATCHED and day <= today]
    due = [f"{day} has come" for day in days if not any(_day(retry["started"]) >= day for retry in entry["retries"])]
    if watched := [part for part in _WATCHED if part in until]:
        run = load_run(store.runs.find(entry["run"]))
        lanes = _lanes(store, run)
        last = load_run(store.runs.find(entry["retries"][-1]["run"])) if entry["retries"] else run
        installed = [
            describe_installed(each.lane, last.described(side), progress)
            for each, side in zip(lanes, _SIDES, strict=True)
        ]
        for part in watched:
            pairs = zip(entry["tried"][part], _tried(installed)[part], installed, strict=True)
            for _, new, side in [pair for pair in pairs if pair[0] != pair[1]][:1]:
                name = side[part].get("label") or side[part]["name"]
                due.append(f"the {part} is now {name}" + (f" ({value_text(new)})" if side[part]["digest"] else ""))
        if "model" in watched and (name := _newest_on_hub(lanes[1].lane)) not in (None, entry["hub"]):
            newest = name
            due.append(f"the hub now has {name}")
    return due, newest


def _with_due(store: ProductionStore, entry: Record, progress: Progress) -> tuple[Record, str | None]:
    public = {key: value for key, value in entry.items() if key not in ("tried", "hub")}
    try:
        due, newest = _why_due(store, entry, progress)
    except LanewrightError as error:
        return public | {"due": [], "error": str(error)}, None
    return public | {"due": due, "error": None}, newest


def list_parked(store: ProductionStore, progress: Progress) -> list[Record]:
    return [_with_due(store, entry, progress)[0] for entry in store.parked()]


def retry_due(store: ProductionStore, canary: Canary, progress: Progress) -> list[Record]:
    """Canary the due changes against the lane as it is now. Return their entries, and any that have an error."""
    with home.exclusive("parked.lock") as mine:
        if not mine:
            raise LanewrightError("an earlier `parked --canary` is still running", remedy="let it finish")
        results = [_retry(store, entry, canary, progress) for entry in store.parked()]
    return [result for result in results if result["due"] or result["error"]]


def _retry(store: ProductionStore, entry: Record, canary: Canary, progress: Progress) -> Record:
    seen, newest = _with_due(store, entry, progress)
    if not seen["due"]:
        return seen
    progress.note(f"{entry['run']} is due: {', '.join(seen['due'])}")
    try:
        parked = load_run(store.runs.find(entry["run"]))
        baseline, candidate = _lanes(store, parked)
        if baseline.settings == candidate.settings:
            raise LanewrightError("the lane has this change already", remedy=f"`parked --drop {entry['run']}`")
        # The new revision is then part of the change, so that the run can be promoted as it is.
        both = candidate.with_settings(candidate.settings | {"model": newest}) if newest else candidate
        run = canary(parked, baseline.lane, both.lane, progress)
        declared = (
            describe_installed(candidate.lane, run.described("candidate"), progress)
            if newest
            else run.described("candidate")
        )
    except LanewrightError as error:  # it stays due
        return seen | {"error": str(error)}
    retries = [*entry["retries"], {"run": run.id, "verdict": run.verdict, "started": run.started}]
    if entry in store.parked():  # unless it was dropped meanwhile
        tried = _tried([run.described("baseline"), declared])
        store.park(entry | {"retries": retries, "tried": tried, "hub": newest or entry["hub"]})
    return seen | {"retries": retries}
