"""What can be a side of a comparison: a lane, a URL or a snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.launch.launch import Launch
from lanewright.servers.managed import ManagedServer, Runtime
from lanewright.servers.server import Server
from lanewright.servers.side import Side, SideModel, describe_side
from lanewright.servers.snapshot import Recorded, SnapshotServer
from lanewright.servers.url import Endpoint, UrlServer

Target = Launch | Endpoint | Recorded


def server_for(
    target: Target, role: str, lease: DeviceLease, logs: Path, progress: Progress, runtime: Runtime | None
) -> Server:
    """Make a target's server, without starting it."""
    if isinstance(target, Recorded):
        return SnapshotServer(target, role)
    if isinstance(target, Endpoint):
        return UrlServer(target, progress, role, needs_counts=False)
    server = ManagedServer(target, role, lease, logs, progress, runtime)
    server.where_to_read_log = f"with `lanewright runs last --log {role}`"
    return server


def side_of(target: Target) -> Side:
    if isinstance(target, Launch):
        return Side(**describe_side(target), weights_bytes=target.model.size or None)
    if isinstance(target, Endpoint):
        return Side(url=target.url, model=SideModel(name=target.model or "unknown"))
    side = side_of(target.launch) if target.launch else target.snapshot.side
    recorded = {"snapshot": target.path and str(target.path), "recorded_at": target.snapshot.taken}
    return side.model_copy(update=recorded | {"url": target.snapshot.side.url, "shown": target.snapshot.side.shown})


def launch_of(target: Target) -> Launch | None:
    return target.launch if isinstance(target, Recorded) else target if isinstance(target, Launch) else None


def lanes_to_boot(targets: Iterable[Target]) -> list[Lane]:
    return [target.lane for target in targets if isinstance(target, Launch)]


def name_of(targets: Sequence[Target]) -> str:
    """Return the name under which a run is listed: its first lane's, or else the candidate's host or model."""
    if lanes := lanes_to_boot(targets):
        return lanes[0].name
    last = targets[-1]
    if isinstance(last, Recorded):
        return last.snapshot.profile.weights.name
    return urlsplit(last.url).netloc if isinstance(last, Endpoint) else last.lane.name


def redactor_of(targets: Iterable[Target]) -> Redactor:
    sources = (target.launch if isinstance(target, Recorded) else target for target in targets)
    return Redactor([secret for source in sources if source for secret in source.redactor.secrets])
