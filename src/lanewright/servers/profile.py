"""Find out what a server runs: its model, its capacity, the settings that it shows, and proofs of its knobs."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from lanewright.client import RefusedError
from lanewright.config.diff import Change
from lanewright.engines.base import PoolingTask
from lanewright.engines.diagnosis import scan
from lanewright.engines.evidence import Capacity, Evidence, Repeat
from lanewright.engines.log import EngineLog
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.engines.settled import without_secrets
from lanewright.servers.effects import observe
from lanewright.servers.flag_fields import effects_of, to_prove
from lanewright.servers.launch.launch import Launch
from lanewright.servers.proofs import Proof, prove
from lanewright.servers.server import Server, ServerError
from lanewright.workloads.workload import HEADROOM

_LEAST_CONTEXT = 256
LOG_DELAY = 0.05  # engines write their logs from another thread


class Weights(BaseModel, frozen=True):
    """What is known of a server's model. A lane gives digests; from outside there are only names and sizes."""

    name: str
    source: str | None = None  # the path or hub id that the engine says it loaded
    parameters: int | None = None
    size: int | None = None
    # From a lane. There is no digest where its engine fetches the model itself.
    declared: str | None = None
    digest: str | None = None
    adapters: list[str] = []

    @classmethod
    def of_lane(cls, launch: Launch) -> Weights:
        knobs = [name for name in launch.digests if launch.engine.knobs[name].changes_model]
        adapters = [digest for name in knobs for digest in launch.digests[name]]
        declared = f"{launch.lane.engine} {launch.lane.model}"
        return cls(name=launch.lane.name, declared=declared, digest=launch.model.digest, adapters=adapters)

    def is_same_as_declared(self, other: Weights) -> bool:
        """Compare two lanes' models by their digests, or by their names where a digest is unknown."""
        same = self.digest == other.digest if self.digest and other.digest else self.declared == other.declared
        return same and self.adapters == other.adapters

    @property
    def label(self) -> str:
        return (self.source or self.name) + (f" ({self.parameters:,} parameters)" if self.parameters else "")

    def is_another_model(self, other: Weights) -> bool:
        """Return whether they look like different models, and not like two quantisations of one."""
        if self.parameters and other.parameters:
            return self.parameters != other.parameters
        if self.digest and self.digest == other.digest:
            return False
        if self.source and other.source:
            return PurePosixPath(self.source).name != PurePosixPath(other.source).name
        return self.name != other.name


class Profile(BaseModel, frozen=True):
    """What is known of a server before any check has run."""

    engine: str
    weights: Weights
    capacity: Capacity = Capacity()
    chat_only: bool = False
    pooling: PoolingTask | None = None
    hardware: str | None = None
    settings: dict[str, Any] = {}  # as the server shows them from outside
    settled: dict[str, Any] = {}  # all the others that its pages and its log show
    repeat: Repeat | None = None
    behaviour: dict[str, Any] = {}  # in the respects that the changed flags should move
    # The rest need its command line and its log.
    knobs: dict[str, Any] | None = None
    proofs: list[Proof] = []
    log_warnings: dict[str, str] = {}  # each cause, with the line that shows it
    dismissed: dict[str, str] = {}  # each flag or variable that it says it does not act on, with that line
    received: dict[str, str] = {}  # each flag that it says it parsed, with the number of that line

    @property
    def is_generic(self) -> bool:
        """Whether its token counts are estimates, and it can score no given text."""
        return ENGINES.get(self.engine, OPENAI).tokenize is None

    @property
    def can_score(self) -> bool:
        return ENGINES.get(self.engine, OPENAI).score is not None

    @property
    def known_engine(self) -> str | None:
        return None if self.engine == OPENAI.name else self.engine

    @property
    def all_settings(self) -> dict[str, Any]:
        return self.settled | self.settings

    def is_variant_of(self, other: Profile) -> bool:
        """Return whether both show one model in two quantisations, or one file under two templates."""
        kinds = {side.settings.get("model.quantization") for side in (self, other)}
        ours, theirs = self.weights, other.weights
        is_alike = None not in kinds and ours.parameters is not None and ours.parameters == theirs.parameters
        return is_alike and (len(kinds) == 2 or ours.source == theirs.source)

    def has_same_weights(self, other: Profile) -> bool:
        """Return False only if the weights are shown to differ, since equal weights get the stricter check."""
        ours, theirs = self.weights, other.weights
        if ours.declared and theirs.declared:
            return ours.is_same_as_declared(theirs)
        if not (self.known_engine and other.known_engine):
            return True
        shown = ((ours.size, theirs.size), (ours.parameters, theirs.parameters), (ours.source, theirs.source))
        return self.engine == other.engine and all(a == b for a, b in shown if a and b)


