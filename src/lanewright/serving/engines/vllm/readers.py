"""Read each vLLM knob back from the engine's evidence."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lanewright.serving.engines import evidence as shared
from lanewright.serving.engines.evidence import (
    Capacity,
    Evidence,
    Placement,
    Pool,
    Reader,
    Reading,
    Status,
    confirmed_by_pool,
    drafting,
    from_hit,
    quotes,
)
from lanewright.serving.engines.log import Hit, Log
from lanewright.serving.engines.lora import by_effect
from lanewright.serving.engines.overtaking import Overtaking

_GIB = 1 << 30
_DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"


def _config(evidence: Evidence, pattern: str) -> Hit | None:
    """A field of the line in which the engine prints its resolved configuration."""
    line = evidence.log.last(r"Initializing a V\d LLM engine .* with config:")
    return Log((line.line,)).first(pattern) if line else None


def _label(evidence: Evidence, name: str, convert: Callable[[str], Any] = str) -> Reading | None:
    value = evidence.fact("cache_config", name)
    if value is None:
        return None
    return Reading(None if value == "None" else convert(value), (f'metric vllm:cache_config_info{{{name}="{value}"}}',))


def _label_value(evidence: Evidence, name: str) -> int | None:
    reading = _label(evidence, name, int)
    return reading.observed if reading else None


def _cache_type(evidence: Evidence) -> Reading | None:
    return _label(evidence, "cache_dtype") or from_hit(_config(evidence, r"\bkv_cache_dtype=(\w+)"), str)


def _pool(evidence: Evidence) -> Pool | None:
    hit = evidence.log.last(r"KV cache size: ([1-9][\d,]*) tokens")
    if hit is None:
        return None
    memory = evidence.log.last(r"(?:Available KV cache memory: |(?:Explicitly|Auto) set \()(\d+(?:\.\d+)?)")
    size = _label_value(evidence, "kv_cache_memory_bytes") or (float(memory[1]) * _GIB if memory else None)
    kind = _cache_type(evidence)
    if kind and kind.observed == "auto":
        kind = from_hit(_config(evidence, r"\bdtype=torch\.(\w+)"), str)
    bits = re.search(r"\d+", kind.observed) if kind else None
    return Pool(int(hit[1].replace(",", "")), size, int(bits[0]) if bits else None, hit.quote)


def capacity(evidence: Evidence) -> Capacity:
    device = _config(evidence, r"device_config=(\w+)")
    # A hybrid model's blocks are enlarged in the worker, which the metric does not always follow.
    enlarged = evidence.log.last(r"Setting attention block size to (\d+) tokens")
    block = max(_label_value(evidence, "block_size") or 1, int(enlarged[1]) if enlarged else 1)
    reading = context(0, evidence)
    placement = Placement(device[1] != "cpu", device.quote) if device else None
    return Capacity(reading.observed if reading else None, block, _pool(evidence), placement)


def context(_: int, evidence: Evidence) -> Reading | None:
    # After an auto-fit some versions go on advertising the old limit.
    fitted = evidence.log.last(r"Auto-fit max_model_len: reduced from \d+ to (\d+)")
    served = evidence.fact("/v1/models", "data", 0, "max_model_len")
    logged = from_hit(fitted or _config(evidence, r"max_seq_len=(\d+)"))
    if served and (logged is None or served < logged.observed):
        return Reading(served, (f"/v1/models: max_model_len = {served}",))
    return logged


def resolved(part: str, key: str) -> Reader:
    def read(_: Any, evidence: Evidence) -> Reading | None:
        value = evidence.fact("/server_info", f"{part}.{key}")
        return None if value is None else Reading(value, (f"/server_info: {part}.{key} = {value}",))

    return read


def batch_tokens(requested: int, evidence: Evidence) -> Reading | None:
    return resolved("scheduler_config", "max_num_batched_tokens")(requested, evidence) or from_hit(
        evidence.log.last(r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)")
    )


def prefix_caching(requested: bool, evidence: Evidence) -> Reading | None:
    reading = shared.prefix_caching(requested, evidence)
    configured = _config(evidence, r"enable_prefix_caching=(True|False)")
    if configured and configured[1] == "False" and not (reading and reading.observed):
        return Reading(False, (configured.quote, *(reading.quotes if reading else ())))
    return reading


def state_setting(label: str, neutral: str) -> Reader:
    """A setting that matters only to a model with state-space layers."""

    def read(requested: str, evidence: Evidence) -> Reading | None:
        reading = _label(evidence, label)
        if reading is None or requested == neutral == reading.observed:
            return reading
        if requested == "auto":  # any choice of the engine's is what was asked for
            return reading.marked("proven")
        if reading.observed != requested:
            return reading.marked("overridden", *quotes(evidence.log.last("Mamba cache mode is set to")))
        block = _label(evidence, "mamba_block_size")
        if block and block.observed is None:
            return reading.marked("inert", *block.quotes, "the model has no state-space layers")
        return reading

    return read


def cache_type(requested: str, evidence: Evidence) -> Reading | None:
    reading = _cache_type(evidence)
    if reading is None:
        return None
    if requested == "auto" or {requested, reading.observed} == {"fp8", "fp8_e4m3"}:
        reading = reading.marked("proven")
    elif reading.observed != requested:
        return reading
    return confirmed_by_pool(reading, evidence)


def _speculative_config(evidence: Evidence) -> Hit | None:
    fields = r"method='(?P<method>\w+)', model='?(?P<model>.*?)'?, num_spec_tokens=(?P<tokens>\d+)"
    return _config(evidence, rf"speculative_config=SpeculativeConfig\({fields}\)")


def speculation(requested: str, evidence: Evidence) -> Reading | None:
    counters = evidence.fact("copying")
    if counters is None:
        return None
    config = _speculative_config(evidence)
    method = config["method"] if config else None
    if method:
        method = "mtp" if method.endswith("mtp") else {"draft_model": "draft", "ngram_gpu": "ngram"}.get(method, method)
    drafted, accepted = counters.get(_DRAFTED, 0), counters.get(_ACCEPTED, 0)
    account = f"a copying task moved {_DRAFTED} by {drafted:.0f} and {_ACCEPTED} by {accepted:.0f}"
    return drafting(requested, method, drafted, account, *quotes(config))


def _if_drafting(reading: Reading | None, evidence: Evidence) -> Reading | None:
    if reading and evidence.fact("copying") is not None and not evidence.fact("copying", _DRAFTED):
        return reading.marked("inert", "nothing was drafted in a copying task")
    return reading


def speculative_tokens(_: int, evidence: Evidence) -> Reading | None:
    hit = _speculative_config(evidence)
    return _if_drafting(Reading(int(hit["tokens"]), quotes(hit)) if hit else None, evidence)


def draft_model(_: str, evidence: Evidence) -> Reading | None:
    hit = _speculative_config(evidence)
    return _if_drafting(Reading(hit["model"], quotes(hit)) if hit else None, evidence)


def lookup_window(requested: int, evidence: Evidence) -> Reading | None:
    return _if_drafting(resolved("speculative_config", "prompt_lookup_max")(requested, evidence), evidence)


def capture_sizes(requested: list[int], evidence: Evidence) -> Reading | None:
    if off := _config(evidence, r"'cudagraph_mode': <CUDAGraphMode\.NONE|device_config=cpu"):
        return Reading([], (off.quote, "the engine captures no graphs"), "inert")
    hit = _config(evidence, r"""['"]cudagraph_capture_sizes['"]: ?\[([\d, ]*)\]""")
    if hit is None:
        return None
    sizes = sorted(int(size) for size in re.findall(r"\d+", hit[1]))
    captured = evidence.log.last(r"Graph capturing finished")
    reading = Reading(sizes, quotes(hit, captured))
    if sizes != sorted(set(requested)):
        return reading
    if skipped := evidence.log.last("Skipping CUDA graph capture|setting cudagraph_mode=NONE"):
        return reading.marked("inert", skipped.quote)
    step = evidence.knobs.get("speculative_tokens", 0) + 1
    if any(size % step for size in sizes):
        return reading.marked("unknown", f"the worker may round these to multiples of {step}, and does not log it")
    return reading.marked("proven") if captured else reading.marked("unknown", "no capture was logged")


