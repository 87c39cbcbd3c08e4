"""Read each vLLM knob back from the engine's evidence."""

from __future__ import annotations

import re
from collections.abc import Callable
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
    StateSize,
    Status,
    confirmed_by_pool,
    drafting,
    from_hit,
    quotes,
)
from lanewright.engines.log import EngineLog, LogMatch
from lanewright.engines.lora import by_effect
from lanewright.engines.priority_probe import PriorityResult
from lanewright.engines.vllm.slots import SlotCount
from lanewright.engines.vllm.values import value_bits

_GIB = 1 << 30
_DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
_NUMBER = r"\d+(?:\.\d+)?"
# An extensible cache is sized again after the warm-up, from what is then free.
_AFTER_WARMUP = (
    rf"Memory after warmup: (?P<free>{_NUMBER}) GiB free, (?P<committed>{_NUMBER}) GiB committed to the KV cache, "
    rf"(?P<kept>{_NUMBER}) GiB kept .*KV cache blocks \((?P<size>{_NUMBER}) GiB\)"
)
_ENLARGED = r"Setting attention block size to (\d+) tokens"  # so that a block is as large as a recurrent state
_MARGIN_GIB, _MARGIN_SHARE = 1, 0.75  # the least that it leaves free on CUDA; a share of what it keeps for activations
_WHOLE_DEVICE = 0.9  # with its own margin and the driver's memory, an idle GPU may have no more than this to give
_CACHE_RECIPES = {"nvfp4_swa_fp8": ("nvfp4", "fp8"), "nvfp4_4over6_swa_fp8": ("nvfp4_4over6", "fp8")}


def _config(evidence: Evidence, pattern: str) -> LogMatch | None:
    """Find a field in the line where the engine prints its resolved configuration."""
    line = evidence.log.last(r"Initializing a V\d LLM engine .* with config:")
    return EngineLog((line.line,)).first(pattern) if line else None


def label(evidence: Evidence, name: str, convert: Callable[[str], Any] = str) -> Reading | None:
    value = evidence.fact("cache_config", name)
    if value is None:
        return None
    return Reading(None if value == "None" else convert(value), (f'metric vllm:cache_config_info{{{name}="{value}"}}',))


def _label_value(evidence: Evidence, name: str) -> int | None:
    reading = label(evidence, name, int)
    return reading.observed if reading else None


def _cache_type(evidence: Evidence) -> Reading | None:
    return label(evidence, "cache_dtype") or from_hit(_config(evidence, r"\bkv_cache_dtype=(\w+)"), str)


def _pool_bytes(evidence: Evidence) -> float | None:
    if fixed := _label_value(evidence, "kv_cache_memory_bytes"):
        return fixed
    size = rf"(?:Available KV cache memory: |(?:Explicitly|Auto) set \()(?P<size>{_NUMBER})"
    hit = evidence.log.last(_AFTER_WARMUP) or evidence.log.last(size)
    return float(hit["size"]) * _GIB if hit else None


def _bits(kind: Reading | None, evidence: Evidence) -> float | None:
    if kind and kind.observed == "auto":
        kind = from_hit(_config(evidence, r"\bdtype=torch\.(\w+)"), str)
    return value_bits(kind.observed) if kind and kind.observed else None


def _pool(evidence: Evidence) -> KvPool | None:
    logged = evidence.log.last(r"KV cache size: ([1-9][\d,]*) tokens")
    tokens = from_hit(logged, lambda count: int(count.replace(",", ""))) or label(evidence, "kv_cache_size_tokens", int)
    if not (tokens and tokens.observed):
        return None
    return KvPool(tokens.observed, _pool_bytes(evidence), _bits(_cache_type(evidence), evidence), tokens.quotes[0])