async def inspect(
    server: Server,
    changed: Collection[str] = (),
    baseline: Profile | None = None,
    *,
    repeat: bool = True,
    changes: Sequence[Change] = (),
) -> Profile:
    """Profile a running server. `repeat` is whether to try the prefix cache of one that has no knobs to prove."""
    engine, launch = server.engine, server.launch
    flags = to_prove(changes)
    evidence = await gather_evidence(
        server, [*changed, *(change.setting for change in flags)], repeat=repeat or launch is not None
    )
    if baseline and baseline.knobs is not None:
        evidence = replace(evidence, baseline=Evidence(baseline.knobs, EngineLog(), capacity=baseline.capacity))
    findings = [each for each in scan(engine, evidence.log.lines) if each.known and each.severity != "info"]
    settings, settled = await engine.settings(server.client), without_secrets(engine.settled(evidence))
    effects = dict.fromkeys(effect for change in flags for effect in effects_of(engine, change, settled | settings))
    proofs = prove(launch, evidence) if launch else []
    if launch and server.pooling and "prefix_caching" not in launch.lane.knobs:  # implied, and no reply can show it
        proofs = [proof for proof in proofs if proof.knob != "prefix_caching"]
    return Profile(
        engine=engine.name,
        weights=await read_weights(server),
        capacity=evidence.capacity,
        chat_only=server.chat_only,
        pooling=server.pooling,
        hardware=server.hardware(),
        settings=settings,
        settled=settled,
        behaviour=await observe(server, effects),
        repeat=evidence.repeat,
        knobs=dict(launch.knobs) if launch else None,
        proofs=proofs,
        log_warnings={each.cause: each.line.quote for each in findings if each.line},
        dismissed=engine.dismissed_in(evidence.log),
        received=engine.received_in(server.read_log()) if flags else {},
    )


async def gather_evidence(server: Server, changed: Collection[str], *, repeat: bool = True) -> Evidence:
    """Read a server's pages and log. Evidence that is costly to get is sought only for the `changed` knobs."""
    engine, launch = server.engine, server.launch
    knobs = launch.knobs if launch else {}
    try:
        facts = await engine.gather(server.client, knobs, changed, server.progress)
    except RefusedError:
        if not server.pooling:
            raise
        facts = await engine.gather(server.client, {}, (), server.progress)  # some evidence takes completions
    await asyncio.sleep(LOG_DELAY)
    evidence = engine.read(knobs, server.read_log(), facts)
    capacity = evidence.capacity
    if launch is None:
        capacity = replace(capacity, context=server.context)
    server.context = capacity.context
    if server.pooling:
        return replace(evidence, capacity=capacity)
    if capacity.context and capacity.context < _LEAST_CONTEXT:
        raise ServerError(
            server.role,
            f"a context of {capacity.context} tokens is too short for the probes",
            where=launch.lane.where("knobs", "max_context") if launch else server.client.url,
            remedy=f"raise max_context to {_LEAST_CONTEXT} or more",
        )
    return replace(evidence, capacity=capacity, repeat=await _repeat(server, capacity) if repeat else None)


async def _repeat(server: Server, capacity: Capacity) -> Repeat:
    tokens = cacheable_length(capacity.block_tokens)
    tokens = min(tokens, capacity.context - HEADROOM) if capacity.context else tokens
    return await send_twice(server, "".join(await server.prose(f"{server.salt}repeat", tokens)))


async def read_weights(server: Server) -> Weights:
    """Read the model's entry in /v1/models, where vLLM gives its source and llama.cpp its size."""
    entry = await server.client.model_entry()
    meta = entry["meta"] if isinstance(entry.get("meta"), dict) else {}
    parameters, size = (meta[key] if type(meta.get(key)) is int else None for key in ("n_params", "size"))
    source = entry["root"] if isinstance(entry.get("root"), str) else None
    known = Weights.of_lane(server.launch) if server.launch else Weights(name="")
    return known.model_copy(
        update={"name": server.client.model, "source": source, "parameters": parameters, "size": size}
    )


def cacheable_length(block_tokens: int) -> int:
    """Return a prompt length that fills two cache blocks, since an engine may keep the last one back."""
    return max(128, 2 * block_tokens + 32)


async def send_twice(server: Server, prompt: str) -> Repeat:
    cold = await server.say(prompt, 1)
    warm = await server.say(prompt, 1)
    return Repeat(warm.prompt_tokens, warm.cached_tokens, cold.seconds, warm.seconds)
