"""Settings that are known to fail on vLLM, to warn of before a boot."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from lanewright.engines.base import KnobContext
from lanewright.engines.vllm.values import COMMON_BACKENDS
from lanewright.models.facts import ModelFacts


def known_issues(request: KnobContext, model: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs = request.knobs
    sizes, step = knobs.get("graph_capture_sizes"), knobs.get("speculative_tokens", 0) + 1
    if sizes and not any(size % step == 0 for size in sizes):
        outcome = "the boot fails, or decoding runs without graphs" if max(sizes) < step else "the engine rounds them"
        yield "graph_capture_sizes", f"no capture size is a multiple of speculative_tokens + 1 = {step}, so {outcome}"
    mode = knobs.get("mamba_cache_mode", "none")
    if mode != "none" and knobs.get("prefix_caching") is False:
        yield "mamba_cache_mode", f"{mode} mode needs prefix_caching, and the engine drops it otherwise"
    if mode != "none" and model.state_space is False:
        yield "mamba_cache_mode", f"{mode} mode on a dense model kills the engine at its first request"
    if {"kv_cache_bytes", "memory_utilization"} <= knobs.keys():
        yield "memory_utilization", "kv_cache_bytes takes the place of memory_utilization"
    backend = knobs.get("attention_backend", "")
    if backend not in COMMON_BACKENDS and (close := get_close_matches(backend, COMMON_BACKENDS, 1, cutoff=0.9)):
        yield "attention_backend", f"the engine dies at boot on a backend that it lacks; is {backend} {close[0]}?"
