"""Ask a production pod what it runs, and whether it is still busy."""

from __future__ import annotations

import asyncio
from collections.abc import Collection

from lanewright.checks.health import health_fault
from lanewright.client import Client, RequestError, StalledError, UnreachableError
from lanewright.engines.log import EngineLog
from lanewright.engines.metrics import read_metrics
from lanewright.errors import LanewrightError
from lanewright.operator import pods
from lanewright.operator.api import Api, ApiError
from lanewright.operator.launch import PodLaunch
from lanewright.operator.names import Object
from lanewright.production import evidence
from lanewright.servers.profile import inspect
from lanewright.servers.server import Server

_REACH_SECONDS = 10  # a NetworkPolicy drops packets, and does not refuse them
_GAUGE_SECONDS = 2


def examine(api: Api, pod: Object, launch: PodLaunch) -> Object:
    """Return a pod's proofs and health, in the form that production.evidence compares."""
    return asyncio.run(_examine(api, pod, launch))


async def _examine(api: Api, pod: Object, launch: PodLaunch) -> Object:
    def read_log() -> EngineLog:
        return pods.log_of(pods.log_text(api, pod))

    client = Client(pods.url(pod), api_key=launch.api_key, timeout=_REACH_SECONDS)
    found, healthy, locked = None, False, False
    try:
        await client.page("/health")
        await client.close()
        client = Client(client.url, api_key=launch.api_key, timeout=launch.lane.twin.request_timeout)
        await client.find_model()
        server = Server(client, launch.engine, launch, read_log)
        await server.find_work(client.ping)
        healthy = await health_fault(server) is None
        found = await inspect(server)
    except (UnreachableError, StalledError, ApiError):
        raise
    except LanewrightError as error:  # it wants a key, or answers nothing known: its log must do
        locked = getattr(error, "status", None) in (401, 403)
    finally:
        await client.close()
    shown: Object = pods.scrubbed(evidence.of_engine(launch, read_log(), found, healthy))
    return shown | {"locked": locked}


def shortfalls(expected: Object | None, shown: Object, changed: Collection[str]) -> list[str]:
    """List what a pod lacks of the expected evidence, and any changed knob that did not take effect."""
    faults = [
        evidence.proof_text(proof)
        for proof in shown["proofs"]
        if proof["knob"] in changed and proof["status"] in ("overridden", "inert")
    ]
    if expected and shown["locked"]:  # what the operator may not ask is unknown, not lost
        known = [proof for proof in shown["proofs"] if proof["status"] != "unknown"]
        shown = shown | {"proofs": known, "healthy": True, "warm": True}
    return list(dict.fromkeys([*faults, *evidence.shortfalls(expected, shown)]))


def in_flight(pod: Object, launch: PodLaunch) -> float | None:
    """Return how many requests a pod has not finished, or None if it will not say."""

    async def ask() -> float | None:
        client = Client(pods.url(pod), api_key=launch.api_key, timeout=_GAUGE_SECONDS)
        try:
            values = (await read_metrics(client)).values(*launch.engine.serving_traits.in_flight)
        except RequestError:
            return None
        finally:
            await client.close()
        return sum(values) if values else None

    return asyncio.run(ask())
