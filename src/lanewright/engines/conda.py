"""Install an engine from conda-forge into the cache."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewright import claims, paths
from lanewright.engines.base import Build
from lanewright.engines.installer import install_package, versions_of
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.progress import Progress, one_at_a_time

_MOST_LISTED = 20


@dataclass(frozen=True)
class Variant:
    """One of conda-forge's builds of an engine, by the device that it is for."""

    package: str
    program: str
    name: str
    build_string: str


def _prefix(version: str, variant: Variant) -> Path:
    return paths.cache() / "engines" / f"{variant.package}-{version}-{variant.build_string}"


def server_path(version: str, variant: Variant) -> Path:
    return _prefix(version, variant) / "bin" / variant.program


def _receipt(version: str, variant: Variant) -> Path:
    """Return the file that marks a whole install. It is written last, so that a broken one is done again."""
    return _prefix(version, variant) / "lanewright.json"


def _ensure(version: str, variant: Variant, progress: Progress) -> Build | None:
    prefix, receipt = _prefix(version, variant), _receipt(version, variant)
    claims.hold(prefix)
    with one_at_a_time(prefix, progress):
        if not receipt.exists():
            package = install_package(variant.package, version, variant.build_string, prefix, progress)
            if not package:
                return None
            write_atomically(receipt, json.dumps(package))
    package = json.loads(receipt.read_text())
    label = f"{variant.package} {version} for {variant.name} (conda-forge {package['build']})"
    return Build((str(server_path(version, variant)),), label, digest=f"sha256:{package['sha256']}")


def install(version: str, choices: Sequence[Variant], progress: Progress) -> Build:
    name = choices[0].package
    for rank, variant in enumerate(choices, 1):
        try:
            if build := _ensure(version, variant, progress):
                return build
        except LanewrightError as error:
            if not any(_receipt(version, lesser).exists() for lesser in choices[rank:]):
                raise
            progress.warn(f"no {variant.name} build, so one that is installed is used: {error.what}")
            continue
        if variant is not choices[-1]:
            progress.warn(f"conda-forge has no {variant.name} build of {name} {version} for this machine")
    others = [each for each in versions_of(name) if each != version][-_MOST_LISTED:]
    raise LanewrightError(
        f"conda-forge has no {name} {version} for this machine",
        remedy=f"choose from {', '.join(others)}, or give build.executable" if others else "give build.executable",
    )
