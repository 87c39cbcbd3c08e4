"""Keep a lane's probation, and how its revision has done, across restarts of `serve`."""

from __future__ import annotations

import hashlib
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from lanewright import paths
from lanewright.files import write_atomically
from lanewright.production import home
from lanewright.production.probation.judging import Experience, Probation
from lanewright.store.runs import Record

FORMAT_VERSION = 1


class Saved(msgspec.Struct):
    """Counts and times only: no text, and no digest of any."""

    version: int = FORMAT_VERSION
    revision: int | None = None
    experience: Experience = msgspec.field(default_factory=Experience)  # of that revision
    probation: Probation | None = None
    findings_told: int = 0
    rollback_is_due: bool = False

    def shown(self) -> Record | None:
        """Describe the probation for `status` and `drift`."""
        if (probation := self.probation) is None:
            return None
        since = datetime.fromtimestamp(probation.started, UTC).isoformat(timespec="seconds")
        fields = ("state", "revision", "against", "requests", "summary")
        return {name: getattr(probation, name) for name in fields} | {"since": since}


def _path(lane: str) -> Path:
    return paths.home() / home.FOLDER / "probation" / f"{hashlib.sha256(lane.encode()).hexdigest()[:16]}.json"


def load(lane: str) -> Saved:
    """Return what was saved. If that is missing or damaged, the counting starts afresh."""
    try:
        saved = msgspec.json.decode(_path(lane).read_bytes(), type=Saved)
    except (OSError, ValueError):
        return Saved()
    return saved if saved.version == FORMAT_VERSION else Saved()


def save(lane: str, encoded: bytes) -> None:
    home.folder()
    write_atomically(_path(lane), encoded.decode())
