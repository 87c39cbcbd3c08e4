"""Read the gateway's recording of a lane as a request log."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from lanewright.errors import LanewrightError
from lanewright.store.traffic import store
from lanewright.store.traffic.store import Entry
from lanewright.workloads.logged import LoggedRequest

MAX_REPLAYED_BYTES = 64 << 20  # each turn repeats its conversation, so the bodies can be 100 times the store's size
_LEAST_CONVERSATIONS = 8  # in a sample, so that one long conversation does not fill it


def recorded_requests(lane: str) -> list[LoggedRequest]:
    """Return the lane's requests in the order of their arrival, or a sample of them if they are too large together."""
    require_recording(lane)
    with store.open_traffic() as traffic, traffic.reading():
        entries = traffic.entries(lane)
        chosen = _sample(entries, MAX_REPLAYED_BYTES)
        return [
            LoggedRequest(f"recorded request {number}", entry.route, traffic.body(entry), entry.arrived)
            for number, entry in enumerate(entries, 1)  # as the lines of an export are numbered
            if entry.id in chosen
        ]


def recorded_lanes() -> list[str]:
    if not store.path().exists():
        return []
    with store.open_traffic() as traffic:
        return list(traffic.lanes())


def require_recording(lane: str) -> None:
    if lane not in (known := recorded_lanes()):
        others = f"; there are recordings of {', '.join(known[:10])}" if known else ""
        raise LanewrightError(
            f"no requests are recorded for {lane!r:.100}{others}",
            remedy="run `lanewright serve --record`, and send your clients to it",
        )


def _sample(entries: Sequence[Entry], most_bytes: int) -> set[int]:
    """Choose whole conversations at random, and evenly spaced turns of the very long ones."""
    if _size(entries) <= most_bytes:
        return {entry.id for entry in entries}
    conversations = defaultdict(list)
    for entry in entries:
        conversations[entry.conversation].append(entry)
    share = most_bytes / min(len(conversations), _LEAST_CONVERSATIONS)
    chosen: set[int] = set()
    room = most_bytes
    for _, turns in sorted(conversations.items()):
        some = turns[:: -max(1, math.ceil(_size(turns) / share))]
        if _size(some) <= room or not chosen:
            chosen.update(entry.id for entry in some)
            room -= _size(some)
    return chosen


def _size(entries: Sequence[Entry]) -> int:
    return sum(entry.size for entry in entries)
