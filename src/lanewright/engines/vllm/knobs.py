"""vLLM's knobs, and how each build spells them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, JsonValue, WithJsonSchema

from lanewright.engines import knob as shared
from lanewright.engines.flags import Option, mentions, with_json_keys, without
from lanewright.engines.knob import CommaList, Count, Emitter, Knob, KnobContext, OffIsNone, SmallCount, table
from lanewright.engines.lora import IF_UNKNOWN
from lanewright.engines.vllm import hybrid, readers
from lanewright.engines.vllm.attention import attention_backend
from lanewright.engines.vllm.flags import SHOWN_WITHOUT_DEV_MODE
from lanewright.engines.vllm.server import NEEDS_DEV_MODE
from lanewright.engines.vllm.values import (
    CACHE_TYPES,
    MAMBA_MODES,
    METHODS,
    POLICIES,
    SPECULATION_KEYS,
    STATE_TYPES,
)
from lanewright.lane import Lane, Text

_SPECULATION = ("-sc --speculative-config", "--spec-method", "--spec-model", "--spec-tokens")
_DEV_MODE = (
    "only vLLM's development mode shows it, which a twin gets when this knob changes and no other host can reach it; "
    "behind a launcher that you know to be private, set VLLM_SERVER_DEV_MODE=1 in env"
)
_FILL_SLOTS = "the engine must report its running requests, and its cache must hold max_sequences short ones"
_QUIET_LEVELS = ("WARN", "WARNING", "ERROR", "CRITICAL", "FATAL")

Name = Annotated[str, Field(pattern=r"^\w+$")]
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
_DraftModelIsDraft = AfterValidator(lambda method: "draft" if method == "draft_model" else method)


def _switch_flags(feature: str) -> tuple[str, str]:
    return f"--enable-{feature}", f"--disable-{feature} --no-enable-{feature}"


def _off(feature: str, request: KnobContext) -> str:
    """Return the flag that turns a feature off: --disable-x from 0.36, and --no-enable-x before."""
    newer, older = f"--disable-{feature}", f"--no-enable-{feature}"
    return newer if not request.dialect.has(older) and request.dialect.has(newer) else older


def _switch(feature: str) -> Emitter:
    return lambda on, request: [f"--enable-{feature}" if on else _off(feature, request)]


def _json_scalars(value: JsonValue) -> JsonValue:
    """Turn a lane file's text back into numbers and booleans, which the engine does not always do."""
    if isinstance(value, list):
        return [_json_scalars(item) for item in value]
    if isinstance(value, dict):
        return {key: _json_scalars(item) for key, item in value.items()}
    if isinstance(value, str) and re.fullmatch(r"true|false|-?(0|[1-9]\d{0,17})(\.\d+)?(e-\d+)?", value, re.ASCII):
        parsed: JsonValue = json.loads(value)
        return parsed
    return value


def _other_keys(config: dict[str, JsonValue]) -> dict[str, JsonValue]:
    config = {key.replace("-", "_"): _json_scalars(value) for key, value in config.items() if value is not None}
    for key in config.keys() & SPECULATION_KEYS.keys():
        raise ValueError(f"{key} is set by the knob {SPECULATION_KEYS[key]}")
    return config


def _speculation(_: Any, request: KnobContext) -> list[str]:
    """Return the one flag that all the speculation knobs share."""
    knobs = request.knobs
    if knobs["speculation"] == "none":
        return []
    config = {key: knobs[knob] for key, knob in SPECULATION_KEYS.items() if knob in knobs}
    config["method"] = METHODS.word(knobs["speculation"], request.dialect)
    return ["--speculative-config", json.dumps(config | knobs.get("speculative_options", {}))]


def _capture_sizes(sizes: list[int], request: KnobContext) -> list[str]:
    if request.dialect.has("--cudagraph-capture-sizes"):
        return ["--cudagraph-capture-sizes", *map(str, sizes)]
    return ["--compilation-config.cudagraph_capture_sizes", json.dumps(sizes)]


