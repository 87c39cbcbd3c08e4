"""A lane's model and build as they are on this machine now, for `drift` and for parked changes."""

from __future__ import annotations

from pathlib import Path

from lanewright.compare.record import describe_side
from lanewright.lane import BuildChoice, Lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import launch_at_hand
from lanewright.store.runs import Record


def describe_at_hand(lane: Lane, known: Record, progress: Progress) -> Record:
    """Without fetching anything. `known` is the same lane as it last ran."""
    described = describe_side(launch_at_hand(lane, progress))
    # Where the best kind of a pinned build does not exist, a lesser one was installed, and is still the one.
    pinned = not (lane.runs_elsewhere or lane.build.executable) and Path(described["argv"][0]).is_absolute()
    same = lane.build == BuildChoice.model_validate(known["settings"]["build"]) and Path(known["argv"][0]).exists()
    return described | ({"build": known["build"]} if pinned and same and not described["build"]["digest"] else {})
