"""Servers, and what is known of them, for tests that go below the command line."""

from contextlib import asynccontextmanager

from lanewright.checks.base import Pair, Setup
from lanewright.engines.evidence import Capacity
from lanewright.lane import Gate
from lanewright.progress import Progress
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.devices import Device
from lanewright.servers.managed import ManagedServer
from lanewright.servers.profile import Profile, Weights


@asynccontextmanager
async def booted(launch, folder, runtime=None):
    server = ManagedServer(launch, "twin", DeviceLease(Device(None, ())), folder, Progress(), runtime)
    try:
        await server.start()
        async with server.watching():
            yield server
    finally:
        await server.stop()


def profile(capacity=None, digest="a", **fields):
    weights = Weights(name="chat", declared="chat", digest=digest)
    return Profile(**{"engine": "vllm", "weights": weights, "capacity": capacity or Capacity(8192)} | fields)


def setup(baseline=None, candidate=None, gate=None, **fields):
    return Setup(baseline or profile(), candidate or profile(), gate=Gate(**gate or {}), **fields)


def judged(check, pairs, **fields):
    return check.judge([Pair(*pair) for pair in pairs], setup(**fields))
