"""What is known of llama.cpp's common flags: where each shows, what it should move, and whether it is a trade."""

from __future__ import annotations

from functools import partial

from lanewright.engines.base import Flag

_Sampler = partial(Flag, effects=("sampling",))
_Trade = partial(Flag, effects=("logits",), trades=True)
_Rope = partial(_Trade, must_move=True)
_Chat = partial(Flag, effects=("prompt", "tools", "reasoning"))
_SLIDING = ("model.n_swa", "the model has no sliding window")

_SAMPLERS = (
    _Sampler("--temperature --temp", "temperature"),
    _Sampler("--top-k", "top_k"),
    _Sampler("--top-p", "top_p"),
    _Sampler("--min-p", "min_p"),
    _Sampler("--top-nsigma --top-n-sigma", "top_n_sigma"),
    _Sampler("--typical --typical-p", "typical_p"),
    _Sampler("--xtc-probability", "xtc_probability"),
    _Sampler("--xtc-threshold", "xtc_threshold", needs=("xtc_probability", "XTC is off")),
    _Sampler("--repeat-penalty", "repeat_penalty"),
    _Sampler("--repeat-last-n", "repeat_last_n"),
    _Sampler("--presence-penalty", "presence_penalty"),
    _Sampler("--frequency-penalty", "frequency_penalty"),
    _Sampler("--dry-multiplier", "dry_multiplier"),
    *(
        _Sampler(f"--dry-{name}", f"dry_{name.replace('-', '_')}", needs=("dry_multiplier", "DRY is off"))
        for name in ("base", "allowed-length", "penalty-last-n")
    ),
    _Sampler("--dynatemp-range", "dynatemp_range"),
    _Sampler("--dynatemp-exp", "dynatemp_exponent", needs=("dynatemp_range", "dynamic temperature is off")),
    _Sampler("--mirostat", "mirostat"),
    _Sampler("--mirostat-lr", "mirostat_eta", needs=("mirostat", "Mirostat is off")),
    _Sampler("--mirostat-ent", "mirostat_tau", needs=("mirostat", "Mirostat is off")),
    _Sampler("--samplers", "samplers", gives=None),
    _Sampler("--sampler-seq --sampling-seq", "samplers", gives=None),
    _Sampler("--ignore-eos", "ignore_eos"),
    _Sampler("-l --logit-bias", repeats=True),
    _Sampler("--dry-sequence-breaker", repeats=True),
    *map(_Sampler, ("--grammar", "--grammar-file", "-j --json-schema", "-jf --json-schema-file")),
    Flag("-s --seed", "seed", gives=lambda seed: int(seed) % 2**32),
    Flag("-bs --backend-sampling", "backend_sampling"),
    Flag("-n --predict --n-predict", "default_max_tokens"),
)

_ARITHMETIC = (
    _Rope("--rope-freq-base", "freq_base"),
    _Rope("--rope-freq-scale", "freq_scale"),
    _Rope("--rope-scale", "freq_scale", gives=lambda factor: 1 / float(factor)),
    _Rope("--rope-scaling"),
    *(_Rope(f"--yarn-{name}") for name in ("orig-ctx", "ext-factor", "attn-factor", "beta-slow", "beta-fast")),
    _Trade("--override-kv", repeats=True),
    *(_Trade(flag, repeats=True) for flag in ("--lora", "--lora-scaled", "--control-vector")),
    _Trade("--control-vector-scaled", repeats=True),
    _Trade("--control-vector-layer-range"),
    _Trade("-ctk --cache-type-k", "cache_type_k"),
    _Trade("-ctv --cache-type-v", "cache_type_v"),
    Flag("-fa --flash-attn", "flash_attn", effects=("logits",)),
    Flag("-nr --no-repack", "model_buffers", gives=None, effects=("logits",)),
    Flag("--pooling", effects=("embeddings",), trades=True),
    Flag("--embd-normalize", effects=("embeddings",)),
)

_CHAT = (
    _Chat("--jinja", must_move=True),
    _Chat("--no-jinja", must_move=True),
    _Chat("--chat-template", "chat_template_digest", gives=None, trades=True),
    _Chat("--chat-template-file", "chat_template_digest", gives=None, trades=True),
    Flag("--chat-template-kwargs", effects=("prompt",), must_move=True, trades=True),
    Flag("-rea --reasoning", "thinking", effects=("prompt", "reasoning"), trades=True),
    Flag("--reasoning-effort", effects=("prompt",), must_move=True, trades=True),
    Flag("--reasoning-budget", effects=("prompt", "reasoning"), trades=True),
    Flag("--reasoning-format", effects=("reasoning",)),
    Flag("--skip-chat-parsing", effects=("tools", "reasoning")),
    Flag("--no-prefill-assistant", effects=("prompt",)),
    Flag("-sp --special", effects=("reasoning",)),
)

_SERVING = (
    Flag("-t --threads", "n_threads"),
    Flag("-tb --threads-batch", "n_threads_batch"),
    Flag("--threads-http", "n_threads_http"),
    Flag("-b --batch-size", "n_batch"),
    Flag("-ub --ubatch-size", "n_ubatch"),
    Flag("-c --ctx-size", "n_ctx", also=("max_context",), gives=None),
    Flag("-np --parallel", "max_sequences"),
    Flag("-kvu --kv-unified", "kv_unified"),
    Flag("-no-kvu --no-kv-unified", "kv_unified", gives=False),
    Flag("-cram --cache-ram", "host_cache_mib"),
    Flag("--swa-full", "swa_full", needs=_SLIDING),
    Flag("--mmap", "mmap"),
    Flag("--no-mmap", "mmap", gives=False),
    Flag("-lm --load-mode", "load_mode"),
    Flag("--cache-reuse", effects=("reuse",)),
    Flag("-ctxcp --swa-checkpoints --ctx-checkpoints", "ctx_checkpoints"),
    Flag("-dt --defrag-thold"),
    Flag("-dio --direct-io", "direct_io"),
    Flag("--no-warmup", "warmup", gives=False),
    Flag("-kvo --kv-offload", "kv_buffers", gives=None),
    Flag("-nkvo --no-kv-offload", "kv_buffers", gives=None),
    Flag("-ngl --gpu-layers --n-gpu-layers", "gpu_weights_mib", also=("model_buffers", "kv_buffers"), gives=None),
    Flag("-ot --override-tensor", "gpu_weights_mib", also=("model_buffers",), gives=None, repeats=True),
    Flag("-ncmoe --n-cpu-moe", "gpu_weights_mib", gives=None),
    Flag("-cmoe --cpu-moe", "gpu_weights_mib", gives=None),
    Flag("-dev --device", "model_buffers", also=("kv_buffers", "gpu_weights_mib"), gives=None),
    Flag("-fit --fit", "fit"),
    Flag("-cb --cont-batching"),
    Flag("-nocb --no-cont-batching"),
    Flag("--embedding --embeddings", effects=("embeddings",)),
    Flag("-a --alias", "model_alias", gives=None),
    Flag("--props", "endpoint_props"),
    Flag("--slots", "endpoint_slots"),
    Flag("--no-slots", "endpoint_slots", gives=False),
    Flag("--no-ui --no-webui", "ui", also=("webui",), gives=False),
    Flag("-lv --log-verbosity --verbosity", "verbosity"),
)

FLAGS = (*_SAMPLERS, *_ARITHMETIC, *_CHAT, *_SERVING)
