"""The Python API. A run is the same document that `lanewright canary --json` prints."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import LanewrightError, plain_errors
from lanewright.progress import Progress
from lanewright.store.runs import open_store

_File = str | os.PathLike[str]
_LEAST_DEPTH, _MOST_DEPTH = 256, 2_000_000


def run_canary(
    lane: _File,
    changes: Mapping[str, object] | None = None,
    *,
    candidate: _File | None = None,
    quick: bool = False,
    time_limit: float | None = None,
    material: _File | Sequence[_File] = (),
    max_input_tokens: int | None = None,
    workload: _File | None = None,
    load: bool = False,
    progress: Callable[[str], object] | None = None,
) -> dict[str, Any]:
    """Try `changes` on a twin of the lane in that file, store the run, and return it.

    `changes` is as `--set`, with None to unset. The keywords are the command's options. `progress` is called with each
    line of progress. A failed canary is a run whose verdict is "fail"; LanewrightError means that none was reached.
    """
    import asyncio

    from lanewright.checks.plan import LoadPlan, Plan
    from lanewright.compare import canary
    from lanewright.config.load import load_lane
    from lanewright.workloads.material import read_material
    from lanewright.workloads.replay import read_workload

    with suppress(RuntimeError):
        asyncio.get_running_loop()
        remedy = "use `await asyncio.to_thread(run_canary, …)`"
        raise LanewrightError("run_canary blocks, and an event loop is running", remedy=remedy)
    if not isinstance(changes, Mapping | None):
        raise LanewrightError("this is not a mapping", where="changes", remedy='write {"max_context": 8192}')
    if max_input_tokens is not None and not _LEAST_DEPTH <= max_input_tokens <= _MOST_DEPTH:
        remedy = f"give from {_LEAST_DEPTH} to {_MOST_DEPTH:,}"
        raise LanewrightError("this is out of range", where="max_input_tokens", remedy=remedy)
    if time_limit is not None and not time_limit > 0:
        raise LanewrightError("this is out of range", where="time_limit", remedy="give seconds, above 0")
    settings = [f"{name}={_spelt(value)}" for name, value in (changes or {}).items()]
    files = [Path(material)] if isinstance(material, str | os.PathLike) else [*map(Path, material)]
    with plain_errors():
        sides = load_lane(Path(lane)), load_lane(Path(candidate or lane), settings)
        plan = Plan(
            quick,
            time_limit,
            read_material(files) if files else None,
            max_input_tokens,
            workload=read_workload(_named(workload), sides[0].name) if workload else None,
            load=LoadPlan() if load else None,
        )
        return canary.run_canary(*sides, _Listener(progress) if progress else Progress(), plan).document()


def list_runs(*, lane: str | None = None, limit: int = 50) -> list[dict[str, Any]]:
    """Return the stored runs, newest first: of every lane, or of the one with this name."""
    with plain_errors(), open_store(paths.home()) as store:
        return store.recent(max(limit, 0), lane)


def read_run(run: str = "last") -> dict[str, Any]:
    """Return the stored run with this id, or a part of it."""

    from lanewright.compare import ranking

    with plain_errors(), open_store(paths.home()) as store:
        return ranking.with_series(store.find(run), store)


def _named(workload: _File) -> str:
    """A path is a file, even if its name is `recorded`."""
    return workload if isinstance(workload, str) else str(Path(workload).absolute())


def _spelt(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return str(value)
    return "" if value is None else json.dumps(value, default=str)


class _Listener(Progress):
    def __init__(self, listener: Callable[[str], object]) -> None:
        self._listener = listener

    def step(self, text: str) -> None:
        self._listener(text)

    note = step

    def warn(self, text: str) -> None:
        self._listener(f"warning: {text}")
