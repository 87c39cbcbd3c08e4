"""The memory that vLLM takes: a budget fixes its cache's bytes, and the type decides the tokens.

The bounds for activations, graphs and libraries are round figures, which an unusual backend can exceed. On a GPU they
have been compared only with three public logs from 80 GB cards, which were known when the bounds were chosen (vLLM
issue 27508 and pull request 10511).
"""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from math import ceil, inf
from typing import Any, NamedTuple

from pydantic import ValidationError

from lanewright.engines.flags import last_number, last_value, mentions, options
from lanewright.engines.serving_traits import GIB, CacheSize, Footprint, Range, Sizing, padded
from lanewright.engines.vllm.builds import version_number
from lanewright.engines.vllm.importing import knobs_of
from lanewright.engines.vllm.knobs import KNOBS
from lanewright.engines.vllm.values import value_bits
from lanewright.models.geometry import Layer

_USUAL_CONTEXT = 4096
_OLD_GPU_BLOCK, _GPU_BLOCK, _CPU_BLOCK = 16, 64, 128
_LARGEST_BLOCK = 256
_LEAST_LIKELY_OVERHEAD = 2 * GIB
_OUTSIDE_THE_SHARE = 3 * GIB // 4  # the CUDA context, which exists before the engine counts
_LARGE_GPU = 70 * GIB
_USUAL_BATCH = ((160 * GIB, 16_384), (_LARGE_GPU, 8192), (0, 2048))  # by the size of the GPU
_SEQUENCES, _LARGE_GPU_SEQUENCES = 256, 1024
_LEAST_OVERHEAD = GIB // 4
_CPU_OVERHEAD = Range(GIB, 5 * GIB)  # three Python processes, each with torch
_ENCODER = 10 * GIB  # it is profiled on the largest images and videos that a request may hold
_SAMPLER_COPIES = 8  # of the logits in float32: top-p sorts them, and keeps indices, sums and masks
_USABLE = 0.98  # CUDA reports a little less than a card's stated size
_PLAIN_TYPES = ("auto", "bfloat16", "float16", "fp8", "fp8_e4m3", "fp8_e5m2")  # the rest store scales too
_SIZING_KNOBS = (
    *("max_context", "max_sequences", "max_batch_tokens", "kv_cache_dtype", "ssm_state_dtype"),
    *("memory_utilization", "kv_cache_bytes", "tensor_parallel"),
)
# Flags that move weights or size the cache in ways that are not worked out here.
_NOT_MODELLED = (
    *("-pp", "--pipeline-parallel-size", "-dp", "--data-parallel-size", "-dcp", "--decode-context-parallel-size"),
    *("--num-gpu-blocks-override", "--kv-cache-dtype-skip-layers", "--kv-transfer-config", "--config"),
)


class _Blocks(NamedTuple):
    """The units in which the pool is handed out."""

    tokens: int
    size: float  # bytes
    per_request: int  # at the full context


def _with_args(sizing: Sizing) -> Sizing:
    """Read the flags in args as knobs, since a setting takes the same memory either way."""
    usual = {spelling: flag for knob in KNOBS.values() for spelling, flag in knob.spellings.items()}
    given = {usual.get(option.flag, option.flag): option.values for option in options(sizing.args)}
    found: dict[str, Any] = {name: given[KNOBS[name].flag][0] for name in _SIZING_KNOBS if given.get(KNOBS[name].flag)}
    for proposed, _ in knobs_of(given):
        found |= proposed
    knobs = dict(sizing.knobs)
    for name, value in found.items():
        with suppress(ValidationError):
            knobs[name] = KNOBS[name].typed(value)
    return replace(sizing, knobs=knobs)


def _value_bytes(sizing: Sizing, dtype: str) -> float:
    """Return the bytes of one cached value. `auto` is half precision, unless --dtype says otherwise."""
    return (value_bits((last_value(sizing.args, "--dtype") or "") if dtype == "auto" else dtype) or 16) / 8


def _state_bytes(sizing: Sizing, layer: Layer) -> float:
    asked, model = sizing.knobs.get("ssm_state_dtype", "auto"), sizing.geometry
    both = last_value(sizing.args, "--mamba-cache-dtype") or "auto"
    needs_float32 = "avx512_bf16" in sizing.cpu_flags and (asked == "auto" or model.mamba2)  # for that CPU's kernels
    dtype = "float32" if needs_float32 or (asked == "auto" and model.wide_state) else both if asked == "auto" else asked
    return layer.convolution * _value_bytes(sizing, both) + layer.state * _value_bytes(sizing, dtype)


