"""What vLLM takes besides its KV cache. None of it is known before a boot, so each part is a range."""

from __future__ import annotations

from math import inf

from lanewright.engines.flags import last_value, mentions
from lanewright.engines.operation import GIB, Range, Sizing

LARGE_GPU = 70 * GIB
_USUAL_BATCH = ((160 * GIB, 16_384), (LARGE_GPU, 8192), (0, 2048))  # by the size of the GPU
_LEAST_OVERHEAD = GIB // 4
_CPU_OVERHEAD = Range(GIB, 5 * GIB)  # three Python processes, each with torch
_ENCODER = 10 * GIB  # it is profiled on the largest images and videos that a request may hold
_SAMPLER_COPIES = 8  # of the logits in float32: top-p sorts them, and keeps indices, sums and masks


def batch_tokens(sizing: Sizing) -> int:
    usual = next(tokens for least, tokens in _USUAL_BATCH if min(sizing.gpus, default=0) >= least)
    return int(sizing.knobs.get("max_batch_tokens", usual))


def loaded_weights(sizing: Sizing) -> tuple[float, Range]:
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


def overhead(sizing: Sizing) -> Range:
    """Return the range, on each device, of activations, CUDA graphs, and what the driver and libraries allocate."""
    knobs, args, model = sizing.knobs, sizing.args, sizing.geometry
    is_large = min(sizing.gpus, default=0) >= LARGE_GPU
    # A token has about eight vectors of the model's width alive at once, and three of the feed-forward's. Each value
    # takes two bytes, and as many again are allowed for the allocator's slack.
    forward = batch_tokens(sizing) * (8 * model.widths.hidden + 3 * model.widths.feed_forward) * 4
    sampled = knobs.get("max_sequences", 1024 if is_large else 256) * (1 + knobs.get("speculative_tokens", 0))
    sampling = min(sampled, batch_tokens(sizing)) * model.widths.vocabulary * 4 * _SAMPLER_COPIES
    activations = max(forward, sampling)
    if model.multimodal and not mentions(args, "--language-model-only"):
        activations += _ENCODER
    if mentions(args, "--no-enable-chunked-prefill", "--disable-chunked-prefill"):  # a step then holds a whole prompt
        activations += forward * (knobs.get("max_context") or model.context or inf) / batch_tokens(sizing)
    if knobs.get("adapters") or mentions(args, "--enable-lora"):  # every slot is allocated at the largest rank
        activations += 2 * GIB
    if not sizing.gpus:
        return Range(_CPU_OVERHEAD.low, _CPU_OVERHEAD.high + activations)
    graphs = 0 if mentions(args, "--enforce-eager") else (3 if is_large or model.experts else 2) * GIB
    driver = (2 if is_large else 1) * GIB
    communication = 2 * GIB if knobs.get("tensor_parallel", 1) > 1 else 0
    return Range(_LEAST_OVERHEAD, activations + graphs + driver + communication)
