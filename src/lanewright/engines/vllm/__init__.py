"""vLLM's OpenAI-compatible server."""

from lanewright.engines.base import Engine
from lanewright.engines.serving_traits import OwnSleep, ServingTraits
from lanewright.engines.tokenizer_routes import render_chat, tokenize
from lanewright.engines.vllm import builds, importing, knobs, messages, readers, scoring, server, tuning
from lanewright.engines.vllm.adapters import LORA
from lanewright.engines.vllm.controls import CONTROLS
from lanewright.engines.vllm.flags import FLAGS
from lanewright.engines.vllm.footprint import footprint
from lanewright.engines.vllm.known_issues import known_issues
from lanewright.engines.vllm.settled import DISMISSALS, RECEIVED, settled

VLLM = Engine(
    name="vllm",
    fetches_models=True,
    knobs=knobs.KNOBS,
    flags=FLAGS,
    expected_build=builds.expected_build,
    prepare_build=builds.prepare_build,
    boot_seconds=240,  # it compiles kernels and captures graphs at each boot
    assumed_dialect=builds.assumed_dialect,
    model_words=builds.model_words,
    implied_knobs=knobs.implied_knobs,
    evidence_words=knobs.evidence_words,
    verbose_args=knobs.verbose_args,
    verbose_env=knobs.verbose_env,
    twin_env=knobs.twin_env,
    known_issues=known_issues,
    help_flag="--help=all",
    api_key_variable="VLLM_API_KEY",
    echo=r"non-default args:|args: Namespace\(|Received request \S+: |Generated response |Request \S+ details: ",
    settings=server.settings,
    settled=settled,
    forcing=server.forcing,
    received=RECEIVED,
    dismissals=DISMISSALS,
    gather=server.gather,
    capacity=readers.capacity,
    tokenize=tokenize,
    score=scoring.score,
    render_chat=render_chat,
    owner="vllm",
    metrics=server.METRICS,
    controls=CONTROLS,
    tuning=tuning.axes,
    serving_traits=ServingTraits(
        usual_port=8000,
        cache_types=("auto", "fp8"),
        footprint=footprint,
        proven_on_twins=(*sorted(server.NEEDS_DEV_MODE), "scheduling_policy", "max_sequences", "max_batch_tokens"),
        in_flight=("vllm:num_requests_running", "vllm:num_requests_waiting"),
        # reload_weights reads only the main checkpoint, so a separate drafter would be left as noise.
        own_sleep=OwnSleep("sleep_mode", server.sleep, server.wake, lambda knobs: "draft_model" not in knobs),
    ),
    against_copying={"repetition_penalty": 1.1},
    lora=LORA,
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
    name_flags=("--served-model-name",),
    knobs_of=importing.knobs_of,
    cache_variables={
        "VLLM_CACHE_ROOT": "/root/.cache/vllm",
        "TRITON_CACHE_DIR": "/root/.triton/cache",
        "FLASHINFER_WORKSPACE_BASE": "/root/.cache/flashinfer",
        "HF_HOME": "/root/.cache/huggingface",
    },
    retired_variables={"VLLM_ATTENTION_BACKEND": "attention_backend"},
)
