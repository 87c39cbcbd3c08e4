"""For an engine that is not given a file, but loads its models by name from a store."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from lanewright.lane import Lane
from lanewright.models.resolve import Model
from lanewright.progress import Progress


@dataclass(frozen=True)
class Site:
    """The place where a lane's engine will run: this machine, or a container on it."""

    lane: Lane
    build_digest: str | None
    progress: Progress | None  # only with one may anything be started or written
    model: Callable[[str], Model]  # from a path of this machine or a hub id
    on_host: Callable[[str], str | None]  # this machine's name for a path of the engine's, if it can open that
    shown: Callable[[Path], str]  # the engine's name for a path of this machine, which it is then given
    read: Callable[[str], str | None]  # a small text file that only the container can open
    scratch_server: Callable[[Mapping[str, str]], AbstractContextManager[str]]  # given its variables; yields its URL


@dataclass(frozen=True)
class Staged:
    """A store that holds only the lane's model, and how the engine finds it."""

    model: Model
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Mapping[Path, Path] = field(default_factory=dict)  # folders of this machine, each with its place inside


def request(url: str, body: bytes | None = None) -> bytes:
    """Ask a scratch server, and wait: a launch is prepared outside any event loop, or inside one. Raises OSError."""
    with build_opener(ProxyHandler({})).open(url, body, timeout=120) as reply:
        return bytes(reply.read())
