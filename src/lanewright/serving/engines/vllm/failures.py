"""How vLLM is known to fail: what to warn of before a boot, and what its log means after one."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.serving.engines.base import FailureRule, Request
from lanewright.serving.models.facts import ModelFacts

FAILURES = (
    FailureRule(
        r"no mamba layers in the model",
        "a mamba cache mode was set on a model without state-space layers",
        "remove mamba_cache_mode",
    ),
    FailureRule(
        r"Sleep mode is not supported on current platform",
        "this device has no sleep mode",
        "set sleep_mode: false",
    ),
    FailureRule(
        r"max_model_len \(\d+\) is greater than the derived max_model_len",
        "the context is longer than the model's",
        "lower max_context, or configure RoPE scaling",
    ),
    FailureRule(
        r"KV cache is needed, which is larger than|No available memory for the cache blocks",
        "the KV cache cannot hold one request of the full context",
        "lower max_context, raise memory_utilization, or use a smaller kv_cache_dtype",
        memory=True,
    ),
    FailureRule(
        r"Free memory on device .* is less than desired|Available memory on node .* is less than",
        "less memory is free than the engine was told to take",
        "lower memory_utilization, or free the device",
        memory=True,
    ),
    FailureRule(
        r"OutOfMemoryError|(CUDA|HIP) (error: )?out of memory",
        "the GPU ran out of memory",
        "lower memory_utilization, kv_cache_bytes or max_batch_tokens",
        memory=True,
    ),
    FailureRule(
        r"No valid cudagraph sizes after rounding",
        "no graph capture size holds a draft and its token",
        "add a multiple of speculative_tokens + 1 to graph_capture_sizes",
    ),
    FailureRule(
        r"error: (unrecognized arguments|argument )",
        "this build refused its command line",
        "check args against `vllm serve --help=all`",
    ),
    FailureRule(
        r"No module named '?vllm",
        "that Python has no vLLM",
        "point build.executable at the environment that has it",
    ),
)


def hazards(request: Request, model: ModelFacts) -> Iterator[tuple[str, str]]:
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
