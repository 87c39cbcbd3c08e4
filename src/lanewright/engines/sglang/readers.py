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
_ALLOCATED = r"KV Cache (?:is allocated|VA upper bound)\. dtype: torch\.(b?float\w+)"  # packed types show as uint8
_BFLOAT16 = {"bf16", "bfloat16"}
_FEWER_REQUESTS = r"max_running_requests (is capped|was reduced)"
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


def _inert(reading: Reading, why: str, *lines: str) -> Reading:
    """The reason comes first, since a warning has room for one line."""
    return Reading(reading.observed, (why, *lines, *reading.quotes), "inert")


def _bits(dtype: object) -> int | None:
    found = re.search(r"[1-9]\d?", str(dtype))
    return int(found[0]) if found else None


def _pool(evidence: Evidence) -> KvPool | None:
    tokens, gib = _number(evidence, "max_total_num_tokens"), evidence.fact("/server_info", "memory_usage.kvcache")
    if not (tokens and tokens.observed > 0):
        return None
    allocated = evidence.log.first(_ALLOCATED)
    bits = _bits(allocated[1] if allocated else evidence.fact("/server_info", "kv_cache_dtype"))
    return KvPool(tokens.observed, gib * _GIB if isinstance(gib, int | float) else None, bits, tokens.quotes[0])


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
        return Reading(
            limit.observed, (f"the KV cache holds only {limit.observed:,} tokens", *limit.quotes, *reading.quotes)
        )
    return reading


def sequences(requested: int, evidence: Evidence) -> Reading | None:
    each = _number(evidence, "effective_max_running_requests_per_dp")
    if each is None:
        return _number(evidence, "max_running_requests")
    ranks, cap = _number(evidence, "attn_dp_size"), _number(evidence, "max_running_requests_cap")
    reading = replace(each, observed=each.observed * (ranks.observed if ranks else 1))
    if cap and cap.observed < reading.observed:
        return cap
    return reading if reading.observed == requested else _quoting(reading, *quotes(evidence.log.last(_FEWER_REQUESTS)))


def prefix_caching(requested: bool, evidence: Evidence) -> Reading | None:
    repeat, disabled = evidence.repeat, _shown(evidence, "disable_radix_cache")
    if repeat and repeat.cached_tokens is None and evidence.fact("/server_info", "enable_cache_report"):
        evidence = replace(evidence, repeat=replace(repeat, cached_tokens=0))  # older releases leave out a zero
    reading = shared.prefix_caching(requested, evidence)
    if disabled and disabled.observed and not (reading and reading.observed):
        why = quotes(evidence.log.last(r"(?i)disabl.{0,40}radix.?cache|radix.?cache.{0,40}disabl"))
        return Reading(False, (*why, *disabled.quotes, *(reading.quotes if reading else ())))
    return reading


def state_type(requested: str, evidence: Evidence) -> Reading | None:
    reading, state = _shown(evidence, "mamba_ssm_dtype"), evidence.log.first("Mamba Cache is allocated")
    if reading is None or reading.observed != requested:
        return reading
    if state:  # that line has no type, and some layers keep one of their own
        return reading.marked("resolved", state.quote)
    if evidence.log.first(r"KV Cache (is allocated|VA upper bound)"):
        return _inert(reading, "the model has no state-space layers")
    return reading.marked("unknown")


def cache_type(requested: str, evidence: Evidence) -> Reading | None:
    reading, allocated = _shown(evidence, "kv_cache_dtype"), evidence.log.first(_ALLOCATED)
    if reading is None or not (requested in ("auto", reading.observed) or {requested, reading.observed} == _BFLOAT16):
        return reading
    if allocated and requested != "auto" and _bits(allocated[1]) != _bits(requested):
        return Reading(allocated[1], quotes(allocated))
    return confirmed_by_pool(reading.marked("proven", *quotes(allocated)), evidence)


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
            return _inert(reading, "nothing was drafted in a copying task")
        return reading

    return read


def policy(requested: str, evidence: Evidence) -> Reading | None:
    reading, disabled = _shown(evidence, "schedule_policy"), _shown(evidence, "disable_radix_cache")
    if reading and requested in _PREFIX_POLICIES and disabled and disabled.observed:
        return _inert(reading, "it orders requests by their cached prefixes, and there is no cache", *disabled.quotes)
    return reading


def backend(_: str, evidence: Evidence) -> Reading | None:
    reading = _shown(evidence, "attention_backend")
    prefill, decode = (_shown(evidence, f"{phase}_attention_backend") for phase in ("prefill", "decode"))
    if reading and prefill and decode and not {None, reading.observed} & {prefill.observed, decode.observed}:
        return _inert(reading, "prefill and decode each have another", *prefill.quotes, *decode.quotes)
    return reading


def memory_fraction(_: float, evidence: Evidence) -> Reading | None:
    reading, cap, pool = _shown(evidence, "mem_fraction_static"), evidence.knobs.get("kv_cache_tokens"), _pool(evidence)
    if reading and pool and cap and cap - pool.tokens < evidence.capacity.block_tokens:
        return _inert(reading, "kv_cache_tokens limits the cache before this share does", pool.quote)
    return reading and _quoting(reading, *([pool.quote] if pool else []))


def pool_tokens(requested: int, evidence: Evidence) -> Reading | None:
    reading = _number(evidence, "max_total_num_tokens")
    if reading and 0 <= requested - reading.observed < evidence.capacity.block_tokens:  # it keeps whole pages
        return reading.marked("proven")
    return reading and _quoting(reading, *quotes(evidence.log.last("is larger than the profiled value")))
