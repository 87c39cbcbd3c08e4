"""Settings that are known to fail on vLLM, to warn of before a boot."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from lanewright.engines.flags import last_value, mentions
from lanewright.engines.knob import KnobContext
from lanewright.engines.vllm.values import COMMON_BACKENDS
from lanewright.models.facts import ModelFacts


def known_issues(request: KnobContext, model: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs = request.knobs
    sizes, step = knobs.get("graph_capture_sizes"), knobs.get("speculative_tokens", 0) + 1
    if sizes and not any(size % step == 0 for size in sizes):
        outcome = "the boot fails, or decoding runs without graphs" if max(sizes) < step else "the engine rounds them"
        yield "graph_capture_sizes", f"no capture size is a multiple of speculative_tokens + 1 = {step}, so {outcome}"
    yield from _of_recurrent_state(request, model)
    if {"kv_cache_bytes", "memory_utilization"} <= knobs.keys():
        yield "memory_utilization", "kv_cache_bytes takes the place of memory_utilization"
    backend = knobs.get("attention_backend", "")
    if backend not in COMMON_BACKENDS and (close := get_close_matches(backend, COMMON_BACKENDS, 1, cutoff=0.9)):
        yield "attention_backend", f"the engine dies at boot on a backend that it lacks; is {backend} {close[0]}?"


def _of_recurrent_state(request: KnobContext, model: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs, args = request.knobs, request.args
    mode, dtype, caches = knobs.get("mamba_cache_mode"), knobs.get("ssm_state_dtype"), knobs.get("prefix_caching")
    if model.state_space is False:
        if mode not in (None, "none"):
            yield "mamba_cache_mode", f"{mode} mode on a dense model kills the engine at its first request"
        if dtype not in (None, "auto"):
            yield "ssm_state_dtype", "a dense model has no recurrent state, so this changes nothing"
        return
    if mode not in (None, "none") and caches is False:
        yield "mamba_cache_mode", f"{mode} mode needs prefix_caching, and the engine drops it otherwise"
    has_kernel = (
        mentions(args, "--use-replayssm") and (last_value(args, "--mamba-backend") or "").lower() == "flashinfer"
    )
    if dtype in ("int8", "fp8") and not has_kernel:
        needs = "Mamba-2 layers, and `--mamba-backend flashinfer --use-replayssm` in args"
        yield "ssm_state_dtype", f"the boot fails: an {dtype} state needs {needs}"
    if model.state_space and caches:
        if mode == "none":
            yield "mamba_cache_mode", "with prefix_caching on, the engine replaces none with a mode that caches"
        if mentions(args, "--no-enable-chunked-prefill") and request.dialect.has("--mamba-cache-mode"):
            yield "prefix_caching", "before 0.35 the boot fails: caching a recurrent state needs chunked prefill"
