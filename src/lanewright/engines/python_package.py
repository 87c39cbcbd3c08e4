"""An engine that is a Python package. Its environment's files say which one, since running it would import torch."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import digest_of
from lanewright.progress import Progress


class Package(NamedTuple):
    """An installed package."""

    version: str
    digest: str


def packages_beside(executable: Path, name: str) -> list[Path]:
    """Return the dist-info folders that start with this name. An environment's Python is a link out of it."""
    if not executable.is_absolute():
        return []
    prefixes, pattern = (executable.parent.parent, executable.resolve().parent.parent), f"{name}*.dist-info"
    return [found for prefix in prefixes for found in sorted(prefix.glob(f"lib/python*/*-packages/{pattern}"))]


def version_of(package: Path) -> str:
    return package.name.removesuffix(".dist-info").rpartition("-")[2]


def installed_package(lane: Lane, executable: Path, title: str, progress: Progress) -> Package | None:
    """Return the engine's package, under whichever name. Raise if the lane asks for another version."""
    for package in packages_beside(executable, lane.engine):
        record = package / "RECORD"  # which holds the digest of each of the package's files
        if record.is_file() and f"\n{lane.engine}/__init__.py," in record.read_text(encoding="utf-8"):
            wanted, found = (lane.build.version or "").lstrip("bv"), version_of(package)
            if wanted and not f"{found.partition('+')[0]}.".startswith(f"{wanted}."):
                raise LanewrightError(
                    f"the lane asks for {title} {wanted}, and the one at hand is {found}",
                    where=lane.where("build", "version"),
                    remedy="install that version in an environment of its own, and set build.executable",
                )
            return Package(found, digest_of([record], progress))
    return None