def _adapters(adapters: dict[str, str], request: KnobContext) -> list[str]:
    modules = [f"{name}={path}" for name, path in adapters.items()]
    return ["--enable-lora", "--lora-modules", *modules] if modules else [_off("lora", request)]


KNOBS = table(
    shared.MaxContext(("--max-model-len",), readers.context),
    Knob(
        "max_sequences",
        Count,
        "Requests served at once.",
        ("--max-num-seqs",),
        readers.sequences,
        if_unknown=_FILL_SLOTS,
    ),
    shared.MaxBatchTokens(
        ("--max-num-batched-tokens",),
        readers.batch_tokens,
        if_unknown="the engine logs it only with chunked prefill on; otherwise set VLLM_SERVER_DEV_MODE=1 in env",
    ),
    shared.PrefixCaching(
        _switch_flags("prefix-caching"),
        readers.prefix_caching,
        _switch("prefix-caching"),
        if_unknown="the engine must report cached tokens, and the context must hold more than one cache block",
    ),
    Knob(
        "mamba_cache_mode",
        Annotated[MAMBA_MODES.type, OffIsNone],
        "How a hybrid model's state takes part in prefix caching, before 0.35.",
        ("--mamba-cache-mode",),
        hybrid.cache_mode,
        choices=MAMBA_MODES,
        if_lacking="from 0.35 the engine caches a hybrid model's state by itself whenever prefix_caching is on; "
        "remove the knob, which for an upgrade's canary is --set mamba_cache_mode=",
    ),
    Knob(
        "ssm_state_dtype",
        STATE_TYPES.type,
        "The type of a hybrid model's recurrent state.",
        ("--mamba-ssm-cache-dtype",),
        hybrid.state_type,
        choices=STATE_TYPES,
        trades=True,
    ),
    Knob(
        "kv_cache_dtype",
        CACHE_TYPES.type,
        "The type of the K and V caches.",
        ("--kv-cache-dtype",),
        readers.cache_type,
        choices=CACHE_TYPES,
        trades=True,
    ),
    Knob(
        "speculation",
        Annotated[METHODS.type, OffIsNone, _DraftModelIsDraft],
        "How tokens are drafted.",
        _SPECULATION,
        readers.speculation,
        _speculation,
        if_unknown="the engine's /metrics page must be readable",
        choices=METHODS,
    ),
    shared.SpeculativeTokens(_SPECULATION, readers.speculative_tokens, _speculation),
    Knob(
        "lookup_window",
        SmallCount,
        "The longest n-gram that ngram speculation looks up.",
        _SPECULATION,
        readers.lookup_window,
        _speculation,
        if_unknown=_DEV_MODE,
        part_of="speculation",
    ),
    shared.DraftModel(_SPECULATION, readers.draft_model, _speculation),
    Knob(
        "speculative_options",
        Annotated[dict[Text, JsonValue], AfterValidator(_other_keys), WithJsonSchema({"type": "object"})],
        "The other keys of the speculative config, passed on unproven (a mapping).",
        _SPECULATION,
        readers.speculative_options,
        _speculation,
        part_of="speculation",
        free_form=True,
    ),
    Knob(
        "graph_capture_sizes",
        Annotated[list[Count], Field(min_length=1, max_length=1024), CommaList],
        "The batch sizes that get a CUDA graph.",
        (
            "--cudagraph-capture-sizes",
            "-cc.cudagraph_capture_sizes --compilation-config.cudagraph_capture_sizes",
            "--enforce-eager",
        ),
        readers.capture_sizes,
        _capture_sizes,
    ),
    Knob(
        "sleep_mode",
        bool,
        "Let the engine give up its GPU memory on request.",
        _switch_flags("sleep-mode"),
        readers.sleep_mode,
        _switch("sleep-mode"),
        if_unknown=_DEV_MODE,
    ),
    Knob(
        "scheduling_policy",
        POLICIES.type,
        "The order in which waiting requests are served.",
        ("--scheduling-policy",),
        readers.scheduling_policy,
        if_unknown="set max_sequences low enough, and max_context high enough, for long requests to hold every slot",
        choices=POLICIES,
    ),
    Knob(
        "attention_backend",
        Annotated[Name, Upper],
        "The attention kernel (such as FLASH_ATTN, FLASHINFER or TRITON_ATTN).",
        ("--attention-backend", "-ac.backend --attention-config.backend"),
        attention_backend,
        if_unknown=_DEV_MODE,
    ),
    Knob(
        "memory_utilization",
        Annotated[float, Field(gt=0, le=1)],
        "The share of the device's total memory that the engine may take.",
        ("--device-memory-utilization --gpu-memory-utilization",),
        readers.memory_utilization,
    ),
    Knob(
        "kv_cache_bytes",
        Annotated[ByteSize, Field(gt=0)],
        "The size of the KV cache on each GPU, such as 8GiB. It overrides memory_utilization.",
        ("--kv-cache-memory-bytes",),
        readers.kv_bytes,
    ),
    Knob(
        "tensor_parallel",
        SmallCount,
        "GPUs that share each layer.",
        ("-tp --tensor-parallel-size",),
        readers.tensor_parallel,
    ),
    Knob(
        "adapters",
        dict[Text, Text],
        "Adapters, each applied only to requests that name it (a mapping of names to folders).",
        ("--lora-modules", *_switch_flags("lora")),
        readers.adapters,
        _adapters,
        if_unknown=IF_UNKNOWN,
        refers_to="file",
        also_called="lora",
    ),
)


