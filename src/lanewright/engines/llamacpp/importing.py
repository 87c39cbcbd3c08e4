"""The knobs of a llama-server command line, where they are more than one flag and its value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lanewright.engines.flags import is_number
from lanewright.engines.knob import GivenFlags, ProposedKnobs
from lanewright.engines.llamacpp.values import PER_SLOT, USUAL_CACHE_TYPE, method_of

PROGRAM = r"(\S*/)?((ik[-_])?llama([.-]?cpp)?-server(-(?!start|run|wrap|launch)[\w-]+)?(\.exe)?|llama(\.exe)? server?)"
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
    "LLAMA_ARG_MODEL_URL": "--model-url",
}
ROUTER_VARIABLES = {"LLAMA_ARG_MODELS_DIR": "--models-dir", "LLAMA_ARG_MODELS_PRESET": "--models-preset"}

# A preset's key is a flag without its dashes, or the variable that acts as one. These flags have one dash:
_SHORT = (
    "t tb C Cr Cb Crb lcs lcd c n b ub ctxcp cms cram kvu no-kvu fa e r sp s l j jf bs kvo nkvo nr ctk ctv np cb nocb "
    "mm mmu lm lzm dev ot cmoe ncmoe ncffn ngl sm ts mg fitt fitc a m mu dr hf hfr hff hft ag no-ag to rea sps v lv "
    "hfd hfrd td tbd Cd Crd Cbd ctkd ctvd otd cmoed ncmoed devd ngld md dt cd"
).split()
_NAMED_OTHERWISE = {
    "THINK": "reasoning-format",
    "THINK_BUDGET": "reasoning-budget",
    "ROPE_SCALING_TYPE": "rope-scaling",
}
# Switches that have an opposite, and those that have none.
_PAIRED = (
    "kv-unified cache-idle-slots context-shift perf escape warmup kv-offload repack cont-batching mmproj-auto mmap "
    "mmproj-offload op-offload cors-credentials ui-mcp-proxy webui-mcp-proxy agent ui webui cache-prompt slots jinja "
    "reasoning-preserve skip-chat-parsing prefill-assistant log-jsonl log-prefix log-timestamps direct-io "
    "spec-draft-backend-sampling"
).split()
_LONG = {"kvu": "kv-unified", "kvo": "kv-offload", "cb": "cont-batching", "e": "escape", "ag": "agent"}
_LONG |= {"nkvo": "no-kv-offload", "nr": "no-repack", "nocb": "no-cont-batching", "no-kvu": "no-kv-unified"}
_ALONE = (
    "swa-full sp special spm-infill ignore-eos bs backend-sampling no-host cmoe cpu-moe check-tensors reuse-port mlock "
    "embedding embeddings rerank reranking metrics props lora-init-without-apply log-disable v verbose log-verbose "
    "offline spec-draft-cpu-moe cmoed cpu-moe-draft spec-default no-mmproj media-allow-private-urls "
    "allow-unauthenticated-tools ui-mcp-proxy-allow-private-urls"
).split()
_TAKE_TRUE = "fa flash-attn fit rea reasoning log-colors".split()
_OFF = ("off", "disabled", "false", "0")


def preset_words(key: str, value: str) -> list[str]:
    """Return the flag that the router makes of one line of a preset."""
    if key.startswith("LLAMA_ARG_"):
        name = key.removeprefix("LLAMA_ARG_").removeprefix("ENDPOINT_")
        key = FLAG_VARIABLES.get(key, "").lstrip("-") or _NAMED_OTHERWISE.get(name) or name.lower().replace("_", "-")
    key = _LONG.get(key, key)
    flag, plain = "-" * (1 if key in _SHORT else 2) + key, key.removeprefix("no-")
    if plain in _PAIRED:
        return [f"--{plain}" if (value not in _OFF) == (key == plain) else f"--no-{plain}"]
    is_switch = key in _ALONE or (value in ("true", "false") and key not in _TAKE_TRUE)  # of another build, perhaps
    return [flag] * (value not in _OFF) if is_switch else [flag, value]


def preset_entry(flag: str, values: Sequence[str]) -> tuple[str, str]:
    """Return the key and the value of a preset that say this flag."""
    return re.sub("^--?", "", flag), " ".join(values) or "true"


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
