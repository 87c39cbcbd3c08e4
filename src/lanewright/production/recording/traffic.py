"""Show, export and forget what has been recorded."""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from lanewright.errors import LanewrightError
from lanewright.files import replacing, try_lock
from lanewright.progress import Progress
from lanewright.store.runs import Record
from lanewright.store.traffic import store
from lanewright.store.traffic.store import Entry, TrafficStore
from lanewright.workloads.recording import recorded_lanes, require_recording

EXPORT_VERSION = 1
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

    task = asyncio.create_task(again_and_again())
    try:
        yield
    finally:
        task.cancel()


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


def export(lane: str, file: Path, progress: Progress) -> int:
    """Write a lane's requests as JSON lines, which only the file's owner may read. Return their number."""
    if file.resolve().is_relative_to(store.path().parent.resolve()) or file.is_dir():
        raise LanewrightError("the export cannot go there", where=str(file), remedy="name a file such as traffic.jsonl")
    with store.open_traffic() as traffic, traffic.reading():
        entries = traffic.entries(lane)
        lines = _lines(traffic, entries, progress)
        if file.exists() and not file.is_file():  # such as /dev/stdout, which must not be replaced
            _write(file, lines)
        else:
            with replacing(file.resolve()) as partial:
                partial.touch(0o600, exist_ok=False)
                _write(partial, lines)
    return len(entries)


def _write(file: Path, lines: Iterator[bytes]) -> None:
    with file.open("wb") as stream:
        stream.writelines(lines)


def _lines(traffic: TrafficStore, entries: Sequence[Entry], progress: Progress) -> Iterator[bytes]:
    for number, entry in enumerate(entries, 1):
        progress.step(f"exporting request {number:,} of {len(entries):,}")
        line = {"version": EXPORT_VERSION, "time": entry.arrived, "url": entry.route, "body": traffic.body(entry)}
        yield msgspec.json.encode(line) + b"\n"


def forget(lane: str | None) -> int:
    """Erase one lane's recording, or all of them, and return the number of requests."""
    if not store.path().exists():
        return 0
    with store.open_traffic() as traffic:
        return traffic.forget(lane)
