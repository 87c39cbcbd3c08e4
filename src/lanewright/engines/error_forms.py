"""What an error looks like in Python, C++ and Go, whatever it says: its form, its wrappers and its general kind."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import IntEnum

from lanewright.engines.base import LogRule
from lanewright.engines.remedies import SEARCH

_INNER_FRAMES = 6


class Weight(IntEnum):
    """How much a line says of why an engine failed."""

    NOTHING = 0  # only that it did
    VAGUE = 1  # only where to look
    HINT = 2  # it reads like an error, as do lines of sound runs
    LOGGED = 3  # the engine calls it an error
    FATAL = 4  # an exception, a panic, a failed assertion or a signal
    KNOWN = 5  # a rule names the cause


EXCEPTION = re.compile(
    r"(- )?[\w.]*(Error|Exception|Timeout)(: |:?$|\(['\"])|([a-z_]\w*\.)+([A-Z]\w+|\w*error): "
    r"|(Value error|Assertion failed), |.* \[type=\w+, input_value="
)
_BEGUN = re.compile(r"[\w.]+(Error|Exception):$")  # an exception whose message starts on the next line
_FIELD, _OF_A_FIELD = re.compile(r"[\w.]+$"), re.compile(r" \[type=\w+, input_value=")  # as pydantic prints them
_FRAME = re.compile(r'File ".*", line \d+')
# The code that a traceback or a template shows, and the stacks of gdb, C++ and Go.
_CODE = re.compile(r"(raise|assert|return) |\{[{%]|[\^~]+$|(frame )?#\d+[: ]|goroutine \d|\S+\.(go|s):\d+( \+|$)")
OPENS = re.compile(r"Traceback \(most|(Core|Proc) failed to start|hit an exception|encountered a fatal")
CHAINED = re.compile(r"During handling of the above|The above exception was the direct cause")
# The exception that follows failed one request, or nothing at all.
IN_A_REQUEST = re.compile(
    r"Error in (preprocessing|applying|(chat )?completion|request)|Exception in ASGI application|Error with model"
    r"|while applying chat template|got exception: |send_error: |Exception caught\. Request id"
)
CAUGHT = re.compile(
    r"Error in extracting |Error trying to handle streaming|Exception ignored (in|while)|Failed to load plugin"
    r"|(template warmup|freeze_gc) failed|Exception in thread \S+ \(_report_usage"
)
# Ollama reports these failures below the level ERROR.
UNDERSTATED = re.compile(
    r'msg="(Load failed|failed to (create server|load model)|NewLlamaServer failed|request failed|model request too'
    r"|embedding generation failed|client connection closed before)"
)
# A warning by any other name.
SURVIVED = re.compile(
    r"Failed to import Triton|Error retrieving (safetensors|file list)"
    r"|^(\S+ )?\w*Warning: (?!CUDA init)|^\[W\d+ |(?i:^(\S+: )?warning[: ])"
)

_FATAL = re.compile(
    r"GGML_ASSERT|GGML_ABORT|^what\(\): |^(panic|fatal error): |(CUDA|HIP|ROCm|SYCL|rocBLAS|MLX) error: "
    r"|^\S+\.(c|cpp|cu|cuh|h|m):\d+: (?!warning|note)|Assertion .{1,300} failed|error while loading shared"
    r"|uncaught exception|version .\w+_[\d.]+. not found|symbol lookup error"
)
_HINT = re.compile(
    r"^(\S+: ){0,2}(?i:error|fatal)\b[: ]|^[\w ()]+: +(failed to|unable to|couldn't|error|invalid) |command not found"
    r"|^\S+: (line )?\d+: .*(Permission denied|not found|No such file)|^(nvcc|ptxas) fatal"
)
_NAMES_ITS_SOURCE = re.compile(r"(srv |slot |cmn )? *[\w()]+: |msg=")

# Each holds the error that it passes on, from another process or a deeper call.
_WRAPPERS = re.compile(
    r'msg=.* (?:error|err)="(.*?)"(?: \w+=.*)?$|msg="(.*?)"(?: |$)'
    r'|.*got exception: \{.*?"message": ?"(.*?)(?:","type".*)?$'
    r"|.*Worker failed with error '(.+?)(?:', please check.*)?$"
    r"|.*(?:process has terminated|error was encountered while running the model|Capture cuda graph failed"
    r"|Internal Server Error|error loading model|task id = \d+, error|what\(\)): +(.+)"
    r"|exit status \w+: (?!NTSTATUS)(.+)|.*\\nError: (.+)"
)

# For an error that no rule knows. The last matches any.
KINDS = (
    LogRule(
        r"(CUDA|HIP|ROCm|SYCL|rocBLAS|MLX) error|vk::|UR_RESULT_ERROR|command buffer \d+ failed",
        "the GPU's driver or one of its libraries reported an error",
        f"update the driver, or use another {{build}}; `dmesg` may say more; {SEARCH}",
    ),
    LogRule(
        r"NotImplementedError|(?i:not (yet |currently )?(support(?!ed between)|implemented|compatible)|unsupported"
        r"|n't support|only supported)",
        "this build does not support something that the model or the settings need",
        "change or leave out what the line names; or use a newer {build}",
    ),
    LogRule(
        r"torch_compile_cache|torch/_(inductor|dynamo)/|torch\._(inductor|dynamo)\.|vllm/compilation/",
        "compiling the model failed, or its compiled copy in the cache is stale or damaged",
        "delete the engine's compile cache, and share none between engines that start together; or {eager}",
    ),
    LogRule(
        r"in (\w*weight_loader\w*|_?load_\w*weights?|process_weights_after_loading)\b",
        "the checkpoint's weights do not load in this build, most often for their quantisation or layout",
        "use a newer {build}, or a checkpoint that was made for it",
    ),
    LogRule(
        r"/(spec_decode|speculative)/",
        "speculation failed with this model or these settings",
        "turn it off, or use another {build}",
    ),
    LogRule(
        r"ImportError|FileNotFoundError|[Nn]o such file",
        "something that the engine needs is missing or does not load",
        "check that what the line names is there, as the engine sees it",
    ),
    LogRule(
        r"GGML_A|Assertion|^\S+\.(c|cpp|cu|cuh|h|m):\d+: ",
        "one of the engine's own checks failed, most often a bug of this build with this model or these settings",
        f"use another {{build}}, or undo the setting that was changed last; {SEARCH}",
    ),
    LogRule(
        r"error loading model|failed to load|unable to load",
        "the model could not be loaded",
        f"use a newer {{build}}; or {{refetch}}; {SEARCH}",
    ),
    LogRule(
        r"^[\w.]+: .* \[type=\w+, input_value=",
        "a setting, or a field of the model's configuration, has a value that this build does not accept",
        "if you set that field, correct it; if it is the model's, use a newer {build}",
    ),
    LogRule(
        r"^(ValueError|Value error)|\[type=\w+, ",
        "the engine refused the model, a setting or a value",
        f"change what the line names; {SEARCH}",
    ),
    LogRule(
        r"^(Attribute|Type|Key|Index|Name|UnboundLocal|ZeroDivision)Error|^panic: |CompilationError|shape"
        r"|size of tensor",
        "the engine's code met something that it did not expect, most often a bug of this build with this model",
        f"use another {{build}}, with the packages that it pins; {SEARCH}",
    ),
    LogRule("", "an error that no rule knows", SEARCH),
)


def is_code(message: str, previous: str) -> bool:
    """Return whether a line is of a stack or a template, whose words say nothing of what happened."""
    source = _FRAME.match(previous) and re.search(r"\w\(|=|import ", message) and not EXCEPTION.match(message)
    return bool(source or _FRAME.match(message) or _CODE.match(message))


def completed(message: str, previous: str) -> str:
    """Return an error with its start, where that is on the line before: its class, or the field that it is about."""
    if _FIELD.match(previous) and _OF_A_FIELD.search(message):
        return f"{previous}: {message}"
    return f"{previous} {message}" if _BEGUN.match(previous) else message


def kind_of(message: str, stack: Iterable[str]) -> LogRule:
    """Return what can be said of an unknown error, from its words and from where it was raised."""
    frames = [line for line in stack if _FRAME.match(line)][-_INNER_FRAMES:]
    return next(kind for kind in KINDS if re.search(kind.pattern, " ".join([message, *frames])))


def weight_of(level: str, message: str) -> Weight | None:
    """Return how much a line looks like an error, or None if it does not."""
    if level in ("I", "D"):
        return None
    if (EXCEPTION.match(message) and not message.startswith("Error: ")) or _FATAL.search(message):
        return Weight.FATAL
    # vLLM logs every line of a traceback, and its state, as an error; llama.cpp's errors name a function first.
    if level == "E" and _NAMES_ITS_SOURCE.match(message):
        return Weight.LOGGED
    return Weight.HINT if _HINT.search(message) else None


def innermost(message: str) -> str:
    """Return the error inside a line, without the words of those that passed it on."""
    for _ in range(6):
        if not (match := _WRAPPERS.match(message)):
            break
        message = match[match.lastindex or 0]
    return message
