"""Ollama."""

from lanewright.engines.base import Controls, Engine, Flag
from lanewright.engines.ollama import builds, importing, knobs, messages, readers, server, staging, tuning
from lanewright.engines.serving_traits import ServingTraits

_NEWER = "newer releases of Ollama report cached tokens; no setting turns its cache off"
_LONGER = (
    "raise OLLAMA_CONTEXT_LENGTH, or the model's num_ctx, above your longest prompt; "
    'with "truncate": false, /api/chat and /api/generate refuse what does not fit'
)
REMEDIES = {"prefix_cache": _NEWER, "cached_tokens": _NEWER, "truncation": _LONGER, "context": _LONGER}
# Variables that its log shows in another form, such as 5m0s for 5m.
_RESPELT = ("keep_alive", "load_timeout", "debug", "origins", "remotes")

OLLAMA = Engine(
    name="ollama",
    model_format="gguf",
    knobs=knobs.KNOBS,
    flags=tuple(Flag(f"--{name.replace('_', '-')}", name, gives=None) for name in _RESPELT),
    model_words=lambda *_: ["serve"],
    model_flags=(),
    stage=staging.stage,
    expected_build=builds.expected_build,
    prepare_build=builds.prepare_build,
    conda_version=builds.version_of,
    address_variable="OLLAMA_HOST",
    api_key_variable="",
    setting_variables="OLLAMA_",
    twin_env=lambda lane, _: staging.own_env(lane),
    recognises=server.recognises,
    client=server.OllamaClient,
    remedies=REMEDIES,
    cuts_prompts=True,
    settings=server.settings,
    trading_settings=("chat_template_digest",),
    gather=server.gather,
    render_chat=server.render_chat,
    dismissals=(
        r'invalid environment variable, using default"? key=OLLAMA_(\w+)',
        r"unsupported OLLAMA_(KV_CACHE_TYPE)",
    ),
    settled=readers.settled,
    capacity=readers.capacity,
    pooling_tasks=("embeddings",),
    controls=Controls(knobs.harmless_changes),
    tuning=tuning.axes,
    serving_traits=ServingTraits(usual_port=11434, cache_types=knobs.CACHE_TYPES),
    echo=messages.ECHO,
    listings=messages.LISTINGS,
    log_prefix=messages.PREFIX,
    signature=messages.SIGNATURE,
    booting=messages.BOOTING,
    ready=messages.READY,
    harmless=messages.HARMLESS,
    log_rules=messages.RULES,
    remedy_words=messages.WORDS,
    embeds=("llama.cpp",),
    program=importing.PROGRAM,
    image=importing.IMAGE,
)
