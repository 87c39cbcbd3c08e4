"""The values that vLLM's enumerated flags are known to take, up to 0.36, and what each cache type stores."""

from __future__ import annotations

import re

from lanewright.engines.knob import Choices

CACHE_TYPES = Choices(
    "--kv-cache-dtype",
    (
        *("auto", "bfloat16", "float16"),
        *("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "fp8_ds_mla", "fp8_per_token_head"),
        *("int8_per_token_head", "int4_per_token_head", "mxfp4_mla"),
        *("nvfp4", "nvfp4_4over6", "nvfp4_ds_mla", "nvfp4_swa_fp8", "nvfp4_4over6_swa_fp8"),
        *("octave_k3v3", "octave_k3v3_compact", "octave_k3v4"),
        *("turboquant_3bit_nc", "turboquant_4bit_nc", "turboquant_k3v4_nc", "turboquant_k8v4", "ultraquant_4bit"),
    ),
    foreign=("f16", "q8_0", "q4_0"),
)
STATE_TYPES = Choices("--mamba-ssm-cache-dtype", ("auto", "bfloat16", "float16", "float32", "fp8", "int8"))
MAMBA_MODES = Choices("--mamba-cache-mode", ("none", "align", "all"))
POLICIES = Choices("--scheduling-policy", ("fcfs", "priority"))
METHODS = Choices(
    "--spec-method",
    (
        *("none", "ngram", "ngram_gpu", "suffix", "draft", "mtp", "eagle", "eagle3", "dflash", "dspark", "dfly"),
        *("single_forward", "double_forward", "extract_hidden_states", "medusa", "mlp_speculator"),
    ),
    lambda method, _: {"none": None, "draft": "draft_model"}.get(method, method),
    also_known=r"\w+_mtp",  # one for each model family
)
# The keys of --speculative-config that have a knob of their own.
SPECULATION_KEYS = {
    "method": "speculation",
    "num_speculative_tokens": "speculative_tokens",
    "prompt_lookup_max": "lookup_window",
    "model": "draft_model",
}
COMMON_BACKENDS = (
    *("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN", "FLEX_ATTENTION", "CPU_ATTN", "ROCM_ATTN", "ROCM_AITER_FA"),
    *("FLASHMLA", "FLASHINFER_MLA", "TRITON_MLA", "CUTLASS_MLA"),
)


def value_bits(dtype: str) -> float | None:
    """Return the bits per cached value that a type's name gives, without any scales."""
    if halves := re.search(r"k(\d{1,2})v(\d{1,2})", dtype):
        return (int(halves[1]) + int(halves[2])) / 2
    bits = re.search(r"[1-9]\d?", dtype)
    return int(bits[0]) if bits else None
