"""What a served lane can be doing."""

from enum import StrEnum


class State(StrEnum):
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


SERVABLE = (State.READY, State.SWAPPING, State.DRAINING, State.ASLEEP, State.WAKING)
