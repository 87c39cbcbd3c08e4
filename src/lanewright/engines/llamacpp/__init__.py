"""llama.cpp's server."""

from lanewright.engines.base import Engine
from lanewright.engines.llamacpp import builds, importing, knobs, messages, readers, server
from lanewright.engines.llamacpp.adapters import LORA
from lanewright.engines.llamacpp.companions import companions
from lanewright.engines.llamacpp.controls import CONTROLS
from lanewright.engines.llamacpp.hazards import hazards
from lanewright.engines.llamacpp.operation import OPERATION

LLAMACPP = Engine(
    name="llama.cpp",
    model_format="gguf",
    knobs=knobs.KNOBS,
    expected_build=builds.expected_build,
    prepare_build=builds.prepare_build,
    assumed_dialect=builds.assumed_dialect,
    companions=companions,
    implied_knobs=knobs.implied_knobs,
    evidence_words=knobs.evidence_words,
    verbose_args=knobs.verbose_args,
    known_issues=hazards,
    model_flags=("-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url"),
    api_key_variable="LLAMA_API_KEY",
    setting_variables="LLAMA_ARG_",
    echo=r"will be overwritten by command line argument",
    settings=server.settings,
    gather=server.gather,
    capacity=readers.capacity,
    tokenize=server.tokenize,
    score=server.score,
    owner="llamacpp",
    metrics=server.METRICS,
    controls=CONTROLS,
    operation=OPERATION,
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
    program=importing.PROGRAM,
    image=importing.IMAGE,
    name_flags=("-a", "--alias"),
    name_separator=",",
    knobs_of=importing.knobs_of,
    model_file_flags=("-hff", "--hf-file"),
    flag_variables=importing.FLAG_VARIABLES,
)
