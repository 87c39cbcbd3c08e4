"""SGLang's server."""

from functools import partial

from lanewright.engines.base import Controls, Engine
from lanewright.engines.config_overrides import wrong_model
from lanewright.engines.serving_traits import ServingTraits
from lanewright.engines.sglang import builds, importing, knobs, messages, readers, server, tuning
from lanewright.engines.sglang.flags import FLAGS
from lanewright.engines.sglang.settled import settled
from lanewright.engines.tokenizer_routes import render_chat, tokenize

SGLANG = Engine(
    name="sglang",
    knobs=knobs.KNOBS,
    flags=FLAGS,
    fetches_models=True,
    model_words=lambda model, _: ["--model-path", model],
    model_flags=("--model", "--model-path"),
    expected_build=builds.expected_build,
    prepare_build=builds.prepare_build,
    boot_seconds=240,  # it compiles kernels and captures graphs at each boot
    image_command=builds.image_command,
    build_env=builds.build_env,
    implied_knobs=knobs.implied_knobs,
    evidence_words=knobs.evidence_words,
    verbose_args=knobs.verbose_args,
    known_issues=knobs.known_issues,
    api_key_variable="SGLANG_API_KEY",
    key_flag="--api-key",
    twin_env=knobs.twin_env,
    cache_variables={"SGLANG_CACHE_DIR": "/root/.cache/sglang", "HF_HOME": "/root/.cache/huggingface"},
    owner="sglang",
    client=server.SglangClient,
    remedies={
        "prefix_cache": "remove --disable-radix-cache, add --enable-cache-report, and see if the log turns it off",
        "cached_tokens": "start SGLang with --enable-cache-report",
        "truncation": "remove --allow-auto-truncate, and keep --context-length within max_total_num_tokens",
    },
    settings=server.settings,
    trading_settings=("dtype", "quantization"),
    settled=settled,
    gather=server.gather,
    capacity=readers.capacity,
    tokenize=tokenize,
    score=server.score,
    render_chat=partial(render_chat, text_key="text", skip_special_tokens=False),
    forcing=server.forcing,
    metrics=server.METRICS,
    controls=Controls(
        lambda lane: [f"max_batch_tokens={512 if lane.knobs.get('max_batch_tokens') == 256 else 256}"],
        partial(wrong_model, "--json-model-override-args"),
    ),
    tuning=tuning.axes,
    serving_traits=ServingTraits(
        usual_port=30000,
        cache_types=("auto", "fp8_e4m3"),
        in_flight=("sglang:num_running_reqs", "sglang:num_queue_reqs"),
    ),
    against_copying={"repetition_penalty": 1.1},
    echo=r"\bserver_args=|\bReceive: obj=|\bFinish: obj=",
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
    embeds=("vllm",),  # older versions import it
    program=importing.PROGRAM,
    image=importing.IMAGE,
    name_flags=("--served-model-name",),
    knobs_of=importing.knobs_of,
)
