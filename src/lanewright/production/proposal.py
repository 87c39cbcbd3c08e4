"""Prepare and check the revision that a promotion or rollback would make, before anything is booted or written."""

from __future__ import annotations

import os
import shlex
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanewright.compare.run import Run
from lanewright.config.diff import changes_text
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.production import evidence, lanefile
from lanewright.production.instance import Instance
from lanewright.production.policy import OVERRIDE, cautions, check_baseline, check_verdict, masked_reason
from lanewright.production.settings import (
    DeclaredLane,
    Settings,
    applied,
    changes,
    delta,
    flat,
    identity,
    readable,
    unmasked,
)
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import check_lane, prepare_launch
from lanewright.servers.side import describe_side
from lanewright.store.production import ProductionStore, Revision
from lanewright.store.runs import Record


@dataclass(frozen=True)
class Proposal:
    """A revision that is ready to boot, and is not yet in the history."""

    action: str  # declare, edit, replace, promote, rollback, load or unload
    declared: DeclaredLane
    launch: Launch
    described: Record
    changes: list[Record] = field(default_factory=list)
    expected: Record | None = None  # the evidence that its engine must show again
    run: str | None = None
    reason: str | None = None
    back_to: int | None = None
    runnable: bool = True  # if not, its launch is only the expected one
    verify: Callable[[Instance, Record], Awaitable[None]] | None = None  # raises if the new engine must not serve

    @property
    def entry(self) -> Record:
        reason = masked_reason(self.reason, self.launch.lane)
        return {"run": self.run, "reason": reason, "changes": self.changes}

    def commit(self, store: ProductionStore, shown: Record) -> Revision:
        new = {"settings": self.declared.masked, "described": self.described, "evidence": shown, "run": self.run}
        lane = self.declared.lane
        revision = store.commit(lane.name, lane.path, self.action, self.entry, self.back_to or new)
        if self.action == "promote" and self.run:
            with suppress(sqlite3.Error):  # the lane has changed, whatever happens now
                store.unpark(self.run)
        return revision


def prepared(action: str, declared: DeclaredLane, current: Revision | None, progress: Progress) -> Proposal:
    check_lane(declared.in_production)
    launch = prepare_launch(declared.in_production, progress)
    described = describe_side(launch)
    return Proposal(action, declared, launch, described, what_changed(current, declared, described))


def what_changed(current: Revision | None, declared: DeclaredLane, described: Record) -> list[Record]:
    """List the settings that differ, and the files that differ behind a setting that does not."""
    if current is None:
        return []
    written = changes(current.settings, declared.masked)
    named = {change["setting"].partition(".")[0] for change in written} | {change["setting"] for change in written}
    before, after = identity(current.described), identity(described)
    unwritten = [change for change in changes(before, after) if None not in (change["baseline"], change["candidate"])]
    return written + [change for change in unwritten if change["setting"] not in named]


def at_revision(base: DeclaredLane, revision: Revision) -> DeclaredLane:
    """Return the lane with a revision's settings, and with its secrets filled in."""
    return base.with_settings(unmasked(revision.settings, _secret_sources(base, Path(revision.described["file"]))))


def _secret_sources(base: DeclaredLane, source: Path) -> list[DeclaredLane]:
    return [*readable([base.lane.path]), base, *readable([source])]


def check_same_file(run: Run, file: Path, into: str | None) -> None:
    """Refuse to change a lane file that the run did not try, unless the user named it. No override waives this."""
    tried = run.lane_file
    if Path(into or tried).resolve() == file.resolve():
        return
    if into:
        what = f"the lane {run.lane} is {file} in production, not {into}"
        raise LanewrightError(what, where="--into", remedy="name that file, or `serve` this one first")
    raise LanewrightError(
        f"run {run.id} tried {tried}, but the lane {run.lane} is {file} in production",
        remedy=f"to change that file on purpose, add --into {shlex.quote(str(file))}; "
        "to change the run's own, give its lane another name or another LANEWRIGHT_HOME, and canary it again",
    )


def with_change(base: DeclaredLane, settings: Settings, old: Record, run: Run) -> DeclaredLane:
    """Return the lane with `settings`, plus whatever the run's candidate changes from the side `old`."""
    for tried in run.changes:
        if tried.baseline == tried.candidate:
            raise LanewrightError(
                f"run {run.id} changes the secret in {tried.setting}, and secrets are no part of a revision",
                remedy="put the new secret in the lane file and restart `serve`; canary any other change without it",
            )
    source = Path(run.described("candidate")["file"])
    sources = _secret_sources(base, source)
    change = delta(_from_folder(old, base), _from_folder(run.described("candidate"), base))
    for name, value in change.items():
        if name.startswith("env.") and value is not None:  # a run has the value; the file may have had a ${NAME}
            theirs = [each for each in sources if each.lane.env.get(name[4:]) == value]
            change[name] = theirs[0].masked[name] if theirs else value.replace("$", "$$")
    return base.with_settings(unmasked(applied(settings, change), sources))


