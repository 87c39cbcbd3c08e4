"""The memory that llama.cpp takes: the context and the slots fix its cache, and the type decides the bytes."""

from __future__ import annotations

from dataclasses import replace
from math import inf

from lanewright.engines.flags import last_number, last_value, mentions
from lanewright.engines.llamacpp.companions import OWN_DRAFT
from lanewright.engines.llamacpp.values import (
    CACHE_BITS,
    CONTEXT_PADDING,
    PER_SLOT,
    USUAL_CACHE_TYPE,
    USUAL_SLOTS,
    cache_halves,
)
from lanewright.engines.serving_traits import GIB, CacheSize, Footprint, Range, Sizing, padded

_USUAL_MICRO_BATCH, _USUAL_CONTEXT, _USUAL_HOST_CACHE_MIB = 512, 4096, 8192
_STATE_BYTES = 4  # recurrent state is float32, whatever the cache's type
_LIKELY_OVERHEAD = 3 * GIB // 4  # for compute buffers and the driver, on each device
_DRIVER = GIB  # at most, with the libraries' workspaces
_PADDING = 1.02
# Flags that load more than the lane's knobs name.
_OTHER_FILES = (*OWN_DRAFT, "-mm", "--mmproj", "-mmu", "--mmproj-url", "--mmproj-auto", "--lora", "--lora-scaled")
_KEEPS_TENSORS_BACK = ("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ot", "--override-tensor")
_OTHER_PLACEMENT = ("-dev", "--device", "-sm", "--split-mode", "-ts", "--tensor-split", "--rpc")


def _number(sizing: Sizing, knob: str, *flags: str) -> int | None:
    given = sizing.knobs.get(knob)
    return given if isinstance(given, int) else last_number(sizing.args, *flags)


def _micro_batch(sizing: Sizing) -> int:
    batch = _number(sizing, "micro_batch_tokens", "-ub", "--ubatch-size") or _USUAL_MICRO_BATCH
    return min(batch, _number(sizing, "max_batch_tokens", "-b", "--batch-size") or batch)