def _fixed_pool(sizing: Sizing) -> int | None:
    """Return the KV cache's bytes on each device, if they are set or were measured."""
    if not sizing.gpus and (space := sizing.env.get("VLLM_CPU_KVCACHE_SPACE", "")).isdecimal():
        return int(space) * GIB  # which overrides the flag
    return sizing.knobs.get("kv_cache_bytes") or sizing.measured_pool


def _share(sizing: Sizing) -> Range:
    """Return the share of a GPU that vLLM takes. By default 0.9, later 0.92; 0.35 can take all, and 0.36 does."""
    if share := sizing.knobs.get("memory_utilization"):
        return Range(share, share)
    version = version_number(sizing.version)
    opted_out = mentions(sizing.args, "--disable-extensible-kv-cache", "--no-enable-extensible-kv-cache")
    if opted_out or (version and version < (0, 35)):
        return Range(0.9, 0.92)
    return Range(0.92 if version else 0.9, 1)  # it falls back to 0.92 where the driver lacks virtual memory


def _context(sizing: Sizing) -> int:
    return int(sizing.knobs.get("max_context") or sizing.geometry.context or _USUAL_CONTEXT)


def _attending(sizing: Sizing, ranks: int) -> Counter[Layer]:
    """Count the layers of each shape that attend. With fewer heads than GPUs, each GPU keeps a copy of one."""
    layers = (layer for layer in sizing.geometry.layers if layer.per_token)
    return Counter(replace(layer, heads=padded(layer.heads, ranks), convolution=0, state=0) for layer in layers)


def _blocks(sizing: Sizing, dtype: str, ranks: int) -> _Blocks:
    """Divide the KV cache. Layers of one kind form equal groups, and every group draws equal pages from one pool."""
    knobs, context, value = sizing.knobs, _context(sizing), _value_bytes(sizing, dtype)
    attending = _attending(sizing, ranks)
    recurrent = Counter(
        Layer(convolution=layer.convolution, state=layer.state) for layer in sizing.geometry.layers if layer.convolution
    )
    state = max((_state_bytes(sizing, layer) for layer in recurrent), default=0)
    widest = max((layer.per_token for layer in attending), default=0) * value
    usual = _CPU_BLOCK if not sizing.gpus else _GPU_BLOCK if _is_from_0_36(sizing) else _OLD_GPU_BLOCK
    block = last_number(sizing.args, "--block-size") or usual
    block = max(block, padded(ceil(state / widest), block)) if widest else block  # a page must hold a state
    page = widest * block or state
    # On a GPU it schedules one batch while another runs, and a window is held back for both.
    overlaps = sizing.gpus and not mentions(sizing.args, "--no-async-scheduling")
    in_flight = _batch_tokens(sizing) * (2 if overlaps else 1)
    checkpoints = sizing.geometry.mamba2 or bool(sizing.gpus and _is_from_0_36(sizing))

    def pages(layer: Layer) -> int:
        if not layer.heads:  # the running state; a cached one, and perhaps a checkpoint; one for each drafted token
            cached = 1 + checkpoints if knobs.get("prefix_caching") else 0
            return 1 + cached + int(knobs.get("speculative_tokens", 0))
        tokens = page / (layer.per_token * value)
        if layer.window and layer.window < context and not mentions(sizing.args, "--disable-hybrid-kv-cache-manager"):
            return ceil(min(layer.window - 1 + in_flight, context) / tokens) + 1
        return ceil(context / tokens)

    counts = attending + recurrent
    group = max(counts.values()) if max(counts.values()) < 1.5 * min(counts.values()) else min(counts.values())
    return _Blocks(block, page * group, sum(ceil(count / group) * pages(layer) for layer, count in counts.items()))


