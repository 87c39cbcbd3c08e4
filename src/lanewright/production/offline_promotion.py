"""Promote or roll back a lane that no supervisor serves. Its history and its file change, and nothing is booted."""

from __future__ import annotations

from pathlib import Path

from lanewright.compare.run import Run, load_run
from lanewright.errors import LanewrightError
from lanewright.production import evidence, home, lanefile, policy, proposal
from lanewright.production.control import Message
from lanewright.production.proposal import Proposal
from lanewright.production.results import WarningCollector, change_result
from lanewright.production.settings import DeclaredLane, identity
from lanewright.progress import Progress
from lanewright.store.production import ProductionStore, Revision, open_production


def outcome(request: Message, old: Revision, new: Revision | None, proposed: Proposal | None) -> Message:
    """Build a change's result from the history alone."""
    assert new
    entry = proposed.entry | {"outcome": "done"} if proposed else {"run": request.get("run")}
    proofs = new.evidence["proofs"]
    return change_result(request["lane"], request["command"], old.number, new.number, **entry, proofs=proofs)


def change(request: Message, progress: Progress) -> Message:
    """Carry out a `promote` or `rollback` request. The caller must hold production's lock."""
    name, collector = request["lane"], WarningCollector(progress)
    with open_production() as store:
        if name in store.lanes():
            store.close_unfinished(name)
            lanefile.catch_up(store, name, [], collector)
            policy.check_revision(name, request.get("seen"), now.number if (now := store.current(name)) else 0)
        if request["command"] == "promote":
            run = load_run(store.runs.find(request["run"]))
            current, proposed = _promotion(store, run, request["reason"], request.get("into"), collector)
        else:
            current, target = proposal.rollback_target(store, name, request["to"])
            file = store.file(name)
            assert file
            proposed = proposal.rollback(DeclaredLane.read(file[0]), current, target, request["reason"], collector)
        if proposed:
            assert proposed.expected
            proposed.commit(store, proposed.expected)
            lanefile.catch_up(store, name, [proposed.declared], collector)
        return outcome(request, current, store.current(name), proposed) | {"warnings": collector.warnings}


def _promotion(
    store: ProductionStore, run: Run, override: str | None, into: str | None, progress: Progress
) -> tuple[Revision, Proposal | None]:
    name = run.lane
    policy.check_verdict(run, override)
    current, file = store.current(name), store.file(name)
    declared = DeclaredLane.read(file[0] if file else Path(into or run.lane_file))
    if declared.lane.name != name:
        what = f"run {run.id} tried the lane {name}, and this file holds {declared.lane.name}"
        raise LanewrightError(what, where=declared.lane.where("name"), remedy="canary the change on this file")
    running = any(process.alive for process in home.processes(name))
    if current and (
        running
        or identity(current.described) in (identity(run.described("baseline")), identity(run.described("candidate")))
    ):
        return current, proposal.promotion(declared, current, run, override, progress, into)
    # Nothing runs, so production is what the file says, as it would be at the next `serve`.
    initial = proposal.prepared("edit" if current else "declare", declared, current, progress)
    if current and not initial.changes:
        return current, proposal.promotion(declared, current, run, override, progress, into)
    shown = evidence.of_run(run, "baseline")
    if identity(initial.described) != identity(run.described("baseline")):
        shown |= {"proofs": []}
    assumed = Revision(0, None, declared.masked, initial.described, shown, None)
    proposed = proposal.promotion(declared, assumed, run, override, progress, into)
    return initial.commit(store, shown), proposed
