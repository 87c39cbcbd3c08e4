"""What is known of vLLM's common flags. Most of the others show as a setting of the same name."""

from __future__ import annotations

from functools import partial

from lanewright.engines.base import Flag

_Trade = partial(Flag, effects=("logits",), trades=True)

FLAGS = (
    _Trade("--dtype", "dtype", gives=lambda name: {"half": "float16", "float": "float32"}.get(name, name)),
    # The engine renames a method for the kernel that it picks, as awq to awq_marlin.
    _Trade("-q --quantization", "quantization", gives=None),
    _Trade("--quantization-config", "quantization_config", gives=None),
    _Trade("--kv-cache-dtype", "kv_cache_dtype", gives=None),
    _Trade("--kv-cache-dtype-skip-layers", "cache_config.kv_cache_dtype_skip_layers", gives=None),
    _Trade("--calculate-kv-scales"),
    _Trade("--mamba-cache-dtype", "cache_config.mamba_cache_dtype"),
    _Trade("--mamba-ssm-cache-dtype", "cache_config.mamba_ssm_cache_dtype"),
    _Trade("--hf-overrides"),
    _Trade("--hf-config-path"),
    _Trade("--rope-scaling"),
    _Trade("--rope-theta"),
    _Trade("--disable-sliding-window"),
    _Trade("--revision", "model.revision", gives=None),
    _Trade("--tokenizer", "model.tokenizer", gives=None),
    Flag("--chat-template", effects=("prompt",), must_move=True, trades=True),
    Flag("--default-chat-template-kwargs", effects=("prompt",), must_move=True, trades=True),
    Flag("--chat-template-content-format", effects=("prompt",)),
    Flag("--enable-auto-tool-choice", effects=("tools",), must_move=True),
    Flag("--tool-call-parser", effects=("tools",)),
    Flag("--tool-parser-plugin", effects=("tools",)),
    Flag("--reasoning-parser", "structured_outputs_config.reasoning_parser", effects=("reasoning",)),
    Flag("--generation-config", "default_sampling", gives=None, effects=("sampling",)),
    Flag("--override-generation-config", "default_sampling", gives=None, effects=("sampling",)),
    Flag("--max-model-len", "max_context", gives=None),
    Flag("--served-model-name", "served_model_name", gives=None),
    Flag("--enable-prefix-caching", "prefix_caching"),
    Flag("--scheduling-policy", "scheduler_config.policy"),
    Flag("--device-memory-utilization --gpu-memory-utilization", "memory_utilization"),
    Flag("--kv-cache-memory-bytes", "kv_cache_bytes", gives=None),
    Flag("-O --optimization-level", "optimization_level"),
    Flag("-cc --compilation-config"),
    Flag("-ac --attention-config"),
    Flag("-pp --pipeline-parallel-size"),
    Flag("-dp --data-parallel-size"),
    Flag("-ep --enable-expert-parallel"),
    Flag("--middleware", repeats=True),
)
# These show in behaviour, or in the config line and the cache's metric.
SHOWN_WITHOUT_DEV_MODE = {
    *(flag for row in FLAGS if {*row.effects} - {"logits"} for flag in row.spellings.split()),
    *("--dtype", "-q", "--quantization", "--enforce-eager", "--block-size", "--seed", "--api-key", "--hf-token"),
    "env.VLLM_API_KEY",
}
