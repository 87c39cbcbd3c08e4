"""llama-server's own routes."""

from __future__ import annotations

import asyncio
import hashlib
import math
import re
import time
from collections.abc import Collection, Mapping
from typing import Any

from lanewright.client import Client, GarbledError
from lanewright.engines.evidence import COPYING_PROMPT, dig
from lanewright.engines.llamacpp.adapters import effects
from lanewright.engines.metrics import MetricNames
from lanewright.progress import Progress

# Only old builds have the first, and only new ones those about drafts.
METRICS = MetricNames(
    kv_usage=("llamacpp:kv_cache_usage_ratio",),
    drafts="llamacpp:spec_decode_num_drafts_total",
    drafted_tokens="llamacpp:spec_decode_num_draft_tokens_total",
    accepted_tokens="llamacpp:spec_decode_num_accepted_tokens_total",
    accepted_by_position="llamacpp:spec_decode_num_accepted_tokens_per_pos_total",
)
TEMPLATE_TEST_MESSAGE = "Is the tide out?"
_LONGEST_IDLE_WAIT = 900
_SHORT_IDLE_WAIT = 5  # short enough to wait for even when the knob did not change
_IDLE_GRACE = 3  # the engine looks at its idle clock about once a second
# The defaults that decide which token is sampled. /props mixes them with fields that belong to one request.
_SAMPLING = re.compile(
    r"temperature|seed|samplers|n_predict|top_[kp]|top_n_sigma|(min|typical)_p|repeat_last_n|\w+_penalty"
    r"|(dynatemp|xtc|adaptive)_\w+|mirostat\w*|dry_(multiplier|base|allowed_length)"
)


async def settings(client: Client) -> dict[str, Any]:
    """Return the settings that /props shows."""
    return settings_in(await client.page("/props"))


def settings_in(props: Any) -> dict[str, Any]:
    shown = {
        "max_context": dig(props, "default_generation_settings", "n_ctx"),
        "max_sequences": dig(props, "total_slots"),
        "build": dig(props, "build_info"),
    }
    if isinstance(path := dig(props, "model_path"), str):
        shown["model_file"] = re.split(r"[/\\]", path)[-1]
    if isinstance(template := dig(props, "chat_template"), str) and template:
        shown["chat_template_digest"] = hashlib.sha256(template.encode(errors="replace")).hexdigest()[:12]
    if isinstance(modalities := dig(props, "modalities"), dict):
        shown["modalities"] = ",".join(["text", *sorted(name for name, present in modalities.items() if present)])
    shown = {name: value for name, value in shown.items() if value}
    if isinstance(defaults := dig(props, "default_generation_settings", "params"), dict):
        shown |= {name: _flat(value) for name, value in defaults.items() if _SAMPLING.fullmatch(name)}
    return shown


def _flat(value: Any) -> Any:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return round(value, 6) if isinstance(value, float) else value  # the engine prints 0.8 as 0.800000011920929


async def gather(
    client: Client, knobs: Mapping[str, Any], changed: Collection[str], progress: Progress
) -> dict[str, Any]:
    facts = {"/props": await client.page("/props")}
    if knobs.keys() & {"chat_template", "chat_template_file"}:
        chat = {"messages": [{"role": "user", "content": TEMPLATE_TEST_MESSAGE}]}
        facts["/apply-template"] = await client.page("/apply-template", chat)
    if knobs.keys() & {"lora", "adapters"}:
        facts["/lora-adapters"] = await client.page("/lora-adapters")
        facts["effects"] = await effects(client, knobs, facts["/lora-adapters"], progress)
    if "speculation" in knobs:
        length = max(64, 6 * knobs.get("speculative_tokens", 0))
        facts["copying"] = (await client.complete(COPYING_PROMPT, length, ignore_eos=True)).timings
    if {"-n", "--predict", "--n-predict", "env.LLAMA_ARG_N_PREDICT"} & {*changed}:  # which /props does not show
        brief = await client.page("/completion", {"prompt": "Say a.", "grammar": 'root ::= "a"'})
        facts["default_max_tokens"] = dig(brief, "generation_settings", "n_predict")
    limit = _LONGEST_IDLE_WAIT if "idle_sleep_seconds" in changed else _SHORT_IDLE_WAIT
    if knobs.get("idle_sleep_seconds", math.inf) <= limit:
        facts["idle"] = await _watch_idle(client, knobs["idle_sleep_seconds"], progress)
    return facts


async def _watch_idle(client: Client, seconds: int, progress: Progress) -> dict[str, Any]:
    await client.ping()
    started = time.monotonic()
    while True:
        asleep = bool((await client.page("/props") or {}).get("is_sleeping"))  # /props does not count as work
        waited = time.monotonic() - started
        if asleep or waited > seconds + _IDLE_GRACE:
            await client.ping()  # it must also wake
            return {"asleep": asleep, "seconds": waited}
        progress.step(f"waiting for the idle engine to sleep: {waited:.0f} of {seconds} s")
        await asyncio.sleep(0.25)


async def tokenize(client: Client, text: str) -> list[int]:
    match await client.json("/tokenize", {"content": text, "add_special": True}):
        case {"tokens": list(tokens)}:
            return tokens
    raise GarbledError("/tokenize gave no tokens")