def implied_knobs(knobs: Mapping[str, Any]) -> dict[str, Any]:
    # For hybrid models the engine's default for prefix caching differs by version; ngram has no default length.
    return {"prefix_caching": True} | (
        {"speculative_tokens": 3} if knobs.get("speculation") in ("ngram", "ngram_gpu") else {}
    )


def evidence_words(lane: Lane, request: KnobContext) -> list[str]:
    words = [] if mentions(request.args, "--served-model-name") else ["--served-model-name", lane.name]
    if not mentions(request.args, "--enable-prompt-tokens-details"):
        words += ["--enable-prompt-tokens-details"]
    # An extensible cache takes all that is free, even what a neighbour keeps free for its own activations.
    # Without one, the engine refuses to start unless its whole share is free.
    fixed_cache = "--disable-extensible-kv-cache"
    can_choose = fixed_cache in (request.dialect.listed or ())
    if (
        lane.twin.share_device
        and can_choose
        and not mentions(request.args, fixed_cache, "--enable-extensible-kv-cache")
    ):
        words += [fixed_cache]
    return words


def twin_env(_: Lane, to_prove: Collection[str]) -> dict[str, str]:
    # Dev mode also opens routes that run code in the engine, with no key, so it is on only where a proof needs it.
    needed = any(name in NEEDS_DEV_MODE or _shows_only_in_dev_mode(name) for name in to_prove)
    return {"VLLM_NO_USAGE_STATS": "1"} | ({"VLLM_SERVER_DEV_MODE": "1"} if needed else {})


def _shows_only_in_dev_mode(setting: str) -> bool:
    return setting.startswith(("-", "env.VLLM_")) and setting not in SHOWN_WITHOUT_DEV_MODE


def _is_quiet(option: Option) -> bool:
    flag, value = option.flag.replace("_", "-"), " ".join(option.values).strip('"').upper()
    if flag in ("--log-level", "--logging-config.log-level"):
        return value in _QUIET_LEVELS
    return flag == "--disable-log-stats" or (flag, value) == ("--logging-config.configure-logging", "FALSE")


def verbose_args(args: Sequence[str]) -> list[str]:
    return without(args, lambda option: any(map(_is_quiet, with_json_keys(option))))


def verbose_env(env: Mapping[str, str]) -> dict[str, str]:
    given, raised = {**os.environ, **env}, {}
    if given.get("VLLM_LOGGING_LEVEL", "").upper() in _QUIET_LEVELS:
        raised["VLLM_LOGGING_LEVEL"] = "INFO"
    if given.get("VLLM_CONFIGURE_LOGGING") == "0":
        raised["VLLM_CONFIGURE_LOGGING"] = "1"
    return raised
