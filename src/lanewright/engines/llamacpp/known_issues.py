"""Settings that are known to fail on llama.cpp, to warn of before a boot."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines.flags import last_number, last_value, mentions
from lanewright.engines.knob import KnobContext
from lanewright.engines.llamacpp.values import PER_SLOT, cache_halves
from lanewright.models.facts import ModelFacts


def known_issues(request: KnobContext, _: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs, args = request.knobs, request.args
    v_type = cache_halves(knobs.get("kv_cache_dtype"))[1] or last_value(args, "-ctv", "--cache-type-v") or "f16"
    flash_off = knobs.get("flash_attention") is False or last_value(args, "-fa", "--flash-attn") in ("off", "0")
    if not request.dialect.offers("--flash-attn", "off"):  # in these builds it is off unless asked for
        flash_off = not (knobs.get("flash_attention") or {"-fa", "--flash-attn"} & set(args))
    if "q" in v_type and flash_off:
        yield "flash_attention", f"a {v_type} V cache needs flash attention, and the engine dies at boot without it"
    if knobs.get("speculation") == "draft" and "draft_model" not in knobs:
        yield "speculation", "draft speculation does nothing without a draft_model"
    if knobs.get("max_sequences", 1) not in (1, "auto") and mentions(args, "-kvu", "--kv-unified"):
        yield "max_sequences", "with --kv-unified the slots share one context, so long requests at once can fail"
    if 0 < (cap := last_number(args, PER_SLOT) or 0) < knobs.get("max_context", 0):
        yield "max_context", f"{PER_SLOT} in args caps each request at {cap} tokens"
    if knobs.get("micro_batch_tokens", 0) > knobs.get("max_batch_tokens", float("inf")):
        yield "micro_batch_tokens", "the engine cuts the micro-batch down to max_batch_tokens"
