"""SGLang's knobs, and the values that 1.0 takes for them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lanewright.engines import knob as shared
from lanewright.engines.flags import mentions, without
from lanewright.engines.knob import Choices, Count, Knob, KnobContext, OffIsNone, SmallCount, table
from lanewright.engines.sglang import readers
from lanewright.lane import Lane, Tokens
from lanewright.models.facts import ModelFacts

NO_RADIX_CACHE = "--disable-radix-cache"
_QUIET_LEVELS = ("warn", "warning", "error", "critical", "fatal")
_OWN_PORTS = ("--nccl-port", "--dist-init-addr", "--nccl-init-addr")
_DRAFT_BY_STEPS = ("draft", "mtp", "eagle", "eagle3")
_DRAFT_SIZES = ("speculative_tokens", "speculative_steps", "speculative_branches")
_SERVER_INFO = "the engine's /server_info page must be readable"

CACHE_TYPES = Choices(
    "--kv-cache-dtype",
    (
        "auto",
        "bf16",
        "bfloat16",
        "fp8_e4m3",
        "fp8_e5m2",
        "mxfp8",
        "int8",
        "nvfp4",
        "fp4_mx_block16",
        "fp4_e4m3_block16",
    ),
    foreign=("f16", "q8_0", "q4_0", "fp8"),
)
STATE_TYPES = Choices("--mamba-ssm-dtype", ("bfloat16", "float16", "float32"))
POLICIES = Choices(
    "--schedule-policy",
    ("fcfs", "lpm", "dfs-weight", "lof", "random", "routing-key", "hrrn", "shortest-prefill-first", "uniboost"),
    foreign=("priority",),
)
METHODS = Choices(
    "--speculative-algorithm",
    ("none", "ngram", "draft", "mtp", "eagle", "eagle3", "dflash", "dspark", "dfly", "uno"),
    lambda method, _: None if method == "none" else readers.algorithm(method),
)
BACKENDS = Choices(
    "--attention-backend",
    (
        *("flashinfer", "fa3", "fa4", "triton", "torch_native", "flex_attention", "trtllm_mha", "trtllm_mla"),
        *("flashmla", "cutedsl_mla", "dsa", "aiter", "wave", "intel_amx", "intel_xpu", "ascend"),
    ),
    also_known=r"qsa|dsv4|ernie55|mlu|hpc_ops|unlimited_ocr_v2|(llada2_cfg|minicpm)_flash\w+",
)
_UsualMethodName = AfterValidator(lambda method: {"standalone": "draft", "nextn": "mtp"}.get(method, method))


def _speculation(method: str, _: KnobContext) -> list[str]:
    return [] if method == "none" else [METHODS.flag, readers.algorithm(method)]


def _chosen(name: str, summary: str, choices: Choices, read: Any, **more: Any) -> Knob:
    return Knob(name, choices.type, summary, (choices.flag,), read, choices=choices, if_unknown=_SERVER_INFO, **more)


KNOBS = table(
    shared.MaxContext(("--context-len --context-length",), readers.context, if_unknown=_SERVER_INFO),
    Knob(
        "max_sequences",
        Count,
        "Requests served at once.",
        ("--max-running-requests",),
        readers.sequences,
        if_unknown=_SERVER_INFO,
    ),
    shared.MaxBatchTokens(
        ("--chunked-prefill --chunked-prefill-size",), readers.shown("chunked_prefill_size"), if_unknown=_SERVER_INFO
    ),
    shared.PrefixCaching(
        (NO_RADIX_CACHE,),
        readers.prefix_caching,
        lambda on, _: [] if on else [NO_RADIX_CACHE],
        if_unknown="the engine must report cached tokens, and the context must hold more than one page",
    ),
    _chosen(
        "ssm_state_dtype", "The type of a hybrid model's recurrent state.", STATE_TYPES, readers.state_type, trades=True
    ),
    _chosen("kv_cache_dtype", "The type of the K and V caches.", CACHE_TYPES, readers.cache_type, trades=True),
    Knob(
        "speculation",
        Annotated[METHODS.type, OffIsNone, _UsualMethodName],
        "How tokens are drafted.",
        (f"--speculative-algo {METHODS.flag}",),
        readers.speculation,
        _speculation,
        if_unknown="the engine's /generate and /server_info must answer",
        choices=METHODS,
    ),
    shared.SpeculativeTokens(
        ("--speculative-num-draft-tokens",),
        readers.if_drafting("speculative_num_draft_tokens"),
        if_unknown=_SERVER_INFO,
    ),
    Knob(
        "speculative_steps",
        SmallCount,
        "Passes of the drafter for one draft. By default one less than speculative_tokens.",
        ("--speculative-num-steps",),
        readers.if_drafting("speculative_num_steps"),
        part_of="speculation",
    ),
    Knob(
        "speculative_branches",
        SmallCount,
        "Tokens that the drafter tries at each step. By default 1.",
        ("--speculative-eagle-topk",),
        readers.if_drafting("speculative_eagle_topk"),
        part_of="speculation",
    ),
    shared.DraftModel(
        ("--speculative-draft-model --speculative-draft-model-path",),
        readers.if_drafting("speculative_draft_model_path"),
        if_unknown=_SERVER_INFO,
    ),
    _chosen("scheduling_policy", "The order in which waiting requests are served.", POLICIES, readers.policy),
    _chosen("attention_backend", "The attention kernel.", BACKENDS, readers.backend),
    Knob(
        "memory_utilization",
        Annotated[float, Field(gt=0, le=1)],
        "The share of the device's total memory that the engine may take (for weights and KV cache alone).",
        ("--mem-frac --mem-fraction --mem-fraction-static",),
        readers.memory_fraction,
        if_unknown=_SERVER_INFO,
    ),
    Knob(
        "kv_cache_tokens",
        Tokens,
        "The most tokens in the KV cache, for all requests together.",
        ("--max-total-tokens",),
        readers.pool_tokens,
        if_unknown=_SERVER_INFO,
        also_called="kv_cache_bytes",
    ),
    Knob(
        "tensor_parallel",
        SmallCount,
        "GPUs that share each layer.",
        ("--tp --tensor-parallel-size --tp-size",),
        readers.shown("tp_size"),
        if_unknown=_SERVER_INFO,
    ),
)


def implied_knobs(knobs: Mapping[str, Any]) -> dict[str, Any]:
    # Some models and backends turn the cache off. A drafting model needs all three of its sizes, or none.
    implied: dict[str, Any] = {"prefix_caching": True}
    if knobs.get("speculation") in _DRAFT_BY_STEPS and knobs.keys() & _DRAFT_SIZES:
        steps = knobs.get("speculative_steps") or max(1, knobs.get("speculative_tokens", 4) - 1)
        implied |= dict(zip(_DRAFT_SIZES, (steps + 1, steps, 1), strict=True))
    return implied


def twin_env(*_: object) -> dict[str, str]:
    # Or each look at /health would write a token, and take a second or more.
    return {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"}


def known_issues(request: KnobContext, _: ModelFacts) -> Iterator[tuple[str, str]]:
    knobs = request.knobs
    tokens, steps, branches = (knobs.get(name) for name in _DRAFT_SIZES)
    if knobs.get("speculation") in _DRAFT_BY_STEPS and branches == 1 and tokens and steps and tokens != steps + 1:
        yield "speculative_tokens", f"with one branch the engine makes it speculative_steps + 1 = {steps + 1}"
    if knobs.get("kv_cache_tokens", math.inf) < knobs.get("max_context", 0):
        yield "kv_cache_tokens", "no request can be longer than the KV cache, so max_context is not reached"
    for flag in (flag for flag in _OWN_PORTS if mentions(request.args, flag)):
        yield "args", f"{flag} names a port that only one engine can have; without it, each finds a free one"
    if mentions(request.args, "--allow-auto-truncate"):
        yield "args", "--allow-auto-truncate cuts a prompt that is too long, and tells no client"


def evidence_words(lane: Lane, request: KnobContext) -> list[str]:
    words = [] if mentions(request.args, "--served-model-name") else ["--served-model-name", lane.name]
    return words + [flag for flag in ("--enable-cache-report", "--enable-metrics") if not mentions(request.args, flag)]


def verbose_args(args: Sequence[str]) -> list[str]:
    return without(args, lambda each: each.flag == "--log-level" and " ".join(each.values).lower() in _QUIET_LEVELS)
