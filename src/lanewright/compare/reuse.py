"""Find quality samples in earlier runs: a baseline's in any, and a candidate's in those that were stopped early."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from itertools import takewhile

from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile
from lanewright.servers.server import BASELINE, CANDIDATE
from lanewright.store.runs import Record, Store
from lanewright.workloads.workload import Sample

_SAMPLE_VERSION = 1  # raise it when a reusable check comes to score the same requests in another way
_RECENT_RUNS = 10  # each holds the samples that it reused too

Reusable = dict[tuple[str, str], Sample]  # by check and the workload's digest


def side_key(launch: Launch | None, profile: Profile) -> str | None:
    """Digest all that a side's answers depend on. None if a file could have changed without its digest showing."""
    if not (launch and launch.model.digest and launch.build.digest and profile.hardware):
        return None
    placement = profile.capacity.placement
    as_booted = [profile.settings, profile.capacity.context, placement and (placement.on_gpu, placement.gpu_mib)]
    identity = [_SAMPLE_VERSION, launch.describe(0), _files_in_args(launch), as_booted, profile.hardware]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


def _files_in_args(launch: Launch) -> list[tuple[int, int]]:
    """Return the size and time of each file that the lane's `args` name."""
    found = []
    for word in launch.lane.args:
        with suppress(OSError, ValueError):
            if word and (path := launch.lane.folder / word.rpartition("=")[2]).is_file():
                found.append((path.stat().st_size, path.stat().st_mtime_ns))
    return found


def of_baseline(store: Store, key: str) -> tuple[Reusable, int | None]:
    """Return its samples, and the prompt length that it was found to afford."""
    runs = store.noted("baseline_key", key, _RECENT_RUNS)
    return _samples(store, runs, BASELINE), next((run["_depth"] for run in runs if run.get("_depth")), None)


def of_candidate(store: Store, key: str) -> tuple[Reusable, str | None]:
    """Return its samples from the runs since its last whole one, and the id of the latest of those."""
    runs = store.noted("candidate_key", key, _RECENT_RUNS)
    stopped = list(takewhile(lambda run: run["state"] == "interrupted" or run.get("_out_of_time"), runs))
    samples = _samples(store, stopped, CANDIDATE)
    return samples, stopped[0]["id"] if samples else None


def _samples(store: Store, runs: list[Record], role: str) -> Reusable:
    return {
        (row["probe"], row["reading"]["workload"]): row["reading"]
        for run in reversed(runs)  # so that the newest sample stands
        for row in store.samples(run["id"])
        if row["side"] == role and "workload" in row["reading"]
    }
