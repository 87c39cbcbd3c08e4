"""A snapshot: a server's settings, with the requests that it was sent and what came of each, in one JSON file."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from lanewright.config.document import MAX_BYTES as MAX_LANE_BYTES
from lanewright.errors import LanewrightError
from lanewright.files import decode
from lanewright.redact import Redactor
from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile, Weights
from lanewright.servers.server import Server
from lanewright.servers.side import Side
from lanewright.workloads.workload import Sizes, Trial

FORMAT, FORMAT_VERSION = "lanewright-snapshot", 2
MAX_BYTES = 256 << 20
_TAKE_AGAIN = "copy it again, or take a new one with `lanewright snapshot`"


class Snapshot(BaseModel, frozen=True):
    """Everything that a comparison needs of a baseline. It holds its own requests, so later releases can send them."""

    taken: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    side: Side
    profile: Profile
    sizes: Sizes
    trials: dict[str, list[Trial]]  # by check

    def masked(self, redactor: Redactor) -> Snapshot:
        """Mask secrets. The requests are built-in text, and must stay exact even if a key is a word of it."""
        content = self.model_dump(mode="json")
        trials = {
            name: [trial | {"sample": redactor.data(trial["sample"])} for trial in each]
            for name, each in content.pop("trials").items()
        }
        return Snapshot(**redactor.data(content), trials=trials)

    def text(self) -> str:
        content = self.model_dump(mode="json")
        return json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "digest": _digest(content), **content}) + "\n"


@dataclass(frozen=True)
class Recorded:
    """A snapshot as one side of a comparison."""

    snapshot: Snapshot
    path: Path | None = None  # None if it was taken for this run
    launch: Launch | None = None  # the lane that it stands for in a canary


class SnapshotServer(Server):
    """A side that is never sent a request, since its samples were taken earlier."""

    def __init__(self, recorded: Recorded, role: str) -> None:
        super().__init__(launch=recorded.launch, role=role, context=recorded.snapshot.profile.capacity.context)
        self.snapshot, self.path, self.profile = recorded.snapshot, recorded.path, recorded.snapshot.profile
        self.chat_only = self.profile.chat_only
        if recorded.launch:  # whether the model changes is then for the two lanes to say
            declared = Weights.of_lane(recorded.launch).model_dump(include={"declared", "digest", "adapters"})
            self.profile = self.profile.model_copy(update={"weights": self.profile.weights.model_copy(update=declared)})

    @property
    def running(self) -> bool:
        return False


def is_snapshot(path: Path) -> bool:
    """Return whether a file is a snapshot, or a part of one, and not a lane file."""
    with path.open("rb") as stream:
        start = stream.read(MAX_LANE_BYTES)
    text = (decode(start) or decode(start[:4096]) or "").strip()
    is_marked = f'"{FORMAT}"' in text or f'{{"format": "{FORMAT}"'.startswith(text)
    return text.startswith("{") and (is_marked or len(start) == MAX_LANE_BYTES)


def read_snapshot(path: Path) -> Recorded:
    def refused(what: str, remedy: str = _TAKE_AGAIN) -> LanewrightError:
        return LanewrightError(what, where=str(path), remedy=remedy)

    if path.stat().st_size > MAX_BYTES:
        raise refused(f"a snapshot may have at most {MAX_BYTES >> 20} MiB", "take it with a lower --depth")
    if not is_snapshot(path):
        raise refused("this is not a snapshot", "take one with `lanewright snapshot`")
    try:
        content = json.loads(decode(path.read_bytes()) or "")
    except (ValueError, RecursionError):
        raise refused("the snapshot is cut off or damaged") from None
    name, version, digest = (content.pop(key, None) for key in ("format", "version", "digest"))
    if name != FORMAT:
        raise refused("this is not a snapshot, and too large for a lane file", "take one with `lanewright snapshot`")
    if type(version) is int and version > FORMAT_VERSION:
        raise refused(f"the snapshot is from a newer Lanewright (format version {version})", "upgrade Lanewright")
    if version == 1:  # no release wrote it
        raise refused("the snapshot is from a development version, which asked other questions", "take a new one")
    if version != FORMAT_VERSION or digest != _digest(content):
        raise refused("the snapshot is damaged, or was edited")
    try:
        return Recorded(Snapshot.model_validate(content), path.absolute())
    except ValidationError as error:
        raise refused(f"the snapshot is damaged ({error.errors()[0]['msg']})") from None


def _digest(content: Any) -> str:
    """Digest the values and not the text, so that the file may be reformatted. Some tools write 1.0 as 1."""
    values = json.loads(json.dumps(content), parse_int=float)
    return f"sha256:{hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()}"
