"""What the shell, the kernel, systemd and Docker say of an engine's end, whichever engine it is."""

from lanewright.engines.base import LogRule

_LESS_MEMORY = "lower max_context or max_sequences (on llama.cpp also host_cache_mib), or raise the memory limit"

OUT_OF_MEMORY = LogRule(
    r"oom-kill|OOMKilled(?!\W+false)|killed by the OOM killer|[Oo]ut of memory: Killed process",
    "it was killed from outside, by the kernel, because its host or container ran out of memory",
    _LESS_MEMORY,
    memory=True,
)
KILLED = LogRule(
    r"^Killed$|: +\d+ Killed\b|exited with code 137|status=9/KILL",
    "it was killed from outside, which most often means that the host ran out of memory",
    f"look for the kill in `dmesg`; if it is there, {_LESS_MEMORY}",
    memory=True,
)
NO_DOCKER = LogRule(
    r"(?i)(cannot|failed to|trying to) connect to the docker (daemon|API)|cannot connect to podman",
    "Docker is not running, or this user may not use it",
    "make `docker ps` work; or, to run the engine without it, remove the lane's `build:` and give `model:` as it is "
    "named on this machine",
)
RULES = (OUT_OF_MEMORY, KILLED, NO_DOCKER)

# These stand only where no earlier line gives a reason.
CRASHED = LogRule(
    r"Segmentation fault|status=11/SEGV|exited with code 139",
    "the engine crashed with a segmentation fault, most often a bug in this build or in the GPU's driver",
    "use another build; `coredumpctl info` shows where it crashed",
)
UNEXPLAINED = LogRule(
    "", "the engine stopped, and the reason is not in this log", "get the lines before this one, with standard error"
)
