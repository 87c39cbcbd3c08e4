"""What the shell offers for an argument. Whatever goes wrong, it offers nothing."""

from __future__ import annotations

from contextlib import suppress

from lanewright import paths
from lanewright.errors import LanewrightError

_RECENT = 20
_SETTINGS = ("model", "args", "build.version", "build.executable")


def runs() -> list[str]:
    from lanewright.api import list_runs

    with suppress(LanewrightError):
        return ["last", *(run["id"] for run in list_runs(limit=_RECENT))]
    return []


def lanes() -> list[str]:
    from lanewright.store.production import open_production

    with suppress(LanewrightError, OSError), open_production(paths.home()) as store:
        return store.lanes()
    return []


def changes() -> list[str]:
    from lanewright.engines.registry import ENGINES

    knobs = {name for engine in ENGINES.values() for name in engine.knobs}
    return [f"{name}=" for name in (*sorted(knobs), *_SETTINGS)]


def probes() -> list[str]:
    from lanewright.checks.plan import Plan
    from lanewright.checks.table import bench_checks

    return list(bench_checks(Plan()))
