"""Show, export and forget what has been recorded."""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec

from lanewright.errors import LanewrightError
from lanewright.files import replacing, try_lock
from lanewright.progress import Progress
from lanewright.store.runs import Record
from lanewright.store.traffic import store
from lanewright.store.traffic.store import Entry
from lanewright.tasks import in_background
from lanewright.workloads.logs.plain import FORMAT_VERSION
from lanewright.workloads.recording import recorded_lanes, require_recording

_EXPIRY_SECONDS = 3600


def is_recording() -> bool:
    """Return whether a gateway of this home records now. Its writer holds the folder locked."""
    with suppress(OSError), try_lock(store.path().parent) as lock:
        return lock is None
    return False


def expire() -> None:
    """Erase what has grown too old. A writer does that by itself, but there may not be one."""
    if store.path().exists():
        with suppress(LanewrightError), store.open_traffic() as traffic:
            traffic.expire()


@asynccontextmanager
async def expiring() -> AsyncIterator[None]:
    """Keep an earlier recording within its age, while `serve` runs without --record."""

    async def again_and_again() -> None:
        while True:
            await asyncio.to_thread(expire)
            await asyncio.sleep(_EXPIRY_SECONDS)

    with in_background(again_and_again()):
        yield


def totals() -> dict[str, Record]:
    """Return each lane's counts for `status`, which a damaged recording must not stop."""
    if store.path().exists():
        with suppress(LanewrightError), store.open_traffic() as traffic:
            return {lane: _with_dates(counts) for lane, counts in traffic.lanes().items()}
    return {}


def _with_dates(counts: Record) -> Record:
    stamps = {key: datetime.fromtimestamp(counts[key], UTC) for key in ("oldest", "newest")}
    return counts | {key: stamp.isoformat(timespec="seconds") for key, stamp in stamps.items()}


def summary(lane: str | None) -> Record:
    """Describe one lane's recording, or all of them, without any of their text."""
    expire()
    lanes = []
    if store.path().exists():
        with store.open_traffic() as traffic, traffic.reading():
            for name, counts in traffic.lanes().items():
                if lane in (None, name):
                    lanes.append(_with_dates(counts) | _mix(traffic.entries(name)))
    return {"recording": is_recording(), "requests": sum(each["requests"] for each in lanes), "lanes": lanes}


def _mix(entries: Sequence[Entry]) -> Record:
    sizes = sorted(entry.size for entry in entries) or [0]
    return {
        "routes": dict(Counter(entry.route for entry in entries).most_common()),
        "with_tools": sum(entry.has_tools for entry in entries),
        "body_bytes": {f"p{rank}": sizes[math.ceil(len(sizes) * rank / 100) - 1] for rank in (50, 95, 100)},
    }


def only_lane(lane: str | None) -> str:
    """Return the lane to export: the one named, or else the only one that is recorded."""
    known = recorded_lanes()
    if lane is None and len(known) > 1:
        raise LanewrightError("several lanes are recorded", remedy=f"name one of {', '.join(known[:10])}")
    require_recording(lane := lane or next(iter(known), "any lane"))
    return lane


def export(lane: str, stream: BinaryIO, progress: Progress) -> int:
    """Write a lane's requests as JSON lines, and return their number."""
    with store.open_traffic() as traffic, traffic.reading():
        entries = traffic.entries(lane)
        for number, entry in enumerate(entries, 1):
            progress.step(f"exporting request {number:,} of {len(entries):,}")
            line = {"version": FORMAT_VERSION, "time": entry.arrived, "url": entry.route, "body": traffic.body(entry)}
            stream.write(msgspec.json.encode(line) + b"\n")
    return len(entries)


@contextmanager
def export_file(file: Path) -> Iterator[BinaryIO]:
    """Open a file that only its owner may read, and that takes its name once it is whole."""
    if file.resolve().is_relative_to(store.path().parent.resolve()) or (file.exists() and not file.is_file()):
        remedy = "name a file such as traffic.jsonl, or - for standard output"
        raise LanewrightError("the export cannot go there", where=str(file), remedy=remedy)
    with replacing(file.resolve()) as partial:
        partial.touch(0o600, exist_ok=False)
        with partial.open("wb") as stream:
            yield stream


def forget(lane: str | None) -> int:
    """Erase one lane's recording, or all of them, and return the number of requests."""
    if not store.path().exists():
        return 0
    with store.open_traffic() as traffic:
        return traffic.forget(lane)
