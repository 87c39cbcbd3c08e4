"""The first look at a twin: collect its evidence, and see whether it is sound."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from lanewright.checks.probes import chat, generation, health, warm_repeat
from lanewright.checks.probes.base import HEADROOM
from lanewright.checks.proofs import Proof, prove
from lanewright.engines.evidence import Evidence, Repeat
from lanewright.engines.log import Log
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.servers.server import Target

_LEAST_CONTEXT = 256
LOG_DELAY = 0.05  # engines write their logs from another thread


@dataclass(frozen=True)
class Inspection:
    launch: Launch
    evidence: Evidence
    proofs: list[Proof]
    repeat: Repeat
    fault: str | None
    generated: str
    chat: chat.Chat


async def inspect(
    target: Target,
    launch: Launch,
    read_log: Callable[[], Log],
    progress: Progress,
    changed: Collection[str] = (),
    baseline: Evidence | None = None,
) -> Inspection:
    fault = await health.fault(target)
    facts = await launch.engine.gather(target.client, launch.knobs, changed, progress)
    await asyncio.sleep(LOG_DELAY)
    evidence = Evidence(launch.knobs, read_log().without(launch.engine.echo), facts)
    capacity = launch.engine.capacity(evidence)
    tokens = warm_repeat.length(capacity.block_tokens)
    if capacity.context:
        if capacity.context < _LEAST_CONTEXT:
            raise LanewrightError(
                f"a context of {capacity.context} tokens is too short for the probes",
                where=launch.lane.where("knobs", "max_context"),
                remedy=f"raise max_context to {_LEAST_CONTEXT} or more",
            )
        tokens = min(tokens, capacity.context - HEADROOM)
    prompt = "".join(await target.prose("repeat", tokens))
    repeat = await warm_repeat.measure(target, prompt)
    evidence = replace(evidence, capacity=capacity, repeat=repeat, baseline=baseline)
    generated, chatted = await generation.measure(target), await chat.measure(target)
    return Inspection(launch, evidence, prove(launch, evidence), repeat, fault, generated, chatted)