def _cache(sizing: Sizing, dtype: str | None) -> CacheSize:
    args, layers = sizing.args, sizing.geometry.layers
    halves = zip("kv", cache_halves(dtype or sizing.knobs.get("kv_cache_dtype")), strict=True)
    key, value = (
        kind or last_value(args, f"-ct{half}", f"--cache-type-{half}") or USUAL_CACHE_TYPE for half, kind in halves
    )
    asked_slots = _number(sizing, "max_sequences", "-np", "--parallel")
    slots = asked_slots or USUAL_SLOTS
    streams = 1 if not asked_slots or mentions(args, "-kvu", "--kv-unified") else slots
    per_slot = last_number(args, PER_SLOT) or 0
    total = last_number(args, "-c", "--ctx-size") or slots * per_slot or sizing.geometry.context or _USUAL_CONTEXT
    cells = padded(sizing.knobs.get("max_context") or padded(total, CONTEXT_PADDING) // streams, CONTEXT_PADDING)
    batch = _micro_batch(sizing)
    key_bits, value_bits = CACHE_BITS.get(key, 16), CACHE_BITS.get(value, 16)
    sizes = [layer.heads * (layer.key * key_bits + layer.value * value_bits) / 8 for layer in layers]

    def stream(requests: int) -> int:
        """Return the bytes of one run of cells, which that many requests share."""
        slides = not mentions(args, "--swa-full")
        kept = [layer.window * requests + batch if layer.window and slides else cells for layer in layers]
        state = requests * _STATE_BYTES * sum(layer.convolution + layer.state for layer in layers)
        return state + int(
            sum(size * padded(min(each, cells), CONTEXT_PADDING) for size, each in zip(sizes, kept, strict=True))
        )

    name = key if key == value else f"{key}/{value}"
    return CacheSize(name, sum(sizes), stream(1), cells, streams * stream(slots // streams), streams * cells)


def _most_compute(sizing: Sizing, cache: CacheSize) -> float:
    """Return a bound on the compute buffers, which hold one micro-batch's intermediate values in float32."""
    widths, cells = sizing.geometry.widths, cache.pool_tokens or cache.context
    values = widths.vocabulary + 8 * widths.hidden + 3 * widths.feed_forward + 2 * cells  # the last are the masks
    flash_off = last_value(sizing.args, "-fa", "--flash-attn") in ("off", "0")
    if flash_off or sizing.knobs.get("flash_attention") is False:  # each head's scores over the whole cache
        values += cells * widths.queries
    # A kernel may widen one layer's quantised cache to f16.
    widened = 2 * cells * max(layer.per_token for layer in sizing.geometry.layers) if "q" in cache.dtype else 0
    return 4 * _micro_batch(sizing) * values + widened


def _most_besides(sizing: Sizing, cache: CacheSize) -> float:
    """Return a bound on what a drafter, a projector and adapters add."""
    size = 2.0 * sizing.other_files + (GIB if "projector" in sizing.knobs else 0)  # with their own compute buffers
    method = sizing.knobs.get("speculation") or last_value(sizing.args, "--spec-type") or ""
    if sizing.draft:
        knobs = {"max_context": cache.context, **sizing.knobs}
        draft = replace(sizing, geometry=sizing.draft.geometry, knobs=knobs)
        draft_cache = _cache(draft, "f16")
        size += sizing.draft.weights + (draft_cache.pool_bytes or 0) + _most_compute(draft, draft_cache)
    elif "mtp" in method:
        widest = max(layer.per_token for layer in sizing.geometry.layers)
        size += 2 * (cache.pool_tokens or 0) * widest + _most_compute(sizing, cache)  # a context of one layer
        size += 0 if sizing.geometry.has_spare_weights else sizing.weights / 4  # its head is then a file of its own
    elif any(kind in method for kind in ("eagle", "dflash", "dspark")):  # the drafter comes from the model's repository
        size = inf
    return size


def _on_the_host(sizing: Sizing, cache: CacheSize, extra: float) -> tuple[int, Range]:
    size = sizing.weights + (cache.pool_bytes or 0)
    # The prompt cache fills with use.
    prompts = _number(sizing, "host_cache_mib", "-cram", "--cache-ram")
    prompts = 0 if sizing.knobs.get("adapters") else _USUAL_HOST_CACHE_MIB if prompts is None else prompts
    return size + _LIKELY_OVERHEAD, Range(size, size * _PADDING + extra + (prompts << 20))


def _on_gpus(sizing: Sizing, cache: CacheSize, extra: float, layers: int | None) -> list[tuple[int, Range]]:
    model = sizing.geometry
    pool = 0 if mentions(sizing.args, "-nkvo", "--no-kv-offload") else cache.pool_bytes or 0
    size, offloaded = sizing.weights + pool, 1 if layers is None else min(1, layers / model.depth)
    # The token embeddings stay on the host, and the output layer, which is as large, goes to one GPU.
    embeddings = min(2 * model.widths.vocabulary * model.widths.hidden, sizing.weights / 2)
    unused = embeddings + (sizing.weights / 10 if model.has_spare_weights else 0)
    shares = [*sizing.knobs.get("tensor_split", sizing.gpus), *[0] * len(sizing.gpus)][: len(sizing.gpus)]

    def on_one(share: float) -> tuple[int, Range]:
        if not share:
            return 0, Range(0, 0)
        part = offloaded * share / sum(shares)
        uneven = 0 if part == 1 else embeddings + 2 * size / model.depth  # whole layers move, and they differ
        low, high = max(0, part * size - unused - uneven), min(size, part * size + uneven) * _PADDING
        return int(part * size) + _LIKELY_OVERHEAD, Range(low, high + extra)

    return [on_one(share) for share in shares]


def footprint(sizing: Sizing, dtype: str | None) -> Footprint:
    cache, notes, args = _cache(sizing, dtype), [], sizing.args
    pool = Range(cache.pool_bytes or 0, cache.pool_bytes or 0)
    extra = _DRIVER + _most_compute(sizing, cache) + _most_besides(sizing, cache)
    if unread := next((flag for flag in _OTHER_FILES if mentions(args, flag)), None):
        notes, extra = [f"the estimate leaves out what {unread} in args loads"], inf
    layers = _number(sizing, "gpu_layers", "-ngl", "--gpu-layers", "--n-gpu-layers")
    if not sizing.gpus:
        parts = [_on_the_host(sizing, cache, extra)]
    elif sizing.knobs.get("cpu_expert_layers") or mentions(args, *_KEEPS_TENSORS_BACK):
        return Footprint(
            cache, None, ["some tensors stay on the CPU, and their share is not computed"], None, pool, True
        )
    elif len(sizing.gpus) > 1 and mentions(args, *_OTHER_PLACEMENT):
        return Footprint(cache, None, ["args share out the model in a way that is not computed"], None, pool, True)
    else:
        parts = _on_gpus(sizing, cache, extra, layers)
        if layers is None:
            notes.append("gpu_layers is not set, so what does not fit goes to the CPU, and the lane only slows down")
    return Footprint(cache, [likely for likely, _ in parts], notes, [bounds for _, bounds in parts], pool, True)
