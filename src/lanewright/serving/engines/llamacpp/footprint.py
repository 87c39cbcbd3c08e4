"""The memory that llama.cpp takes: the context and the slots fix its cache, and the type decides the bytes."""

from __future__ import annotations

from lanewright.serving.engines.flags import last_number, last_value, mentions
from lanewright.serving.engines.llamacpp.values import CACHE_BITS, CONTEXT_PADDING
from lanewright.serving.engines.operation import Cache, Footprint, Sizing, padded

_USUAL_SLOTS, _USUAL_MICRO_BATCH, _USUAL_CONTEXT = 4, 512, 4096
_STATE_BYTES = 4  # recurrent state is float32, whatever the cache's type
_ALLOWANCE = 768 << 20  # for compute buffers and the driver, on each device


def _number(sizing: Sizing, knob: str, *flags: str) -> int | None:
    given = sizing.knobs.get(knob)
    return given if isinstance(given, int) else last_number(sizing.args, *flags)


def _cache(sizing: Sizing, dtype: str | None) -> Cache:
    args, layers = sizing.args, sizing.geometry.layers
    key, value = (
        dtype or sizing.knobs.get("kv_cache_dtype") or last_value(args, f"-ct{half}", f"--cache-type-{half}") or "f16"
        for half in "kv"
    )
    asked_slots = _number(sizing, "max_sequences", "-np", "--parallel")
    slots = asked_slots or _USUAL_SLOTS
    streams = 1 if not asked_slots or mentions(args, "-kvu", "--kv-unified") else slots
    total = last_number(args, "-c", "--ctx-size") or sizing.geometry.context or _USUAL_CONTEXT
    cells = padded(sizing.knobs.get("max_context") or padded(total, CONTEXT_PADDING) // streams, CONTEXT_PADDING)
    batch = _number(sizing, "micro_batch_tokens", "-ub", "--ubatch-size") or _USUAL_MICRO_BATCH
    batch = min(batch, _number(sizing, "max_batch_tokens", "-b", "--batch-size") or batch)
    key_bits, value_bits = CACHE_BITS.get(key, 16), CACHE_BITS.get(value, 16)
    sizes = [layer.heads * (layer.key * key_bits + layer.value * value_bits) / 8 for layer in layers]

    def stream(requests: int) -> int:
        """One run of cells, which that many requests share."""
        slides = not mentions(args, "--swa-full")
        kept = [layer.window * requests + batch if layer.window and slides else cells for layer in layers]
        state = requests * _STATE_BYTES * sum(layer.convolution + layer.state for layer in layers)
        return state + int(
            sum(size * padded(min(each, cells), CONTEXT_PADDING) for size, each in zip(sizes, kept, strict=True))
        )

    name = key if key == value else f"{key}/{value}"
    return Cache(name, sum(sizes), stream(1), cells, streams * stream(slots // streams), streams * cells)


def footprint(sizing: Sizing, dtype: str | None) -> Footprint:
    cache, notes = _cache(sizing, dtype), []
    size = float(sizing.weights + (cache.pool_bytes or 0))
    if not sizing.gpus:
        return Footprint(cache, [int(size) + _ALLOWANCE])
    layers = _number(sizing, "gpu_layers", "-ngl", "--gpu-layers", "--n-gpu-layers")
    if layers is None:
        notes.append("gpu_layers is not set, so what does not fit goes to the CPU, and the lane only slows down")
    else:
        size *= min(1, layers / sizing.geometry.depth)
    if sizing.knobs.get("cpu_expert_layers") or mentions(sizing.args, "-cmoe", "--cpu-moe", "-ot", "--override-tensor"):
        return Footprint(cache, None, ["some tensors stay on the CPU, and their share is not computed"])
    shares = [*sizing.knobs.get("tensor_split", sizing.gpus), *[0] * len(sizing.gpus)][: len(sizing.gpus)]
    return Footprint(cache, [int(size * share / sum(shares)) + _ALLOWANCE if share else 0 for share in shares], notes)
