"""SGLang's knobs, and the values that 1.0 takes for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lanewright.engines import base
from lanewright.engines.base import Choices, Count, Knob, KnobContext, OffIsNone, SmallCount, table
from lanewright.engines.flags import mentions, without
from lanewright.engines.sglang import readers
from lanewright.lane import Lane, Tokens

NO_RADIX_CACHE = "--disable-radix-cache"
_QUIET_LEVELS = ("warn", "warning", "error", "critical", "fatal")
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
)
_UsualMethodName = AfterValidator(lambda method: {"standalone": "draft", "nextn": "mtp"}.get(method, method))


def _speculation(method: str, _: KnobContext) -> list[str]:
    return [] if method == "none" else [METHODS.flag, readers.algorithm(method)]


def _chosen(name: str, summary: str, choices: Choices, read: Any, **more: Any) -> Knob:
    return Knob(name, choices.type, summary, (choices.flag,), read, choices=choices, if_unknown=_SERVER_INFO, **more)


KNOBS = table(
    base.MaxContext(("--context-length",), readers.context, if_unknown=_SERVER_INFO),
    Knob(
        "max_sequences",
        Count,
        "Requests served at once.",
        ("--max-running-requests",),
        readers.sequences,
        if_unknown=_SERVER_INFO,
    ),
    base.MaxBatchTokens(("--chunked-prefill-size",), readers.shown("chunked_prefill_size"), if_unknown=_SERVER_INFO),
    base.PrefixCaching(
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
        (METHODS.flag,),
        readers.speculation,
        _speculation,
        if_unknown="the engine's /generate and /server_info must answer",
        choices=METHODS,
    ),
    base.SpeculativeTokens(
        ("--speculative-num-draft-tokens",),
        readers.if_drafting("speculative_num_draft_tokens"),
        if_unknown=_SERVER_INFO,
    ),
    base.DraftModel(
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
        ("--mem-fraction-static",),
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


def evidence_words(lane: Lane, request: KnobContext) -> list[str]:
    words = [] if mentions(request.args, "--served-model-name") else ["--served-model-name", lane.name]
    return words + [flag for flag in ("--enable-cache-report", "--enable-metrics") if not mentions(request.args, flag)]


def verbose_args(args: Sequence[str]) -> list[str]:
    return without(args, lambda each: each.flag == "--log-level" and " ".join(each.values).lower() in _QUIET_LEVELS)
