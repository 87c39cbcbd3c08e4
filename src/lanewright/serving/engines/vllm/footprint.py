"""The memory that vLLM takes: a budget fixes its cache's bytes, and the type decides the tokens."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from math import ceil

from lanewright.serving.engines.flags import last_number, last_value, mentions
from lanewright.serving.engines.operation import Cache, Footprint, Sizing, padded
from lanewright.serving.models.geometry import Layer

_GIB = 1 << 30
_ALLOWANCE = 2 * _GIB  # for activations, graphs and the driver, on each device
_USUAL_SHARE, _USUAL_CONTEXT = 0.92, 4096
_GPU_BLOCK, _CPU_BLOCK = 16, 128
_USUAL_BATCH = ((160 * _GIB, 16_384), (70 * _GIB, 8192), (0, 2048))  # by the size of the GPU


def _value_bytes(sizing: Sizing, dtype: str) -> float:
    """`auto` follows the model, whose float32 is served in half precision unless --dtype says otherwise."""
    bits = re.search(r"\d+", (last_value(sizing.args, "--dtype") or "") if dtype == "auto" else dtype)
    return int(bits[0]) / 8 if bits else 2


def _has_wide_state(sizing: Sizing) -> bool:
    asked, geometry = sizing.knobs.get("ssm_state_dtype", "auto"), sizing.geometry
    if "avx512_bf16" in sizing.cpu_flags and (asked == "auto" or geometry.mamba2):  # that CPU's kernels need it
        return True
    return bool(asked == "float32" or (asked == "auto" and geometry.wide_state))


def _pool(sizing: Sizing, ranks: int) -> tuple[int | None, list[str]]:
    if not sizing.gpus and (space := sizing.env.get("VLLM_CPU_KVCACHE_SPACE", "")).isdecimal():
        return int(space) * _GIB * ranks, []  # which overrides the flag
    if fixed := sizing.knobs.get("kv_cache_bytes"):
        return fixed * ranks, []
    if sizing.measured_pool:
        return sizing.measured_pool * ranks, []
    if not sizing.gpus:
        return None, ["the engine sizes its cache from what is free when it starts; set kv_cache_bytes"]
    budget = sizing.knobs.get("memory_utilization", _USUAL_SHARE) * min(sizing.gpus[:ranks]) - _ALLOWANCE
    note = (
        "the pool is a guess: a share of memory less the weights and 2 GiB; serve the lane once, or set kv_cache_bytes"
    )
    return max(0, int(budget * ranks) - sizing.weights), [note]


def _cache(sizing: Sizing, dtype: str, ranks: int, pool: int | None) -> Cache:
    """Layers of one kind are dealt into groups of one size, and every group draws equal pages from one pool."""
    knobs = sizing.knobs
    context = knobs.get("max_context") or sizing.geometry.context or _USUAL_CONTEXT
    value, own = _value_bytes(sizing, dtype), _value_bytes(sizing, "auto")
    # With fewer heads than GPUs, each GPU keeps a copy of one.
    attending = Counter(
        replace(layer, heads=padded(layer.heads, ranks), convolution=0, state=0)
        for layer in sizing.geometry.layers
        if layer.per_token
    )
    recurrent = Counter(
        Layer(convolution=layer.convolution, state=layer.state) for layer in sizing.geometry.layers if layer.convolution
    )
    state_bytes = 4 if _has_wide_state(sizing) else own
    state = max((layer.convolution * own + layer.state * state_bytes for layer in recurrent), default=0)
    widest = max((layer.per_token for layer in attending), default=0) * value
    block = last_number(sizing.args, "--block-size") or (_GPU_BLOCK if sizing.gpus else _CPU_BLOCK)
    page = widest * max(block, padded(ceil(state / widest), block)) if widest else state  # a page must hold a state
    batch = next(tokens for least, tokens in _USUAL_BATCH if min(sizing.gpus, default=0) >= least)
    # On a GPU it schedules one batch while another runs, and a window is held back for both.
    overlaps = sizing.gpus and not mentions(sizing.args, "--no-async-scheduling")
    in_flight = knobs.get("max_batch_tokens", batch) * (2 if overlaps else 1)

    def pages(layer: Layer) -> int:
        if not layer.heads:  # the running state; a cached one, and for Mamba-2 a checkpoint; one for each drafted token
            cached = 1 + sizing.geometry.mamba2 if knobs.get("prefix_caching") else 0
            return 1 + cached + int(knobs.get("speculative_tokens", 0))
        tokens = page / (layer.per_token * value)
        if layer.window and layer.window < context:
            return ceil(min(layer.window - 1 + in_flight, context) / tokens) + 1
        return ceil(context / tokens)

    counts = attending + recurrent
    group = max(counts.values()) if max(counts.values()) < 1.5 * min(counts.values()) else min(counts.values())
    blocks = sum(ceil(count / group) * pages(layer) for layer, count in counts.items())
    token_bytes = sum(layer.per_token * count for layer, count in attending.items()) * value
    tokens = None if pool is None else int(pool // (page * group) / blocks * context)
    return Cache(dtype, token_bytes, int(blocks * page * group), context, pool, tokens)


def footprint(sizing: Sizing, dtype: str | None) -> Footprint:
    ranks = sizing.knobs.get("tensor_parallel", 1)
    pool, notes = _pool(sizing, ranks)
    cache = _cache(sizing, dtype or sizing.knobs.get("kv_cache_dtype", "auto"), ranks, pool)
    if pool is None:
        return Footprint(cache, None, notes)
    if pool < cache.request_bytes:
        notes.append("the pool cannot hold one request of max_context, so the engine will refuse to start")
    each = (sizing.weights + pool) // ranks + _ALLOWANCE
    resident = [each * (rank < ranks) for rank in range(len(sizing.gpus))] or [each * ranks]
    return Footprint(cache, resident, notes)
