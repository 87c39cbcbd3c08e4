"""The memory that llama.cpp takes: the context and the slots fix its cache, and the type decides the bytes."""

from __future__ import annotations

from lanewright.serving.engines.flags import last_value, mentions
from lanewright.serving.engines.operation import Cache, Footprint, Sizing, padded

_PADDING = 256
_USUAL_SLOTS, _USUAL_MICRO_BATCH, _USUAL_CONTEXT = 4, 512, 4096
_STATE_BYTES = 4  # recurrent state is float32, whatever the cache's type
_ALLOWANCE = 768 << 20  # for compute buffers and the driver, on each device
# A quantised block is 32 values with their scale.
_BYTES: dict[str, float] = {"f32": 4, "f16": 2, "bf16": 2, "f8_e4m3": 1}
_BYTES |= {"q8_0": 34 / 32, "q5_1": 24 / 32, "q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32}


def _number(sizing: Sizing, knob: str, *flags: str) -> int | None:
    given = str(sizing.knobs.get(knob, last_value(sizing.args, *flags)))
    return int(given) if given.isdecimal() else None


def _cache(sizing: Sizing, dtype: str | None) -> Cache:
    args, layers = sizing.args, sizing.geometry.layers
    key, value = (
        dtype or sizing.knobs.get("kv_cache_dtype") or last_value(args, f"-ct{half}", f"--cache-type-{half}") or "f16"
        for half in "kv"
    )
    asked_slots = _number(sizing, "max_sequences", "-np", "--parallel")
    slots = asked_slots or _USUAL_SLOTS
    streams = 1 if not asked_slots or mentions(args, "-kvu", "--kv-unified") else slots
    total = _number(sizing, "", "-c", "--ctx-size") or sizing.geometry.context or _USUAL_CONTEXT
    cells = padded(sizing.knobs.get("max_context") or padded(total, _PADDING) // streams, _PADDING)
    batch = _number(sizing, "micro_batch_tokens", "-ub", "--ubatch-size") or _USUAL_MICRO_BATCH
    batch = min(batch, _number(sizing, "max_batch_tokens", "-b", "--batch-size") or batch)
    sizes = [layer.heads * (layer.key * _BYTES.get(key, 2) + layer.value * _BYTES.get(value, 2)) for layer in layers]

    def stream(requests: int) -> int:
        """One run of cells, which that many requests share."""
        slides = not mentions(args, "--swa-full")
        kept = [layer.window * requests + batch if layer.window and slides else cells for layer in layers]
        state = requests * _STATE_BYTES * sum(layer.convolution + layer.state for layer in layers)
        return state + int(
            sum(size * padded(min(each, cells), _PADDING) for size, each in zip(sizes, kept, strict=True))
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
