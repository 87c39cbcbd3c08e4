"""SGLang's settled configuration: every argument in /server_info, as its scheduler has it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from lanewright.engines.evidence import Evidence, dig
from lanewright.engines.settled import OF_THE_MODEL, flat, without_secrets

# The arguments that knobs set, which go by the knobs' names.
KNOB_NAMES = {
    "max_running_requests": "max_sequences",
    "chunked_prefill_size": "max_batch_tokens",
    "mamba_ssm_dtype": "ssm_state_dtype",
    "kv_cache_dtype": "kv_cache_dtype",
    "speculative_algorithm": "speculation",
    "speculative_num_draft_tokens": "speculative_tokens",
    "speculative_num_steps": "speculative_steps",
    "speculative_eagle_topk": "speculative_branches",
    "schedule_policy": "scheduling_policy",
    "attention_backend": "attention_backend",
    "mem_fraction_static": "memory_utilization",
    "max_total_tokens": "kv_cache_tokens",
    "tp_size": "tensor_parallel",
}
# Older releases mask nothing, and these may hold credentials under any name.
_NOT_KEPT = re.compile(r"internal_states|launch_command|env_vars|\w*(storage_backend_extra|linker|watermark)_config")
# What differs between two boots of one lane: addresses, timings, and sizes that follow the memory that was free.
_VOLATILE = re.compile(
    r"(.*[._])?(host|port|addr|pid|ipc_name|startup_time|throughput|memory_gb)|_\w+|status|avg_spec_accept_length"
    r"|(memory_usage|startup_time|step_time_dict|loaded_lora_ids|rust_\w+|ds\w+_record|decode_prefix_reuse)\b.*"
    r"|max_total_num_tokens|max_req(_input)?_len|effective_max_running_requests_per_dp|pp_max_micro_batch_size"
    r"|max_mamba_cache_size|random_seed"
)
_SHOWN_OTHERWISE = {*KNOB_NAMES, "context_length", "disable_radix_cache", "version", "model_path"}
_OF_THE_MODEL = ("tokenizer_path", "revision")
_LONGEST_VALUE = 400


def flat_info(page: Any) -> dict[str, Any]:
    """Flatten /server_info, less its secrets. The scheduler's copy wins: it has what was decided after loading."""
    if not isinstance(page, dict):
        return {}
    scheduler = dig(page, "internal_states", 0)
    merged = page | (scheduler if isinstance(scheduler, dict) else {})
    return without_secrets(dict(flat({name: value for name, value in merged.items() if not _NOT_KEPT.fullmatch(name)})))


def knob_settings(info: Mapping[str, Any], models: Any) -> dict[str, Any]:
    shown = {knob: info.get(name) for name, knob in KNOB_NAMES.items()}
    context, pool = dig(models, "data", 0, "max_model_len"), info.get("max_req_len") or info.get("max_total_num_tokens")
    shown["max_context"] = min(context, pool) if type(context) is type(pool) is int else context
    shown["build"] = info.get("version")
    if "disable_radix_cache" in info:
        shown["prefix_caching"] = not info["disable_radix_cache"]
    if "speculative_algorithm" in info:
        shown["speculation"] = str(info["speculative_algorithm"]).lower()
    if isinstance(path := info.get("model_path"), str):
        shown["model_file"] = path.rstrip("/").rpartition("/")[2]
    return {name: value for name, value in shown.items() if value is not None}


def settled(evidence: Evidence) -> dict[str, Any]:
    return {
        OF_THE_MODEL * (name in _OF_THE_MODEL) + name: value
        for name, value in (evidence.fact("/server_info") or {}).items()
        if not (_VOLATILE.fullmatch(name) or name in _SHOWN_OTHERWISE or len(str(value)) > _LONGEST_VALUE)
    }