def sleep_mode(requested: bool, evidence: Evidence) -> Reading | None:
    if not requested:
        return resolved("model_config", "enable_sleep_mode")(requested, evidence)
    # /sleep answers 200 and /is_sleeping turns true even where nothing is freed.
    if ignored := evidence.log.last(r"(?i)sleep mode is not supported"):
        return Reading(False, quotes(ignored), "inert")
    freed = evidence.log.last(r"(?i)sleep(?: mode)? freed (\d+(?:\.\d+)?) GiB")
    if freed is None:
        return None
    return Reading(True, quotes(freed)) if float(freed[1]) else Reading(False, quotes(freed), "inert")


def scheduling_policy(requested: str, evidence: Evidence) -> Reading | None:
    reading = resolved("scheduler_config", "policy")(requested, evidence)
    if requested != "priority" or (reading and reading.observed != requested):
        return reading
    if evidence.fact("overtaking") is None:
        return reading.marked("unknown") if reading else None
    tried = Overtaking(**evidence.fact("overtaking"))
    status: Status = "unknown" if tried.works is None else "proven" if tried.works else "inert"
    return (reading or Reading(requested, ())).marked(status, tried.quote)


def attention_backend(_: str, evidence: Evidence) -> Reading | None:
    # Lines about MoE and vision backends are worded much the same.
    chosen = evidence.log.first(
        r"Using (?:AttentionBackendEnum\.)?([A-Z][A-Z0-9_]+) "
        r"(?:attention backend|backend(?:\.$| \(selected via| out of potential backends))"
    )
    if chosen:
        return from_hit(chosen, str)
    # The CPU platform has one backend for ordinary attention, and names it only by refusing the others.
    cpu = evidence.log.first(r"Cannot use \S+ backend on CPU") or _config(evidence, r"device_config=cpu")
    return Reading("CPU_ATTN", quotes(cpu)) if cpu else None