def _state(evidence: Evidence, block: int) -> StateSize | None:
    """Return the size of a recurrent state, which the engine pads to that of a block of attention."""
    padding = evidence.log.last(rf"Padding mamba page size by ({_NUMBER})%")
    if padding is None:  # a few models pack their pages in another way
        return None
    kind = label(evidence, "mamba_ssm_cache_dtype")
    kind = label(evidence, "mamba_cache_dtype") if kind and kind.observed == "auto" else kind
    lines = "\n".join(quotes(evidence.log.last(_ENLARGED), padding))
    return StateSize(block / (1 + float(padding[1]) / 100), _bits(kind, evidence), lines)


def capacity(evidence: Evidence) -> Capacity:
    device = _config(evidence, r"device_config=(\w+)")
    # A hybrid model's blocks are enlarged in the worker, which the metric does not always follow.
    enlarged = evidence.log.last(_ENLARGED)
    block = max(_label_value(evidence, "block_size") or 1, int(enlarged[1]) if enlarged else 1)
    reading = context(0, evidence)
    placement = Placement(device[1] != "cpu", device.quote) if device else None
    return Capacity(reading.observed if reading else None, block, _pool(evidence), placement, _state(evidence, block))


def context(_: int, evidence: Evidence) -> Reading | None:
    # After an auto-fit some versions go on advertising the old limit.
    fitted = evidence.log.last(r"(?:Auto-fit max_model_len: reduced|auto reduced max_model_len) from \d+ to (\d+)")
    if fitted and evidence.log.after(fitted.line.number).first("Auto-fit max_model_len: using"):
        fitted = None  # that was only the estimate before the warm-up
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


def sequences(requested: int, evidence: Evidence) -> Reading | None:
    if reading := resolved("scheduler_config", "max_num_seqs")(requested, evidence):
        return reading
    if not evidence.fact("slots"):
        return None
    slots = SlotCount(**evidence.fact("slots"))
    reading = Reading(slots.running, (slots.quote,))
    if slots.running > requested or (slots.settled and slots.running == requested):
        return reading
    # Fewer may run because the cache or a step's budget is full, whatever the limit is.
    return reading.marked("unknown")


def batch_tokens(requested: int, evidence: Evidence) -> Reading | None:
    return resolved("scheduler_config", "max_num_batched_tokens")(requested, evidence) or from_hit(
        evidence.log.last(r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)")
    )


def prefix_caching(requested: bool, evidence: Evidence) -> Reading | None:
    reading = shared.prefix_caching(requested, evidence)
    configured = _config(evidence, r"enable_prefix_caching=(True|False)")
    if configured and configured[1] == "False" and not (reading and reading.observed):
        return Reading(False, (configured.quote, *(reading.quotes if reading else ())))
    return reading and replace(reading, quotes=(*reading.quotes, *quotes(evidence.log.last(_ENLARGED))))


def cache_type(requested: str, evidence: Evidence) -> Reading | None:
    reading = _cache_type(evidence)
    if reading is None:
        return None
    sliding = label(evidence, "sliding_window_cache_dtype")
    if requested == "auto" or {requested, reading.observed} == {"fp8", "fp8_e4m3"}:
        reading = reading.marked("proven")
    elif sliding and _CACHE_RECIPES.get(requested) == (reading.observed, sliding.observed):
        reading = reading.marked("proven", *sliding.quotes)
    elif reading.observed != requested:
        return reading
    return confirmed_by_pool(reading, evidence)


def _speculative_config(evidence: Evidence) -> LogMatch | None:
    fields = r"method='(?P<method>\w+)', model='?(?P<model>.*?)'?, num_spec_tokens=(?P<tokens>\d+)"
    return _config(evidence, rf"speculative_config=SpeculativeConfig\({fields}\)")


def _family(method: str) -> str:
    """Return a method's name in the knob. The engine renames each model family's MTP method."""
    return "mtp" if method.endswith("_mtp") else {"draft_model": "draft"}.get(method, method)


def speculation(requested: str, evidence: Evidence) -> Reading | None:
    counters = evidence.fact("copying")
    if counters is None:
        return None
    config = _speculative_config(evidence)
    method = config["method"] if config else None
    if method and (_family(method) == _family(requested) or (requested, method) == ("ngram", "ngram_gpu")):
        method = requested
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


def speculative_options(*_: Any) -> Reading:
    return Reading(None, ("passed in --speculative-config",), "unproven")


