"""Find runs, and tell their state. The process that lives a run locks its folder, so any other can tell."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.files import try_lock
from lanewright.psyche import totals
from lanewright.psyche.record import FILE, PsycheRun, open_record
from lanewright.store.runs import Record

if TYPE_CHECKING:
    from lanewright.psyche.place import Place

State = Literal["running", "stopping", "stopped"]

STOP_FILE = "stop"
LIVE_FILE = "live.json"
FOLDER = "psyches"
_LISTED = ("id", "started", "state", "cause", "names", "lane", "url", "epochs", "dreams", "crossings", "warm_share")
_GLANCE_SECONDS = 0.5  # someone who only looks holds the lock for a moment
_LEAVING_SECONDS = 120  # a stopped run holds it until its engine has gone


def root() -> Path:
    return paths.home() / FOLDER


def folders() -> list[Path]:
    """List the runs' folders, newest first."""
    if root().is_dir():
        paths.make_private_home(paths.home())
    return sorted((file.parent for file in root().glob(f"[0-9]*/{FILE}")), reverse=True)


def find(part: str) -> Path:
    """Find the run whose id contains `part`, or the newest for `last`."""
    found = folders()[:1] if part == "last" else [folder for folder in folders() if part in folder.name]
    if len(found) != 1:
        what = "more than one psyche run matches" if found else "no psyche run matches"
        raise LanewrightError(f"{what} {part!r:.80}", remedy="`lanewright psyche list` shows their ids")
    return found[0]


def open_run(part: str) -> AbstractContextManager[PsycheRun]:
    return open_record(find(part))


def is_held(folder: Path) -> bool:
    with suppress(FileNotFoundError), try_lock(folder, shared=True) as lock:
        return lock is None
    return False  # it has been deleted


def state(run: PsycheRun) -> State:
    if not (run.fact("living") and is_held(run.folder)):
        return "stopped"
    return "stopping" if (run.folder / STOP_FILE).exists() else "running"


@contextmanager
def _locked(folder: Path, is_running: Callable[[], bool]) -> Iterator[int]:
    """Lock a run's folder. Wait for someone who only looks and for a run that is ending, and refuse one that runs."""
    started = time.monotonic()
    while True:
        with try_lock(folder) if folder.exists() else nullcontext() as lock:
            if not folder.exists():  # asked again, since it may have gone between being opened and being locked
                raise LanewrightError(f"run {folder.name} has been deleted")
            if lock is not None:
                yield lock
                return
        if time.monotonic() - started > (_GLANCE_SECONDS if is_running() else _LEAVING_SECONDS):
            raise LanewrightError(f"run {folder.name} is running already", remedy="`lanewright psyche stop` ends it")
        time.sleep(0.02)


@contextmanager
def held(run: PsycheRun, epochs: int | None, place: Place | None = None) -> Iterator[int]:
    """Lock a run and mark it as running, for as long as any process keeps the descriptor that is yielded.

    It is to live `epochs` more; without them, what it had left to live, or else until it is stopped.
    """
    with _locked(run.folder, lambda: state(run) == "running") as lock:
        for name in (STOP_FILE, LIVE_FILE):
            (run.folder / name).unlink(missing_ok=True)
        until = run.epochs + epochs if epochs else run.fact("until_epoch")
        with run.transaction():
            run.set(living=True, cause=None, step="starting", **{"place": asdict(place)} if place else {})
            run.set(until_epoch=until if until and until > run.epochs else None, begun={})
        yield lock


def delete(folder: Path) -> None:
    """Delete a run that is not running, even one that cannot be read. It goes whole, or not at all."""

    def is_running() -> bool:
        with suppress(LanewrightError), open_record(folder) as run:
            return state(run) == "running"
        return True  # someone holds it, and nothing says that they are leaving

    with _locked(folder, is_running):
        shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}")))


def _still_waiting(run: PsycheRun, now: State) -> list[Record]:
    """List the stimuli that no life has begun. Stopping drops the unfinished epoch, so its stimulus waits again."""
    begun = () if now == "stopped" else run.begun.values()
    return [each for each in run.waiting() if each["id"] not in begun]


def withdraw(run: PsycheRun, stimulus: int) -> None:
    with run.transaction():  # or a life could take it in between
        if all(each["id"] != stimulus for each in _still_waiting(run, state(run))):
            raise LanewrightError("that event no longer waits, so it cannot be withdrawn")
        run.drop_stimulus(stimulus)


def request_stop(run: PsycheRun) -> None:
    if state(run) == "running":
        (run.folder / STOP_FILE).touch()


def stop(run: PsycheRun) -> None:
    """Stop a run, and wait until its process and any engine that it started have gone."""
    request_stop(run)
    deadline = time.monotonic() + _LEAVING_SECONDS
    while is_held(run.folder) and state(run) != "running":  # someone may have resumed it already
        if time.monotonic() > deadline:
            raise LanewrightError(f"run {run.id} does not stop", remedy="kill its process; no whole epoch is lost")
        time.sleep(0.02)


def summary(run: PsycheRun) -> Record:
    now, facts = state(run), run.facts()
    killed = now == "stopped" and facts["living"] and not is_held(run.folder) and run.fact("living")
    return {
        "id": run.id,
        "started": facts["started"],
        "state": now,
        "cause": "its process was killed" if killed else facts["cause"],
        "step": None if now == "stopped" else facts["step"],
        "names": run.names,
        "lane": facts["place"]["name"],
        "url": facts["place"]["url"],
        "shared_archives": facts["shared_archives"],
        "until_epoch": facts["until_epoch"],
        **totals.overall([facts["totals"][name] for name in run.names]),
        "lives": [{"life": name, **totals.overall([facts["totals"][name]])} for name in run.names],
        "waiting": _still_waiting(run, now),
        "warnings": list(facts["warnings"].values()),
        "kv_usage_source": facts["kv_usage_source"],
        "cast": asdict(run.cast),
    }


def summaries(limit: int) -> list[Record]:
    """Summarise the latest runs. One that cannot be read is listed as such, and does not hide the others."""
    found = []
    for folder in folders()[:limit]:
        try:
            with open_record(folder) as run:
                whole = summary(run)
            found.append({key: whole[key] for key in _LISTED})
        except LanewrightError as error:
            if folder.exists():  # or it was deleted just now
                found.append(dict.fromkeys(_LISTED) | {"id": folder.name, "state": "unreadable", "cause": str(error)})
    return found