def _with_pool(reading: Reading | None, evidence: Evidence) -> Reading | None:
    pool = evidence.capacity.pool
    return replace(reading, quotes=(*reading.quotes, pool.quote)) if reading and pool else reading


def memory_utilization(_: float, evidence: Evidence) -> Reading | None:
    reading = _label(evidence, "gpu_memory_utilization", float)
    pinned = _label(evidence, "kv_cache_memory_bytes")
    if reading and pinned and pinned.observed:
        return reading.marked("inert", *pinned.quotes, "a fixed cache size takes its place")
    return _with_pool(reading, evidence)


def kv_bytes(_: int, evidence: Evidence) -> Reading | None:
    return _with_pool(_label(evidence, "kv_cache_memory_bytes", int), evidence)


def tensor_parallel(_: int, evidence: Evidence) -> Reading | None:
    return from_hit(_config(evidence, r"\btensor_parallel_size=(\d+)"))


def adapters(requested: dict[str, str], evidence: Evidence) -> Reading | None:
    models = evidence.fact("/v1/models", "data")
    if models is None:
        return None
    loaded = {model["id"]: model.get("root") for model in models if model.get("parent")}
    reading = Reading(loaded, (f"/v1/models lists the adapters: {', '.join(loaded) or 'none'}",))
    return (
        by_effect(reading, list(requested), evidence.fact("effects")) if loaded.keys() == requested.keys() else reading
    )
