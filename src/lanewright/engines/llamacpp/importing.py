"""The knobs of a llama-server command line, where they are more than one flag and its value."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines.base import GivenFlags, ProposedKnobs
from lanewright.engines.flags import is_number
from lanewright.engines.llamacpp.values import PER_SLOT, USUAL_CACHE_TYPE, method_of

PROGRAM = r"(\S*/)?llama(-server(\.exe)?|(\.exe)? server?)"
IMAGE = r"llama[.-]?cpp"
FLAG_VARIABLES = {
    "LLAMA_ARG_MODEL": "--model",
    "LLAMA_ARG_HF_REPO": "--hf-repo",
    "LLAMA_ARG_HF_FILE": "--hf-file",
    "LLAMA_ARG_HOST": "--host",
    "LLAMA_ARG_PORT": "--port",
    "LLAMA_ARG_ALIAS": "--alias",
    "LLAMA_ARG_CTX_SIZE": "--ctx-size",
    "LLAMA_ARG_N_PARALLEL": "--parallel",
    "LLAMA_ARG_N_GPU_LAYERS": "--n-gpu-layers",
    "LLAMA_ARG_N_CPU_MOE": "--n-cpu-moe",
    "LLAMA_ARG_CACHE_TYPE_K": "--cache-type-k",
    "LLAMA_ARG_CACHE_TYPE_V": "--cache-type-v",
    "LLAMA_ARG_FLASH_ATTN": "--flash-attn",
    "LLAMA_ARG_BATCH": "--batch-size",
    "LLAMA_ARG_UBATCH": "--ubatch-size",
    "LLAMA_ARG_THREADS": "--threads",
    "LLAMA_ARG_CACHE_RAM": "--cache-ram",
    "LLAMA_ARG_KV_UNIFIED_PER_SLOT": PER_SLOT,
    "LLAMA_ARG_SPEC_TYPE": "--spec-type",
}


def knobs_of(given: GivenFlags) -> Iterator[ProposedKnobs]:
    one = {flag: values[0] for flag, values in given.items() if len(values) == 1}
    total, slots = one.get("--ctx-size", ""), one.get("--parallel", "1")
    if "--parallel" in one:
        yield {"max_sequences": "auto" if slots == "-1" else slots}, ("--parallel",)
    elif is_number(total) and int(total):  # a lane with a context would otherwise get one slot
        yield {"max_sequences": "auto"}, ()
    if slots == "-1" or given.keys() & {"-kvu", "--kv-unified"}:
        slots = "1"
    # With a cap on each slot, --ctx-size is only the size of the cache, and both flags stay in args.
    if PER_SLOT not in given and is_number(total) and is_number(slots) and int(slots) and int(total) % int(slots) == 0:
        yield {"max_context": int(total) // int(slots)}, ("--ctx-size",)
    halves = ("--cache-type-k", "--cache-type-v")
    if any(half in one for half in halves) and all(half in one or half not in given for half in halves):
        yield {"kv_cache_dtype": "/".join(one.get(half, USUAL_CACHE_TYPE) for half in halves)}, halves
    if "--flash-attn" in given:
        yield {"flash_attention": one.get("--flash-attn", True)}, ("--flash-attn",)
    for knob, flag in (("tensor_split", "--tensor-split"), ("lora", "--lora")):
        if flag in one:
            yield {knob: one[flag]}, (flag,)
    if "--chat-template-file" in one:
        yield {"chat_template_file": one["--chat-template-file"]}, ("--chat-template-file",)
    if "--chat-template" in one and "--no-jinja" in given:
        yield {"chat_template": one["--chat-template"]}, ("--chat-template", "--no-jinja")
    yield from _speculation(one)


def _speculation(one: dict[str, str]) -> Iterator[ProposedKnobs]:
    method = method_of(one.get("--spec-type", "draft-simple" if "--model-draft" in one else ""))
    if not method:
        return
    flags = {}
    if not method.startswith(("ngram", "none")):  # an n-gram draft's length is several flags, which stay in args
        flags["draft_model"] = "--model-draft"
        flags["speculative_tokens"] = "--spec-draft-n-max" if "--spec-draft-n-max" in one else "--draft-max"
    knobs = {knob: one[flag] for knob, flag in flags.items() if flag in one}
    yield {"speculation": method, **knobs}, ("--spec-type", *flags.values())
