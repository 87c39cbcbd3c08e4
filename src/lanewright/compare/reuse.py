"""Find a baseline's quality samples in earlier runs, so that they are taken once for a model, build and settings."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field

from lanewright.servers.launch.launch import Launch
from lanewright.servers.profile import Profile
from lanewright.servers.server import BASELINE
from lanewright.store.runs import Store
from lanewright.workloads.workload import Sample

_SAMPLE_VERSION = 1  # raise it when a reusable check comes to score the same requests in another way
_RECENT_RUNS = 10  # each holds the samples that it reused too


@dataclass(frozen=True)
class EarlierSamples:
    """What earlier runs measured of the same baseline."""

    depth: int | None = None  # the prompt length that it was found to afford
    samples: dict[tuple[str, str], Sample] = field(default_factory=dict)  # by check and the workload's digest


def baseline_key(launch: Launch | None, profile: Profile) -> str | None:
    """Digest all that a baseline's answers depend on. None if a file could have changed without its digest showing."""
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


def earlier_samples(store: Store, key: str) -> EarlierSamples:
    runs = store.noted("baseline_key", key, _RECENT_RUNS)
    samples = {
        (row["probe"], row["reading"]["workload"]): row["reading"]
        for run in reversed(runs)  # so that the newest sample stands
        for row in store.samples(run["id"])
        if row["side"] == BASELINE and "workload" in row["reading"]
    }
    return EarlierSamples(next((run["_depth"] for run in runs if run.get("_depth")), None), samples)