def _cache(sizing: Sizing, dtype: str, ranks: int, pool: int | None) -> CacheSize:
    blocks, context = _blocks(sizing, dtype, ranks), _context(sizing)
    values = sum(layer.per_token * count for layer, count in _attending(sizing, ranks).items())
    tokens = None if pool is None else int(pool // blocks.size / blocks.per_request * context)
    request_bytes = int(blocks.per_request * blocks.size)
    return CacheSize(dtype, values * _value_bytes(sizing, dtype), request_bytes, context, pool, tokens)


def _batch_tokens(sizing: Sizing) -> int:
    usual = next(tokens for least, tokens in _USUAL_BATCH if min(sizing.gpus, default=0) >= least)
    return int(sizing.knobs.get("max_batch_tokens", usual))


def _loaded_weights(sizing: Sizing) -> tuple[float, Range]:
    """Return the likeliest size of the loaded weights, over all GPUs, and its range."""
    model, args = sizing.geometry, sizing.args
    size = float(sizing.weights)
    if not model.quantised:  # float32 is served in half precision, unless --dtype says otherwise
        size *= (4 if last_value(args, "--dtype") in ("float32", "float") else 2) / model.value_bytes
    # Kernels pad and repack quantised tensors and experts, and widen their scales. Each GPU copies the small tensors.
    growth = 0.12 if model.quantised or model.experts else 0.02
    growth += 0.03 if sizing.knobs.get("tensor_parallel", 1) > 1 else 0
    least = 0.8 if model.has_spare_weights or model.multimodal else 0.97
    if not model.quantised and mentions(args, "-q", "--quantization"):  # quantised as it loads, to 4 bits at the least
        least /= 4
    if mentions(args, "--cpu-offload-gb", "--offload-group-size"):
        least = 0
    extra = sizing.other_files + (sizing.draft.weights if sizing.draft else 0)
    likely = size * (1 + growth / 2 if model.quantised else 1) + extra
    return likely, Range(size * least, (size + extra) * (1 + growth))


def _overhead(sizing: Sizing) -> Range:
    """Return the range, on each device, of activations, CUDA graphs, and what the driver and libraries allocate."""
    knobs, args, model = sizing.knobs, sizing.args, sizing.geometry
    is_large = min(sizing.gpus, default=0) >= _LARGE_GPU
    # A token has about eight vectors of the model's width alive at once, and three of the feed-forward's. Each value
    # takes two bytes, and as many again are allowed for the allocator's slack.
    forward = _batch_tokens(sizing) * (8 * model.widths.hidden + 3 * model.widths.feed_forward) * 4
    sampled = knobs.get("max_sequences", _LARGE_GPU_SEQUENCES if is_large else _SEQUENCES)
    sampled *= 1 + knobs.get("speculative_tokens", 0)
    sampling = min(sampled, _batch_tokens(sizing)) * model.widths.vocabulary * 4 * _SAMPLER_COPIES
    activations = max(forward, sampling)
    if model.multimodal and not mentions(args, "--language-model-only"):
        activations += _ENCODER
    if mentions(args, "--no-enable-chunked-prefill", "--disable-chunked-prefill"):  # a step then holds a whole prompt
        activations += forward * (knobs.get("max_context") or model.context or inf) / _batch_tokens(sizing)
    if knobs.get("adapters") or mentions(args, "--enable-lora"):  # every slot is allocated at the largest rank
        activations += 2 * GIB
    if not sizing.gpus:
        return Range(_CPU_OVERHEAD.low, _CPU_OVERHEAD.high + activations)
    graphs = 0 if mentions(args, "--enforce-eager") else (3 if is_large or model.experts else 2) * GIB
    driver = (2 if is_large else 1) * GIB
    communication = 2 * GIB if knobs.get("tensor_parallel", 1) > 1 else 0
    return Range(_LEAST_OVERHEAD, activations + graphs + driver + communication)


def _request_range(sizing: Sizing, cache: CacheSize, ranks: int) -> Range:
    """Bound one request's KV memory. Versions page windows and state differently, and a drafter adds layers."""
    model = sizing.geometry
    spread = 0 if all(layer.kind == "full" for layer in model.layers) else 0.25
    low, high = cache.request_bytes * (1 - spread), cache.request_bytes * (1 + spread)
    high += _LARGEST_BLOCK * cache.token_bytes if cache.context % _LARGEST_BLOCK else 0
    if cache.dtype not in _PLAIN_TYPES:  # scales, and layers that the engine keeps at full width
        high *= 2
    if sizing.draft:
        high += _cache(replace(sizing, geometry=sizing.draft.geometry), cache.dtype, ranks, None).request_bytes
    elif sizing.knobs.get("speculation", "none").endswith("mtp"):
        high *= 1 + 1 / sum(bool(layer.per_token) for layer in model.layers) if cache.token_bytes else 1
    if cache.dtype == "auto" and model.quantised:  # the checkpoint may ask for an fp8 cache
        low /= 2
    if last_value(sizing.args, "--max-model-len") in ("auto", "-1"):  # it shortens the context to what fits
        low = high = _LARGEST_BLOCK * cache.token_bytes
    return Range(low, high)


def footprint(sizing: Sizing, dtype: str | None) -> Footprint:
    sizing = _with_args(sizing)
    ranks, dtype = sizing.knobs.get("tensor_parallel", 1), dtype or sizing.knobs.get("kv_cache_dtype", "auto")
    fixed, extra = _fixed_pool(sizing), _overhead(sizing)
    if unmodelled := [option.flag for option in options(sizing.args) if option.flag in _NOT_MODELLED]:
        pool = fixed and fixed * ranks
        return Footprint(_cache(sizing, dtype, ranks, pool), notes=[f"the effect of {unmodelled[0]} is not worked out"])
    if fixed is None and not sizing.gpus:
        note = "the engine sizes its cache from what is free when it starts; set kv_cache_bytes"
        return Footprint(_cache(sizing, dtype, ranks, None), notes=[note])
    if sizing.gpus and ranks > len(sizing.gpus):
        note = f"tensor_parallel is {ranks}, but the lane has {len(sizing.gpus)} of the GPUs"
        return Footprint(_cache(sizing, dtype, ranks, None), notes=[note])

    # From here on, sizes are those on one device.
    weights, weights_range = _loaded_weights(sizing)
    likely_extra = max(_LEAST_LIKELY_OVERHEAD, extra.high / 2 // GIB * GIB) if extra.high < inf else 0
    besides = weights / ranks + likely_extra
    besides_range = Range(weights_range.low / ranks + extra.low, weights_range.high / ranks + extra.high)
    if fixed is not None:
        pool, pool_range, notes = fixed, Range(fixed, fixed), []
        each, each_range = besides + pool, Range(besides_range.low + pool, besides_range.high + pool)
    else:
        total, share = min(sizing.gpus[:ranks]), _share(sizing)
        least, most = share.low * total * _USABLE, share.high * total
        pool = max(0, int(most - besides))
        pool_range = Range(max(0, least - besides_range.high), max(0, most - besides_range.low))
        # An engine that is left to choose its share takes no more than there is. From 0.36 any share is only a cap.
        claimed = most + _OUTSIDE_THE_SHARE
        claimed = claimed if "memory_utilization" in sizing.knobs and not _is_from_0_36(sizing) else min(claimed, total)
        each = max(most, besides_range.low)
        each_range = Range(max(least, besides_range.low), max(claimed, besides_range.low))
        notes = ["the pool is an estimate: a share of memory less all else; serve the lane once, or set kv_cache_bytes"]

    cache = _cache(sizing, dtype, ranks, pool * ranks)
    pool_range, request = Range(pool_range.low * ranks, pool_range.high * ranks), _request_range(sizing, cache, ranks)
    holds = _holds(pool_range, request)
    if holds is False:
        notes.append("the pool cannot hold one request of max_context, so the engine will refuse to start")
    blocks = _blocks(sizing, dtype, ranks)
    if sizing.knobs.get("prefix_caching") and blocks.tokens > _LARGEST_BLOCK:
        notes.append(f"a cache block holds about {blocks.tokens:,} tokens, and a shorter shared prefix never hits")
    slots = _sequences_that_need_a_block(sizing)
    has_slots = _holds(pool_range, Range(slots.low * blocks.size, slots.high * blocks.size))
    if not has_slots:
        notes.append(
            f"the engine refuses to start without a cache block for each of {slots.high:,} sequences, "
            f"and the pool has about {int(pool * ranks // blocks.size):,}; set max_sequences below that"
        )
    if not sizing.gpus:
        on_host = Range(*(end * ranks for end in each_range))
        return Footprint(cache, [int(each * ranks)], notes, [on_host], pool_range, holds)
    idle = len(sizing.gpus) - ranks
    resident, resident_range = [int(each)] * ranks + [0] * idle, [each_range] * ranks + [Range(0, 0)] * idle
    return Footprint(cache, resident, notes, resident_range, pool_range, holds, has_slots)


def _holds(pool: Range, needed: Range) -> bool | None:
    return True if pool.low >= needed.high else False if pool.high < needed.low else None


def _sequences_that_need_a_block(sizing: Sizing) -> Range:
    """Return how many sequences a hybrid model's full CUDA graphs are captured for."""
    is_hybrid = any(layer.convolution for layer in sizing.geometry.layers)
    fewer_graphs = re.search(
        r"--enforce.eager|cudagraph_mode|(-O|--optimization.level)[ =]?[01]", " ".join(sizing.args)
    )
    if fewer_graphs or not (is_hybrid and sizing.gpus):
        return Range(0, 0)
    if asked := sizing.knobs.get("max_sequences"):
        return Range(asked, asked)
    return Range(_SEQUENCES, _LARGE_GPU_SEQUENCES if min(sizing.gpus) >= _LARGE_GPU else _SEQUENCES)  # but an A100


def _is_from_0_36(sizing: Sizing) -> bool:
    return (version_number(sizing.version) or (0, 0)) >= (0, 36)
