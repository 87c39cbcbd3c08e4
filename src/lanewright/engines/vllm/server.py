"""vLLM's own routes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from lanewright.client import Client
from lanewright.engines.evidence import COPYING_PROMPT, dig
from lanewright.engines.flags import is_flag_or_variable
from lanewright.engines.metrics import MetricNames, read_metrics
from lanewright.engines.priority_probe import probe_priority
from lanewright.engines.vllm.adapters import effects
from lanewright.engines.vllm.settled import whole_config
from lanewright.engines.vllm.slots import count_slots
from lanewright.progress import Progress, ticking

METRICS = MetricNames(
    kv_usage=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    preemptions="vllm:num_preemptions_total",
    prefix_queries="vllm:prefix_cache_queries_total",
    prefix_hits="vllm:prefix_cache_hits_total",
    drafts="vllm:spec_decode_num_drafts_total",
    drafted_tokens="vllm:spec_decode_num_draft_tokens_total",
    accepted_tokens="vllm:spec_decode_num_accepted_tokens_total",
    accepted_by_position="vllm:spec_decode_num_accepted_tokens_per_pos_total",
)
# No log line, metric or behaviour shows these on every build.
NEEDS_DEV_MODE = {"attention_backend", "lookup_window", "sleep_mode"}
_SHOWN_IN_DEV_MODE = {*NEEDS_DEV_MODE, "max_sequences", "max_batch_tokens", "scheduling_policy"}
_MOST_USUAL_SLOTS = 1024  # the default on large GPUs
# What the knobs' readers need of /server_info.
_RESOLVED = (
    ("scheduler_config", "max_num_seqs"),
    ("scheduler_config", "max_num_batched_tokens"),
    ("scheduler_config", "policy"),
    ("speculative_config", "prompt_lookup_max"),
    ("model_config", "enable_sleep_mode"),
    ("attention_config", "backend"),
)
# The labels of vllm:cache_config_info that are settings. Others count blocks, which follow the memory that was free.
_CACHE_SETTINGS = {
    "cache_dtype": "kv_cache_dtype",
    "enable_prefix_caching": "prefix_caching",
    "block_size": "block_size",
    "gpu_memory_utilization": "memory_utilization",
    "kv_cache_memory_bytes": "kv_cache_bytes",
}


async def settings(client: Client) -> dict[str, Any]:
    """Return the settings that /v1/models, /version and /metrics show."""
    shown = {
        "max_context": dig(await client.page("/v1/models"), "data", 0, "max_model_len"),
        "build": dig(await client.page("/version"), "version"),
    }
    _, labels = await _metrics(client)
    shown |= {name: _label_value(labels.get(label, "None")) for label, name in _CACHE_SETTINGS.items()}
    return {name: value for name, value in shown.items() if value is not None}


def _label_value(text: str) -> Any:
    if re.fullmatch(r"\d{1,18}(\.\d+)?", text):
        return float(text) if "." in text else int(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


async def gather(
    client: Client, knobs: Mapping[str, Any], changed: Collection[str], progress: Progress
) -> dict[str, Any]:
    facts = {"/v1/models": await client.page("/v1/models")}
    if knobs.get("adapters"):
        facts["effects"] = await effects(client, facts["/v1/models"], progress)
    before, facts["cache_config"] = await _metrics(client)
    if "speculation" in knobs and before:
        await client.complete(COPYING_PROMPT, 64, ignore_eos=True)
        after = (await _metrics(client))[0]
        facts["copying"] = {name: after[name] - before.get(name, 0) for name in after if "spec_decode" in name}
    flags_changed = any(map(is_flag_or_variable, changed))
    if flags_changed or _SHOWN_IN_DEV_MODE & knobs.keys():
        info = await client.page("/server_info?config_format=json")
        if isinstance(config := dig(info, "vllm_config"), dict):
            facts["/server_info"] = {f"{part}.{key}": (config.get(part) or {}).get(key) for part, key in _RESOLVED}
            facts["whole_config"] = whole_config(info) if flags_changed else {}
    context = ((facts["/v1/models"] or {}).get("data") or [{}])[0].get("max_model_len")
    slots = facts.get("/server_info", {}).get("scheduler_config.max_num_seqs")
    if not slots and "max_sequences" in knobs:
        slots = knobs["max_sequences"]
        async with ticking(progress, "counting the requests that run at once"):
            counted = await count_slots(client, slots, context)
        facts["slots"] = counted and asdict(counted)
    policy, shown_policy = knobs.get("scheduling_policy"), facts.get("/server_info", {}).get("scheduler_config.policy")
    needs_a_queue = policy == "priority" or (policy == "fcfs" and not shown_policy)
    # Filling the engine's default number of slots is too dear for a knob that did not change.
    if needs_a_queue and (slots or "scheduling_policy" in changed):
        async with ticking(progress, "sending an urgent request after a queue"):
            slots = slots or await _usual_slots(client, context)
            facts["overtaking"] = asdict(await probe_priority(client, slots, context))
    # A sleep copies all the weights into the host's memory, which is too dear for a knob that did not change.
    if knobs.get("sleep_mode") and "sleep_mode" in changed and "/server_info" in facts:
        progress.step("putting the twin to sleep and waking it")
        await sleep(client, discard=False)
        await wake(client, discarded=False)
        facts["slept"] = True
    return facts


async def _usual_slots(client: Client, context: int | None) -> int:
    counted = await count_slots(client, _MOST_USUAL_SLOTS, context)
    return counted.running if counted and counted.running else _MOST_USUAL_SLOTS


async def _metrics(client: Client) -> tuple[dict[str, float], dict[str, str]]:
    """Return the engine's counters, each summed over its labels, and the labels of its cache configuration."""
    counters: dict[str, float] = {}
    cache_config: dict[str, str] = {}
    for sample in (await read_metrics(client)).samples:
        if sample.name == "vllm:cache_config_info":
            cache_config = sample.labels
        elif sample.name.startswith("vllm:") and sample.name.endswith("_total"):
            counters[sample.name] = counters.get(sample.name, 0) + sample.value
    return counters, cache_config


def forcing(text: str) -> dict[str, Any]:
    # With a reasoning parser the constraint would wait for the thinking to end, unless no reasoning is asked for.
    return {"structured_outputs": {"choice": [text]}, "include_reasoning": False}


async def sleep(client: Client, discard: bool) -> None:
    await client.text(f"/sleep?level={2 if discard else 1}", {})


async def wake(client: Client, discarded: bool) -> None:
    if not discarded:
        await client.text("/wake_up", {})
        return
    # Waking only gives the weights room again. Without a reload the engine answers, with noise.
    await client.text("/wake_up?tags=weights", {})
    await client.text("/collective_rpc", {"method": "reload_weights"})
    await client.text("/wake_up?tags=kv_cache", {})
    await client.text("/reset_prefix_cache", {})