def _from_folder(side: Record, base: DeclaredLane) -> Settings:
    """Return a side's settings, with its paths made relative to the lane's own folder."""
    settings, folder = flat(side["settings"]), Path(side["file"]).parent

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [moved(item) for item in value]
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if value.startswith(("/", "~")) or not os.path.exists(folder / value):  # noqa: PTH110 - it may be too long
            return value
        path = os.path.relpath(folder / value, base.lane.folder)
        return path if "/" in path or "/" not in value else f"./{path}"  # an executable's bare name means the PATH

    knobs = [f"knobs.{name}" for name, knob in ENGINES[settings["engine"]].knobs.items() if knob.refers_to]
    paths = [name for name in ("model", "build.executable", *knobs) if name in settings]
    return settings if folder == base.lane.folder else settings | {name: moved(settings[name]) for name in paths}


def promotion(
    base: DeclaredLane,
    current: Revision,
    run: Run,
    override: str | None,
    progress: Progress,
    into: str | None = None,
) -> Proposal | None:
    """Propose the run's change, or return None if production runs it already. `into` is the file of --into."""
    check_verdict(run, override)
    check_same_file(run, base.lane.path, into)
    running, tried = identity(current.described), identity(run.described("candidate"))
    # From another lane's file, only the run's change is taken, and not every way in which the two files differ.
    from_elsewhere = run.lane_file.resolve() != base.lane.path.resolve()
    old = run.described("baseline") if from_elsewhere else current.described | {"file": str(base.lane.path)}
    declared = with_change(base, current.settings, old, run)
    if running == tried:
        return None
    if stale := changes(identity(run.described("baseline")), running):
        what = f"production is not the baseline of run {run.id}; since then: {changes_text(stale)}"
        check_baseline(what, override, " (see `lanewright drift`)")
    proposal = prepared("promote", declared, current, progress)
    if (moved := changes(tried, identity(proposal.described))) and not override:
        raise LanewrightError(
            f"what would start is not what run {run.id} tried: {changes_text(moved)}",
            remedy=f"canary it again, {OVERRIDE}",
        )
    lanefile.check_rewritable(base.lane.path, current.settings, declared.masked, [declared])
    for caution in cautions(run):
        progress.warn(caution)
    expected = evidence.of_run(run)
    expected["on_gpu"] &= declared.in_production.twin.device != "cpu"
    described = proposal.described | {"file": run.described("candidate")["file"]}
    return replace(proposal, described=described, expected=expected, run=run.id, reason=override)


def rollback_target(store: ProductionStore, name: str, number: int | None) -> tuple[Revision, Revision]:
    """Return the current revision, and the one to go back to."""
    current = store.current(name) if name in store.lanes() else None  # it may not even be text
    if current is None:
        known = f"lanes with one: {', '.join(store.lanes())}" if store.lanes() else "`lanewright serve` begins one"
        raise LanewrightError(f"no lane named {name!r} has a history", remedy=known)
    target = store.revision(name, number or current.parent)
    if target is None:
        what = f"has no revision {number}" if number else f"runs revision {current.number}, and none came before it"
        raise LanewrightError(f"{name} {what}", remedy=f"`lanewright history {name}` lists its revisions")
    return current, target


def rollback(
    base: DeclaredLane, current: Revision, target: Revision, reason: str | None, progress: Progress
) -> Proposal | None:
    if target.number == current.number:
        return None
    cannot = f"revision {target.number} cannot come back"
    try:
        proposal = prepared("rollback", at_revision(base, target), current, progress)
    except LanewrightError as error:
        raise LanewrightError(f"{cannot}: {error.what}", remedy=error.remedy) from None
    if moved := changes(identity(target.described), identity(proposal.described)):
        raise LanewrightError(
            f"{cannot}, since what it ran has been replaced: {changes_text(moved)}",
            remedy="restore that, or choose another revision with --to",
        )
    lanefile.check_keeps_secrets(base.lane.path, current.settings, proposal.declared)
    return replace(proposal, expected=target.evidence, run=target.run, reason=reason, back_to=target.number)
