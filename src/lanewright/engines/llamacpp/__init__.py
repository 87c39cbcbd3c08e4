"""llama.cpp's server."""

from lanewright.engines.base import Controls, Engine
from lanewright.engines.llamacpp import builds, importing, knobs, messages, readers, scoring, server, tuning
from lanewright.engines.llamacpp.adapters import LORA
from lanewright.engines.llamacpp.companions import companions
from lanewright.engines.llamacpp.flags import FLAGS
from lanewright.engines.llamacpp.footprint import footprint
from lanewright.engines.llamacpp.known_issues import known_issues
from lanewright.engines.llamacpp.settled import DISMISSALS, settled
from lanewright.engines.lora import NO_EFFECT
from lanewright.engines.serving_traits import ServingTraits

_WRONG_ROPE = ("--rope-freq-base 1000", "--rope-scaling linear --rope-freq-scale 0.4")

LLAMACPP = Engine(
    name="llama.cpp",
    model_format="gguf",
    knobs=knobs.KNOBS,
    flags=FLAGS,
    expected_build=builds.expected_build,
    prepare_build=builds.prepare_build,
    conda_version=builds.version_of,
    assumed_dialect=builds.assumed_dialect,
    companions=companions,
    implied_knobs=knobs.implied_knobs,
    evidence_words=knobs.evidence_words,
    verbose_args=knobs.verbose_args,
    known_issues=known_issues,
    model_flags=("-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url"),
    api_key_variable="LLAMA_API_KEY",
    setting_variables="LLAMA_ARG_",
    echo=r"will be overwritten by command line argument",
    settings=server.settings,
    trading_settings=("chat_template_digest",),
    settled=settled,
    boot_noise=NO_EFFECT,  # it tunes no kernel as it boots, so one request gives the same sums each time
    dismissals=DISMISSALS,
    gather=server.gather,
    capacity=readers.capacity,
    tokenize=server.tokenize,
    score=scoring.score,
    render_chat=scoring.render_chat,
    owner="llamacpp",
    pooling_tasks=("rerank", "embeddings"),  # a reranker also answers the second, with numbers that mean nothing
    metrics=server.METRICS,
    controls=Controls(knobs.harmless_changes, lambda _: _WRONG_ROPE),
    tuning=tuning.axes,
    # It sleeps only by its own idle timer, so production stops it to make room.
    serving_traits=ServingTraits(
        usual_port=8080,
        cache_types=("f16", "q8_0", "q4_0"),
        footprint=footprint,
        proven_on_twins=("idle_sleep_seconds",),
        in_flight=("llamacpp:requests_processing", "llamacpp:requests_deferred"),
        has_props=True,
    ),
    lora=LORA,
    against_copying={"dry_multiplier": 0.8, "dry_penalty_last_n": 4096},  # 1.0 would look back only 64 tokens
    log_prefix=messages.PREFIX,
    signature=messages.SIGNATURE,
    booting=messages.BOOTING,
    ready=messages.READY,
    busy=messages.BUSY,
    idle=messages.IDLE,
    leaving=messages.LEAVING,
    harmless=messages.HARMLESS,
    log_rules=messages.RULES,
    remedy_words=messages.WORDS,
    program=importing.PROGRAM,
    image=importing.IMAGE,
    name_flags=("-a", "--alias"),
    name_separator=",",
    knobs_of=importing.knobs_of,
    model_file_flags=("-hff", "--hf-file"),
    flag_variables=importing.FLAG_VARIABLES,
)