def lookup_window(requested: int, evidence: Evidence) -> Reading | None:
    return _if_drafting(resolved("speculative_config", "prompt_lookup_max")(requested, evidence), evidence)


def _size_list(evidence: Evidence, name: str) -> LogMatch | None:
    return _config(evidence, rf"""['"]{name}['"]: ?\[([\d, ]*)\]""")


def _numbers(hit: LogMatch | None) -> set[int]:
    return {int(number) for number in re.findall(r"\d+", hit[1])} if hit else set()


def capture_sizes(requested: list[int], evidence: Evidence) -> Reading | None:
    if off := _config(evidence, r"'cudagraph_mode': <CUDAGraphMode\.NONE|device_config=cpu"):
        return Reading([], (off.quote, "the engine captures no graphs"), "inert")
    # 0.36 keeps the request as its prefill sizes, and overwrites the old field with the sizes of all its graphs.
    prefill, decode = (
        _size_list(evidence, name)
        for name in ("prefill_cudagraph_capture_token_sizes", "decode_cudagraph_capture_request_sizes")
    )
    hit = prefill or _size_list(evidence, "cudagraph_capture_sizes")
    if hit is None:
        return None
    dropped = evidence.log.last(r"Dropping \[([\d, ]*)\] from CUDA graph capture sizes")
    sizes = sorted(_numbers(hit) - _numbers(dropped))
    captured = evidence.log.last(r"Graph capturing finished")
    reading = Reading(sizes, quotes(hit, decode, dropped, captured))
    if sizes != sorted(set(requested)):
        return reading
    if skipped := evidence.log.last(
        "Skipping (encoder and decoder )?CUDA graph capture|[sS]etting cudagraph_mode(=| to )NONE"
    ):
        return reading.marked("inert", skipped.quote)
    step = evidence.knobs.get("speculative_tokens", 0) + 1
    if not decode and any(size % step for size in sizes):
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
    if reading and (reading.observed != requested or requested != "priority"):
        return reading
    if evidence.fact("overtaking") is None:
        return reading.marked("unknown") if reading else None
    tried = PriorityResult(**evidence.fact("overtaking"))
    if requested == "fcfs" and tried.works is not None:
        return Reading("priority" if tried.works else "fcfs", (tried.quote,))
    status: Status = "unknown" if tried.works is None else "proven" if tried.works else "inert"
    return (reading or Reading(requested, ())).marked(status if requested == "priority" else "unknown", tried.quote)


def _with_pool(reading: Reading | None, evidence: Evidence) -> Reading | None:
    pool = evidence.capacity.pool
    return replace(reading, quotes=(*reading.quotes, pool.quote)) if reading and pool else reading


def _took_all_that_was_free(evidence: Evidence) -> LogMatch | None:
    hit = evidence.log.last(_AFTER_WARMUP)
    if hit is None:
        return None
    free, committed, kept, size = (float(hit[name]) for name in ("free", "committed", "kept", "size"))
    left, margin = free + committed - kept - size, max(_MARGIN_GIB, _MARGIN_SHARE * kept)
    return hit if left < margin + 0.05 else None  # the figures are rounded, and the cache is whole blocks


def memory_utilization(requested: float, evidence: Evidence) -> Reading | None:
    reading = label(evidence, "gpu_memory_utilization", float)
    pinned = label(evidence, "kv_cache_memory_bytes")
    if reading and pinned and pinned.observed:
        return reading.marked("inert", *pinned.quotes, "a fixed cache size takes its place")
    # With an extensible cache the share is only a cap, and a crowded GPU gives less without an error.
    crowded = _took_all_that_was_free(evidence)
    if reading and crowded and requested <= _WHOLE_DEVICE:
        return reading.marked("overridden", crowded.quote, "less than this share was free, so the engine took less")
    return _with_pool(reading, evidence)


def kv_bytes(_: int, evidence: Evidence) -> Reading | None:
    return _with_pool(label(evidence, "kv_cache_memory_bytes", int), evidence)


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
