"""What a lane is to be when `serve` starts: what its file says, or its promoted revision if that cannot be used."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.production import lanefile, proposal
from lanewright.production.proposal import Proposal
from lanewright.production.settings import Declared, unmasked
from lanewright.progress import Progress
from lanewright.serving.lanes.document import read_document
from lanewright.serving.launch import lane_redactor
from lanewright.serving.prepare import expected_launch
from lanewright.store.production import ProductionStore


def read_lane(store: ProductionStore, path: Path, log: Progress) -> Declared:
    """A mistake in the sections that a revision holds is bridged by the revision's own."""
    try:
        return Declared.read(path)
    except LanewrightError as error:
        with suppress(LanewrightError):
            document = read_document(path.absolute())
            name = document.data.get("name") if isinstance(document.data, dict) else None
            if name in store.lanes() and (current := store.current(str(name))):
                declared = Declared.of(document, path.absolute(), unmasked(current.settings, []))
                _refuse_edit(store, declared, str(error), log)
                return declared
        raise


def first_proposal(store: ProductionStore, declared: Declared, log: Progress) -> Proposal:
    """Once whatever a kill left half done has been finished."""
    lane = declared.lane
    store.close_unfinished(lane.name)
    current, known = store.current(lane.name), store.file(lane.name)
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
        first = proposal.prepared("edit" if current else "declare", declared, current, log)
    except LanewrightError as error:
        if current is None:
            raise
        if declared.masked != current.settings:
            _refuse_edit(store, declared, lane_redactor(lane).text(str(error)), log)
        # If the revision cannot start either, this lane fails and the others serve.
        declared = proposal.revived(declared, current)
        return Proposal("edit", declared, expected_launch(declared.in_production)[0], current.described, runnable=False)
    for hazard in first.launch.hazards():
        log.warn(first.launch.redactor.text(hazard))
    return first


def _refuse_edit(store: ProductionStore, declared: Declared, why: str, log: Progress) -> None:
    """The message may quote the file, so it stays out of the history."""
    lane = declared.lane
    log.warn(f"{lane.name}: the edit does not work, so the promoted revision serves: {why}")
    store.close_unfinished(lane.name)
    store.append(lane.name, "edit", "failed", {"cause": f"{lane.path} cannot be used; `lanewright drift` says why"})
