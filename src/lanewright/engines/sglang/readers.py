"""Read each SGLang knob back from /server_info, which has its settings after its own rules, and from behaviour."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from lanewright.engines import evidence as shared
from lanewright.engines.evidence import (
    Capacity,
    Evidence,
    KvPool,
    Placement,
    Reader,
    Reading,
    confirmed_by_pool,
    drafting,
    from_hit,
    quotes,
)

_GIB = 1 << 30
_ALGORITHMS = {"draft": "STANDALONE", "mtp": "NEXTN"}
_RUNS_AS = {"NEXTN": ("EAGLE", "FROZEN_KV_MTP"), "EAGLE": ("FROZEN_KV_MTP",)}  # the engine renames these
_PREFIX_POLICIES = ("lpm", "dfs-weight")


def algorithm(method: str) -> str:
    """Return the engine's name for a way of drafting."""
    return _ALGORITHMS.get(method, method.upper())


def _shown(evidence: Evidence, name: str) -> Reading | None:
    info = evidence.fact("/server_info") or {}
    return Reading(info[name], (f"/server_info: {name} = {info[name]}",)) if name in info else None


def _number(evidence: Evidence, name: str) -> Reading | None:
    """Read a count from /server_info, or else from the line in which the scheduler sums up its boot."""
    reading = _shown(evidence, name)
    if reading and type(reading.observed) is int:
        return reading
    return from_hit(evidence.log.last(rf"^(?=.*\bcontext_len=).*\b{name}=(-?\d+)"))


def shown(name: str) -> Reader:
    return lambda _, evidence: _shown(evidence, name) or _number(evidence, name)


def _quoting(reading: Reading, *lines: str) -> Reading:
    return replace(reading, quotes=(*reading.quotes, *lines))


def _pool(evidence: Evidence) -> KvPool | None:
    tokens = _number(evidence, "max_total_num_tokens")
    if not (tokens and tokens.observed > 0):
        return None
    gib, kind = evidence.fact("/server_info", "memory_usage.kvcache"), evidence.fact("/server_info", "kv_cache_dtype")
    # Left to itself it takes the model's type or the checkpoint's, and does not say which.
    bits = re.search(r"[1-9]\d?", str(kind))
    size = gib * _GIB if isinstance(gib, int | float) else None
    return KvPool(tokens.observed, size, int(bits[0]) if bits else None, tokens.quotes[0])


def capacity(evidence: Evidence) -> Capacity:
    device, page, reading = _shown(evidence, "device"), _number(evidence, "page_size"), context(0, evidence)
    placement = Placement(device.observed != "cpu", device.quotes[0]) if device else None
    return Capacity(reading.observed if reading else None, page.observed if page else 1, _pool(evidence), placement)


def context(_: int, evidence: Evidence) -> Reading | None:
    served = evidence.fact("/v1/models", "data", 0, "max_model_len")
    reading = _number(evidence, "context_len")
    if type(served) is int:
        reading = Reading(served, (f"/v1/models: max_model_len = {served}",))
    # It goes on advertising a context that its KV cache cannot hold.
    limit = _number(evidence, "max_req_len") or _number(evidence, "max_total_num_tokens")
    if reading and limit and limit.observed < reading.observed:
        return _quoting(limit, *reading.quotes, "no request can be longer than the KV cache")
    return reading


def sequences(requested: int, evidence: Evidence) -> Reading | None:
    each = _number(evidence, "effective_max_running_requests_per_dp")
    if each is None:
        return _number(evidence, "max_running_requests")
    ranks = _number(evidence, "attn_dp_size")
    return replace(each, observed=each.observed * (ranks.observed if ranks else 1))


def prefix_caching(requested: bool, evidence: Evidence) -> Reading | None:
    reading, disabled = shared.prefix_caching(requested, evidence), _shown(evidence, "disable_radix_cache")
    if disabled and disabled.observed and not (reading and reading.observed):
        return Reading(False, (*disabled.quotes, *(reading.quotes if reading else ())))
    return reading


def state_type(_: str, evidence: Evidence) -> Reading | None:
    return _shown(evidence, "mamba_ssm_dtype")


def cache_type(requested: str, evidence: Evidence) -> Reading | None:
    reading = _shown(evidence, "kv_cache_dtype")
    if reading is None or requested not in ("auto", reading.observed):
        return reading
    return confirmed_by_pool(reading.marked("proven"), evidence)


def speculation(requested: str, evidence: Evidence) -> Reading | None:
    configured, verified = _shown(evidence, "speculative_algorithm"), evidence.fact("verify_steps")
    if configured is None or verified is None:
        return None
    asked, running = algorithm(requested), configured.observed
    method = requested if running in (asked, *_RUNS_AS.get(asked, ())) else running and str(running).lower()
    return drafting(requested, method, verified, f"a copying task verified {verified} drafts", *configured.quotes)


def if_drafting(name: str) -> Reader:
    def read(_: Any, evidence: Evidence) -> Reading | None:
        reading = _shown(evidence, name)
        if reading and evidence.fact("verify_steps") == 0:
            return reading.marked("inert", "nothing was drafted in a copying task")
        return reading

    return read


def policy(requested: str, evidence: Evidence) -> Reading | None:
    reading, disabled = _shown(evidence, "schedule_policy"), _shown(evidence, "disable_radix_cache")
    if reading and requested in _PREFIX_POLICIES and disabled and disabled.observed:
        return reading.marked("inert", *disabled.quotes, "without a prefix cache the engine falls back on fcfs")
    return reading


def backend(_: str, evidence: Evidence) -> Reading | None:
    return _shown(evidence, "attention_backend")


def memory_fraction(_: float, evidence: Evidence) -> Reading | None:
    return _shown(evidence, "mem_fraction_static")


def pool_tokens(requested: int, evidence: Evidence) -> Reading | None:
    reading = _number(evidence, "max_total_num_tokens")
    if reading and 0 <= requested - reading.observed < evidence.capacity.block_tokens:  # it keeps whole pages
        return reading.marked("proven")
    return reading and _quoting(reading, *quotes(evidence.log.last("is larger than the profiled value")))
