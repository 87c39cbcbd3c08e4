"""Find an engine that the user installed."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.lane import Lane


def names_its_own_build(lane: Lane) -> bool:
    """Return whether `build:` gives more than a version, so that only that build knows which flags it takes."""
    return bool(lane.build.model_dump(exclude={"version"}, exclude_defaults=True))


def expected_path(lane: Lane, name: str) -> str:
    if "/" in name:
        return str(lane.folder / os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for ~nobody
    return shutil.which(name, path=lane.env.get("PATH")) or name


def existing_path(lane: Lane, name: str, remedy: str) -> Path:
    path = Path(expected_path(lane, name))
    if not (path.is_absolute() and path.is_file() and os.access(path, os.X_OK)):
        raise LanewrightError(f"there is no executable {path}", where=lane.where("build", "executable"), remedy=remedy)
    return path
