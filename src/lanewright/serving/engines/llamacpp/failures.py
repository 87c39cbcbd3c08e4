"""How llama.cpp is known to fail: what to warn of before a boot, and what its log means after one."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.serving.engines.base import FailureRule, Request
from lanewright.serving.engines.flags import last_value, mentions
from lanewright.serving.models.facts import ModelFacts

FAILURES = (
    FailureRule(
        r"V cache quantization requires flash_attn|quantized V cache was requested",
        "a quantised V cache needs flash attention",
        "set flash_attention: true, or keep the cache at f16",
    ),
    FailureRule(
        r"out of memory|failed to allocate|unable to allocate|ErrorOutOfDeviceMemory|std::bad_alloc",
        "the device ran out of memory",
        "lower max_context, max_sequences, micro_batch_tokens or gpu_layers, or quantise the KV cache",
        memory=True,
    ),
    FailureRule(
        r"error: invalid argument|error while handling argument",
        "this build refused its command line",
        "check args against the build's --help",
    ),
    FailureRule(r"unknown model architecture", "this build does not know the model", "use a newer build"),
    FailureRule(
        r"not within the file bounds|invalid magic|failed to read tensor",
        "the model file is cut short or damaged",
        "fetch it again",
    ),
    FailureRule(
        r"couldn't bind HTTP server socket",
        "something else took the twin's port",
        "run the command again",
    ),
    FailureRule(
        r"error while loading shared libraries",
        "a library that the build needs is missing",
        "install it, or set LD_LIBRARY_PATH in env",
    ),
)


def hazards(request: Request, _: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs, args = request.knobs, request.args
    v_type = knobs.get("kv_cache_dtype") or last_value(args, "-ctv", "--cache-type-v") or "f16"
    flash_off = knobs.get("flash_attention") is False or last_value(args, "-fa", "--flash-attn") in ("off", "0")
    if not request.dialect.offers("--flash-attn", "off"):  # in these builds it is off unless asked for
        flash_off = not (knobs.get("flash_attention") or {"-fa", "--flash-attn"} & set(args))
    if "q" in v_type and flash_off:
        yield "flash_attention", f"a {v_type} V cache needs flash attention, and the engine dies at boot without it"
    if knobs.get("speculation") == "draft" and "draft_model" not in knobs:
        yield "speculation", "draft speculation does nothing without a draft_model"
    if knobs.get("max_sequences", 1) > 1 and mentions(args, "-kvu", "--kv-unified"):
        yield "max_sequences", "with --kv-unified the slots share one context, so long requests at once can fail"
    if knobs.get("micro_batch_tokens", 0) > knobs.get("max_batch_tokens", float("inf")):
        yield "micro_batch_tokens", "the engine cuts the micro-batch down to max_batch_tokens"
