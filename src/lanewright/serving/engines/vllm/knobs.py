"""vLLM's knobs, and how each build spells them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field

from lanewright.serving.engines.base import CommaList, Count, Knob, Lower, OffIsNone, Request, switch, table
from lanewright.serving.engines.flags import mentions
from lanewright.serving.engines.lora import IF_UNKNOWN
from lanewright.serving.engines.vllm import readers
from lanewright.serving.engines.vllm.server import NEEDS_DEV_MODE
from lanewright.serving.lanes.model import Lane, Text, Tokens

_SPECULATION = ("-sc --speculative-config", "--spec-method", "--spec-model", "--spec-tokens")
_DEV_MODE = "the twin needs VLLM_SERVER_DEV_MODE=1; a launcher must pass it on, as with --env={env_names}"

Name = Annotated[str, Field(pattern=r"^\w+$")]
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
CacheType = Literal[
    "auto",
    "bfloat16",
    "float16",
    "fp8",
    "fp8_e4m3",
    "fp8_e5m2",
    "fp8_inc",
    "fp8_ds_mla",
    "fp8_per_token_head",
    "int8_per_token_head",
    "int4_per_token_head",
    "nvfp4",
    "nvfp4_4over6",
    "nvfp4_ds_mla",
    "turboquant_3bit_nc",
    "turboquant_4bit_nc",
    "turboquant_k3v4_nc",
    "turboquant_k8v4",
]
Method = Literal["none", "ngram", "draft", "mtp", "eagle", "eagle3", "dflash", "medusa", "suffix"]


def _speculation(_: Any, request: Request) -> list[str]:
    """All four speculation knobs share this one flag."""
    knobs = request.knobs
    if knobs["speculation"] == "none":
        return []
    config = {
        "method": "draft_model" if knobs["speculation"] == "draft" else knobs["speculation"],
        "num_speculative_tokens": knobs.get("speculative_tokens"),
        "prompt_lookup_max": knobs.get("lookup_window"),
        "model": knobs.get("draft_model"),
    }
    return ["--speculative-config", json.dumps({key: value for key, value in config.items() if value is not None})]


def _capture_sizes(sizes: list[int], request: Request) -> list[str]:
    if request.dialect.has("--cudagraph-capture-sizes"):
        return ["--cudagraph-capture-sizes", *map(str, sizes)]
    return ["--compilation-config.cudagraph_capture_sizes", json.dumps(sizes)]


def _adapters(adapters: dict[str, str], _: Request) -> list[str]:
    modules = [f"{name}={path}" for name, path in adapters.items()]
    return ["--enable-lora", "--lora-modules", *modules] if modules else ["--no-enable-lora"]


KNOBS = table(
    Knob("max_context", Tokens, "Tokens per request.", ("--max-model-len",), readers.context),
    Knob(
        "max_sequences",
        Count,
        "Requests served at once.",
        ("--max-num-seqs",),
        readers.resolved("scheduler_config", "max_num_seqs"),
        if_unknown=_DEV_MODE,
    ),
    Knob(
        "max_batch_tokens",
        Tokens,
        "Tokens in one scheduling step.",
        ("--max-num-batched-tokens",),
        readers.batch_tokens,
        if_unknown=_DEV_MODE,
    ),
    Knob(
        "prefix_caching",
        bool,
        "Reuse the KV cache of a prompt's shared start.",
        ("--enable-prefix-caching", "--no-enable-prefix-caching"),
        readers.prefix_caching,
        switch("--enable-prefix-caching"),
        if_unknown="the engine must report cached tokens, and the context must hold more than one cache block",
    ),
    Knob(
        "mamba_cache_mode",
        Annotated[Literal["none", "align", "all"], Lower, OffIsNone],
        "How a hybrid model's state takes part in prefix caching.",
        ("--mamba-cache-mode",),
        readers.state_setting("mamba_cache_mode", "none"),
    ),
    Knob(
        "ssm_state_dtype",
        Annotated[Literal["auto", "bfloat16", "float16", "float32"], Lower],
        "The type of a hybrid model's recurrent state.",
        ("--mamba-ssm-cache-dtype",),
        readers.state_setting("mamba_ssm_cache_dtype", "auto"),
    ),
    Knob(
        "kv_cache_dtype",
        Annotated[CacheType, Lower],
        "The type of the K and V caches.",
        ("--kv-cache-dtype",),
        readers.cache_type,
    ),
    Knob(
        "speculation",
        Annotated[Method, Lower, OffIsNone],
        "How tokens are drafted.",
        _SPECULATION,
        readers.speculation,
        _speculation,
        if_unknown="the engine's metrics must be on; remove --disable-log-stats",
    ),
    Knob(
        "speculative_tokens",
        Annotated[int, Field(ge=1, le=1024)],
        "Tokens in one draft.",
        _SPECULATION,
        readers.speculative_tokens,
        _speculation,
        part_of="speculation",
    ),
    Knob(
        "lookup_window",
        Annotated[int, Field(ge=1, le=1024)],
        "The longest n-gram that ngram speculation looks up.",
        _SPECULATION,
        readers.lookup_window,
        _speculation,
        if_unknown=_DEV_MODE,
        part_of="speculation",
    ),
    Knob(
        "draft_model",
        Text,
        "The model that drafts, named like the lane's own.",
        _SPECULATION,
        readers.draft_model,
        _speculation,
        part_of="speculation",
        refers_to="model",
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
        ("--enable-sleep-mode", "--no-enable-sleep-mode"),
        readers.sleep_mode,
        switch("--enable-sleep-mode"),
        if_unknown=f"a canary tries a sleep only when this knob changes, and {_DEV_MODE}",
    ),
    Knob(
        "scheduling_policy",
        Annotated[Literal["fcfs", "priority"], Lower],
        "The order in which waiting requests are served.",
        ("--scheduling-policy",),
        readers.scheduling_policy,
        if_unknown="set max_sequences low enough, and max_context high enough, for long requests to hold every slot",
    ),
    Knob(
        "attention_backend",
        Annotated[Name, Upper],
        "The attention kernel, such as FLASH_ATTN, FLASHINFER or TRITON_ATTN.",
        ("--attention-backend", "-ac.backend --attention-config.backend"),
        readers.attention_backend,
    ),
    Knob(
        "memory_utilization",
        Annotated[float, Field(gt=0, le=1)],
        "The share of the device's total memory that the engine takes.",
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
        Annotated[int, Field(ge=1, le=1024)],
        "GPUs that share each layer.",
        ("-tp --tensor-parallel-size",),
        readers.tensor_parallel,
    ),
    Knob(
        "adapters",
        dict[Text, Text],
        "Adapters, each applied only to requests that name it (a mapping of names to folders).",
        ("--lora-modules", "--enable-lora", "--no-enable-lora"),
        readers.adapters,
        _adapters,
        if_unknown=IF_UNKNOWN,
        refers_to="file",
        also_called="lora",
    ),
)


def implied_knobs(knobs: Mapping[str, Any]) -> dict[str, Any]:
    # For hybrid models the engine's default for prefix caching differs by version; ngram has no default length.
    return {"prefix_caching": True} | ({"speculative_tokens": 3} if knobs.get("speculation") == "ngram" else {})


def evidence_words(lane: Lane, request: Request) -> list[str]:
    words = [] if mentions(request.args, "--served-model-name") else ["--served-model-name", lane.name]
    details = "--enable-prompt-tokens-details"
    return words if mentions(request.args, details) else [*words, details]


def twin_env(_: Lane, knobs: Mapping[str, Any]) -> dict[str, str]:
    # Dev mode also opens routes that run code in the engine, so it is on only where a proof needs it.
    return {"VLLM_NO_USAGE_STATS": "1"} | ({"VLLM_SERVER_DEV_MODE": "1"} if NEEDS_DEV_MODE & knobs.keys() else {})
