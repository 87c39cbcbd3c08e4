"""The knobs of a vLLM command line, where they are more than one flag and its value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from lanewright.serving.engines.base import Given, Proposal

PROGRAM = r"(\S*/)?(vllm serve|python[\d.]*( -u)? -m vllm\.entrypoints\.openai\.api_server)"
IMAGE = r"vllm"
_SPECULATION = {
    "method": "speculation",
    "num_speculative_tokens": "speculative_tokens",
    "prompt_lookup_max": "lookup_window",
    "model": "draft_model",
}
_SIZES = {
    "max_context": "--max-model-len",
    "max_batch_tokens": "--max-num-batched-tokens",
    "kv_cache_bytes": "--kv-cache-memory-bytes",
}


def knobs_of(given: Given) -> Iterator[Proposal]:
    for knob, flag in _SIZES.items():
        if size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([kmgKMG])", " ".join(given.get(flag, ()))):
            base = 1024 if size[2].isupper() else 1000  # as the engine reads them
            yield {knob: int(float(size[1]) * base ** ("kmg".index(size[2].lower()) + 1))}, (flag,)
    if sizes := given.get("--cudagraph-capture-sizes"):
        yield {"graph_capture_sizes": list(sizes)}, ("--cudagraph-capture-sizes",)
    modules = [re.fullmatch(r"([^={]+)=(.+)", module) for module in given.get("--lora-modules", ())]
    if modules and all(modules) and "--enable-lora" in given:
        yield {"adapters": {module[1]: module[2] for module in modules if module}}, ("--lora-modules", "--enable-lora")
    yield from _speculation(given)


def _speculation(given: Given) -> Iterator[Proposal]:
    flags = tuple(flag for flag in given if flag.partition(".")[0] == "--speculative-config")
    config: dict[str, Any] = {}
    try:
        for flag in flags:
            [value], key = given[flag], flag.partition(".")[2]
            config |= {key.replace("-", "_"): value} if key else json.loads(value)
    except (ValueError, TypeError, RecursionError):
        return
    if "method" in config and config.keys() <= _SPECULATION.keys():
        config["method"] = "draft" if config["method"] == "draft_model" else config["method"]
        yield {_SPECULATION[key]: value for key, value in config.items()}, flags
