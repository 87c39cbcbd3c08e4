"""llama.cpp's settled configuration. It prints no such thing, so this is put together from /props and the boot log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from lanewright.engines.evidence import Evidence
from lanewright.engines.llamacpp import readers
from lanewright.engines.llamacpp.server import settings_in
from lanewright.engines.log import EngineLog
from lanewright.engines.settled import OF_THE_MODEL, flat, scalar

# What differs between boots, is a secret, or is shown under another name.
_LEFT_OUT = re.compile(
    r"media_marker|is_sleeping|model_path|build_info|total_slots|chat_template(_tool_use)?|\w*connect.*"
    r"|(default_generation_settings|modalities)\..*|n_ctx_seq|n_ctx_per_seq|n_seq_max"
)
_OF_THE_MODEL = ("bos_token", "eos_token", "model_ftype", "chat_template_caps.")
_DEFAULTS = ("ignore_eos", "backend_sampling", "min_keep", "dry_penalty_last_n")
_VALUES = {
    "n_threads": r"system_info: n_threads = (\d+)",
    "n_threads_batch": r"n_threads_batch = (\d+)",
    "n_threads_http": r"using (\d+) threads for HTTP server",
    "verbosity": r"verbosity = (\d+)",
    "host_cache_mib": r"prompt cache is (?:enabled, size limit: )?(\d+|disabled)",
    "ctx_checkpoints": r"context checkpoints (?:enabled, max = )?(\d+|disabled)",
    "thinking": r"\bthinking = (\d)",
}
_LINES = {
    "warmup": r"warming up the model with an empty run",
    "fit": r"fitting params to device memory",
    "swa_full": r"using full-size SWA cache",
}
# Each has the name of a flag that the engine does not act on.
DISMISSALS = (
    r"([\w-]+) (?:is not supported by .*it will be disabled|requires \S+, disabling)",
    r"(--[\w-]+) (?:has no effect|is ignored|option will be ignored|is deprecated and no longer)",
    r"ignoring (--[\w-]+)",
)


def settled(evidence: Evidence) -> dict[str, Any]:
    found = dict(_of_props(evidence))
    if readers.buffers(evidence):  # otherwise the log is missing or too quiet, and a missing line means nothing
        found |= _of_log(evidence)
    return {name: value for name, value in found.items() if not _LEFT_OUT.fullmatch(name)}


def _of_props(evidence: Evidence) -> Iterator[tuple[str, Any]]:
    props = evidence.fact("/props")
    if not isinstance(props, dict):
        return
    for name, value in flat(props):
        yield OF_THE_MODEL * name.startswith(_OF_THE_MODEL) + name, value
    yield from settings_in(props).items()
    for name in _DEFAULTS:
        if (value := evidence.fact("/props", "default_generation_settings", "params", name)) is not None:
            yield name, value
    if (most := evidence.fact("default_max_tokens")) is not None:
        yield "default_max_tokens", most


def _of_log(evidence: Evidence) -> dict[str, Any]:
    load = readers.main_load(evidence)
    found = {OF_THE_MODEL + name: value for name, value in _block(load, "print_info").items()}
    found |= _block(load, "llama_context")
    if options := load.last(r"loading model tensors.*\((.+)\)"):
        found |= {name: scalar(value) for name, value in re.findall(r"(\w+) = ([^,]+)", options[1])}
    found |= {name: scalar(hit[1]) or 0 for name, pattern in _VALUES.items() if (hit := evidence.log.first(pattern))}
    found |= {name: evidence.log.first(pattern) is not None for name, pattern in _LINES.items()}
    if attention := readers.flash_attention(True, evidence):  # the block only has what was asked for, such as auto
        found["flash_attn"] = attention.observed
    if cache := load.first(readers.KV_SIZE):
        found |= {"cache_type_k": cache["k"], "cache_type_v": cache["v"]}
    for kind in ("model", "KV"):
        devices = sorted({hit["device"] for hit in readers.buffers(evidence, kind)})
        found[f"{kind.lower()}_buffers"] = ",".join(devices)
    placement = evidence.capacity.placement
    return found | {"gpu_weights_mib": round((placement and placement.gpu_mib) or 0)}


def _block(log: EngineLog, heading: str) -> dict[str, Any]:
    """Read the `name = value` lines under one heading. Several tokens may end a turn, so those are left out."""
    hits = log.hits(rf"\b{heading}: ([\w.]+(?: \w+){{0,2}}) += +(\S.*)")
    return {hit[1].replace(" ", "_"): scalar(hit[2]) for hit in hits if not re.search("EOG|buffer", hit[1])}
