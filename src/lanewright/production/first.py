"""What a lane is to be when `serve` starts: what its file says, or its promoted revision if that cannot be used."""

from __future__ import annotations

from pathlib import Path

from lanewright.errors import LanewrightError, plain_errors
from lanewright.production import lanefile, proposal
from lanewright.production.proposal import Proposal
from lanewright.production.settings import Declared
from lanewright.production.stand_in import stand_in
from lanewright.progress import Progress
from lanewright.servers.devices import Device, find_device
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import expected_launch
from lanewright.store.production import ProductionStore, Revision


def read_lane(store: ProductionStore, path: Path, log: Progress) -> Declared:
    """A slip of an editor must not keep a lane that has served, or those beside it, down after a reboot."""
    try:
        return Declared.read(path)
    except LanewrightError as error:
        if (declared := stand_in(store, path.absolute())) is None:
            raise
        _refuse_edit(store, declared, str(error), log)
        return declared


def first_proposal(store: ProductionStore, declared: Declared, log: Progress) -> Proposal:
    """Once whatever a kill left half done has been finished."""
    lane = declared.lane
    store.close_unfinished(lane.name)
    current, known = store.current(lane.name), store.file(lane.name)
    if current and declared.stands_in and declared.masked != current.settings:  # it lacks a secret or a variable
        return _unready(declared, current)
    if current and known:
        store.file_holds(lane.name, lane.path, known[1])
        if known[1] != current.number:
            written = lanefile.catch_up(store, lane.name, [], log)
            declared = Declared.read(lane.path) if written else proposal.revived(declared, current)
    if lane.twin.device != "auto" and not lane.serve.device:
        log.warn(f"{lane.name} runs on its twins' device, {lane.twin.device}; serve.device gives it one of its own")
    if lane.twin.host and not lane.serve.host:
        log.warn(f"{lane.name} runs on its twins' host, {lane.twin.host}; serve.host gives it one of its own")
    try:
        with plain_errors():
            first = proposal.prepared("edit" if current else "declare", declared, current, log)
    except LanewrightError as error:
        if current is None:
            raise
        if declared.masked != current.settings:
            _refuse_edit(store, declared, lane_redactor(lane).text(str(error)), log)
        return _unready(proposal.revived(declared, current), current)
    for hazard in first.launch.hazards():
        log.warn(first.launch.redactor.text(hazard))
    return first


def device_of(first: Proposal, store: ProductionStore, log: Progress) -> Device:
    """A host that is down, or a card that is gone, is one lane's trouble if that lane has served before."""
    lane = first.launch.lane
    try:
        return find_device([lane], log)
    except LanewrightError as error:
        if store.current(lane.name) is None:
            raise
        log.warn(f"{lane.name}: {error}")
        return Device(lane.twin.host, ())


def _unready(declared: Declared, current: Revision) -> Proposal:
    """If the revision cannot start either, this lane fails and the others serve."""
    return Proposal("edit", declared, expected_launch(declared.in_production)[0], current.described, runnable=False)


def _refuse_edit(store: ProductionStore, declared: Declared, why: str, log: Progress) -> None:
    """The message may quote the file, so it stays out of the history."""
    lane = declared.lane
    log.warn(f"{lane.name}: its file cannot be used, so it starts as its promoted revision: {why}")
    store.close_unfinished(lane.name)
    with store.unless_disk_full():
        store.append(lane.name, "edit", "failed", {"cause": f"{lane.path} cannot be used; `lanewright drift` says why"})
