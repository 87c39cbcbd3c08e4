"""The knobs of a vLLM command line, where they are more than one flag and its value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from lanewright.engines.knob import GivenFlags, ProposedKnobs
from lanewright.engines.vllm.values import SPECULATION_KEYS

_MODULES = r"openai\.api_server|launchers\.api_server\.entry|cli\.main serve"
PROGRAM = rf"(\S*/)?(vllm serve|python[\d.]*( -u)? -m vllm(\.entrypoints\.({_MODULES})| serve))"
IMAGE = r"vllm"
_SPECULATION_SHORTCUTS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": "num_speculative_tokens"}
_SIZES = {
    "max_context": "--max-model-len",
    "max_batch_tokens": "--max-num-batched-tokens",
    "kv_cache_bytes": "--kv-cache-memory-bytes",
}
# Switches that are off unless given. Older releases have no --no- form of them.
_OFF_ANYWAY = re.compile(
    r"no-.*|disable-(log|custom|uvicorn|fastapi|frontend|sliding).*|trust-remote-code|enforce-eager|headless"
    r"|enable-(lora|auto-tool-choice|reasoning|sleep-mode|expert-parallel|log-requests)|allow-credentials"
)


def switched_off(key: str) -> list[str]:
    """Return the flag for `key: false` in a --config file."""
    return [] if _OFF_ANYWAY.fullmatch(key) else [f"--no-{key}"]


def knobs_of(given: GivenFlags) -> Iterator[ProposedKnobs]:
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


def _speculation(given: GivenFlags) -> Iterator[ProposedKnobs]:
    flags = tuple(
        flag for flag in given if flag.partition(".")[0] in ("-sc", "--speculative-config", *_SPECULATION_SHORTCUTS)
    )
    dotted = [flag for flag in flags if "." in flag]
    if any(flag.count(".") > 1 or flag.endswith("+") for flag in dotted):
        return
    if dotted and "--speculative-config" in given:  # the engine then drops the JSON, which is best left in sight
        return
    config: dict[str, Any] = {}
    try:
        for flag in flags:
            [value], key = given[flag], _SPECULATION_SHORTCUTS.get(flag) or flag.partition(".")[2]
            config |= {key: json.loads(value) if value.startswith(("[", "{")) else value} if key else json.loads(value)
        config = {key.replace("-", "_"): value for key, value in config.items() if value is not None}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return
    if "method" in config:
        knobs = {knob: config.pop(key) for key, knob in SPECULATION_KEYS.items() if key in config}
        yield knobs | ({"speculative_options": config} if config else {}), flags
