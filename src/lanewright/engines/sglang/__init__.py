"""SGLang's server."""

from lanewright.engines.base import Engine
from lanewright.engines.serving_traits import ServingTraits
from lanewright.engines.sglang import builds, importing, knobs, messages, readers

SGLANG = Engine(
    name="sglang",
    knobs=knobs.KNOBS,
    fetches_models=True,
    model_words=lambda model, _: ["--model-path", model],
    model_flags=("--model", "--model-path"),
    expected_build=builds.expected_build,
    evidence_words=knobs.evidence_words,
    verbose_args=knobs.verbose_args,
    api_key_variable="SGLANG_API_KEY",
    owner="sglang",
    capacity=readers.capacity,
    serving_traits=ServingTraits(usual_port=30000, cache_types=("auto", "fp8_e4m3")),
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
    program=importing.PROGRAM,
    image=importing.IMAGE,
    name_flags=("--served-model-name",),
    knobs_of=importing.knobs_of,
)
