"""The states of a served lane."""

from enum import StrEnum


class LaneState(StrEnum):
    """What a lane is doing, as `status` and /health show it."""

    STARTING = "starting"
    READY = "ready"
    UNRESPONSIVE = "unresponsive"  # only shown: to the supervisor, the lane is ready until its engine is given up
    SWAPPING = "swapping"
    DRAINING = "draining"
    ASLEEP = "asleep"
    WAKING = "waking"
    RESTARTING = "restarting"
    FAILED = "failed"
    STOPPED = "stopped"
    STOPPING = "stopping"


SERVABLE = (LaneState.READY, LaneState.SWAPPING, LaneState.DRAINING, LaneState.ASLEEP, LaneState.WAKING)
