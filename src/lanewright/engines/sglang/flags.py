"""What is known of SGLang's common flags. Any other shows in /server_info as a setting of the same name."""

from __future__ import annotations

from functools import partial

from lanewright.engines.base import Flag
from lanewright.engines.sglang.settled import KNOB_NAMES

_Trade = partial(Flag, effects=("logits",), trades=True)
_Template = partial(Flag, effects=("prompt",), must_move=True, trades=True)
_SPECIAL = ("kv_cache_dtype", "mamba_ssm_dtype", "max_total_tokens")

FLAGS = (
    # A knob's flag stays in args where it has a value that the knob cannot say.
    *(Flag(f"--{name.replace('_', '-')}", knob) for name, knob in KNOB_NAMES.items() if name not in _SPECIAL),
    Flag("--context-length", "max_context", gives=None),
    Flag("--max-total-tokens", "kv_cache_tokens", gives=None),
    Flag("--disable-radix-cache", "prefix_caching", gives=False),
    _Trade("--kv-cache-dtype", "kv_cache_dtype"),
    _Trade("--mamba-ssm-dtype", "ssm_state_dtype"),
    _Trade("--dtype", "dtype"),
    _Trade("--quantization", "quantization", gives=None),  # the engine renames a method for the kernel that it picks
    _Trade("--quantization-param-path"),
    _Trade("--json-model-override-args", "json_model_override_args", gives=None),
    _Trade("--revision", "model.revision"),
    _Trade("--tokenizer-path", "model.tokenizer_path", gives=None),
    Flag("--speculative-accept-threshold-single", trades=True),
    Flag("--speculative-accept-threshold-acc", trades=True),
    _Template("--chat-template"),
    _Template("--hf-chat-template-name"),
    _Template("--default-chat-template-kwargs"),
    Flag("--tool-call-parser", "tool_call_parser", effects=("tools",)),
    Flag("--reasoning-parser", "reasoning_parser", effects=("reasoning",)),
    Flag("--sampling-defaults", effects=("sampling",)),
    Flag("--preferred-sampling-params", effects=("sampling",)),
    # Short forms, and names that differ from their settings'.
    Flag("--trust-remote --trust-remote-code"),
    Flag("--dp --data-parallel-size --dp-size"),
    Flag("--pipeline-parallel-size --pp-size"),
    Flag("--ep --expert-parallel-size --ep-size"),
    Flag("--attention-data-parallel-size --attn-dp-size"),
    Flag("--enable-hicache --enable-hierarchical-cache"),
    Flag("--fp8-gemm-backend", "fp8_gemm_runner_backend"),
    Flag("--fp4-gemm-backend", "fp4_gemm_runner_backend"),
)
