"""Describe one side of a run, with secrets masked."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from lanewright.redact import masked_env
from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile

_SHOWN_PORT = 0  # each boot takes a free one


class SideBuild(BaseModel, frozen=True):
    """The engine build that a side ran."""

    label: str = "unknown"
    digest: str | None = None


class SideModel(BaseModel, frozen=True):
    """The model that a side served."""

    name: str = "unknown"
    path: str | None = None
    digest: str | None = None


class Side(BaseModel, frozen=True):
    """A baseline or a candidate. A URL has no lane file and no command line."""

    file: str | None = None
    settings: dict[str, Any] | None = None
    argv: list[str] = []
    env: dict[str, str] = {}
    stop: str | None = None
    build: SideBuild = SideBuild()
    model: SideModel = SideModel()
    knobs: dict[str, Any] = {}
    knob_digests: dict[str, list[str]] = {}
    mounts: list[str] = []
    url: str | None = None
    snapshot: str | None = None  # the file that it was read from
    recorded_at: str | None = None  # if it was measured before the run began
    shown: dict[str, Any] = {}  # the settings that the server shows from outside
    weights_bytes: int | None = None
    kv_bytes: int | None = None

    def with_profile(self, profile: Profile) -> Side:
        """Add what the running server showed."""
        shown = {"engine": profile.known_engine, "max_context": profile.capacity.context}
        known = {name: value for name, value in (shown | profile.settings).items() if value is not None}
        cache = profile.capacity.pool and profile.capacity.pool.size
        sizes = {"weights_bytes": self.weights_bytes or profile.weights.size, "kv_bytes": int(cache) if cache else None}
        if self.settings:
            return self.model_copy(update=sizes | {"shown": known})
        build = SideBuild(label=f"{known.get('engine', 'an unknown engine')} {known.get('build', '')}".strip())
        model = SideModel(name=profile.weights.name, path=profile.weights.source)
        return self.model_copy(update=sizes | {"shown": known, "build": build, "model": model})

    @property
    def label(self) -> str:
        return self.snapshot or self.url or self.file or self.model.name


def describe_side(launch: Launch) -> dict[str, Any]:
    """Describe a launch as runs and production's revisions store it."""
    lane = launch.lane
    settings = launch.redactor.data(lane.model_dump(mode="json") | {"env": masked_env(lane.env)})
    return {"file": str(lane.path.absolute()), "settings": settings, **launch.describe(_SHOWN_PORT)}
