"""What Ollama's log lines mean. The first rule that matches a line wins."""

from lanewright.engines.base import LogRule, warning

PREFIX = r'(?:time=\S+ level=(?P<level>[A-Z]+) source=\S+ (?:msg="?)?)?'
SIGNATURE = r"level=[A-Z]+ source=\w+\.go:\d+|^\[GIN\] "
BOOTING = r'msg="server config"'
READY = r"runner started in|llama-server started in"
ECHO = r'server config" env='

HARMLESS = r"full capacity of the model will not be utilized|user overrode visible devices|if GPUs are not correctly"

RULES = (
    LogRule(
        r"model requires more system memory|cudaMalloc failed|unable to allocate \w+ buffer",
        "the model does not fit in memory",
        "lower max_context or max_sequences, or use a smaller quantisation",
        memory=True,
    ),
    warning(
        r"OLLAMA_FLASH_ATTENTION must be enabled|quantized kv cache requested but flash attention disabled",
        "the KV cache's type is ignored, since flash attention is off",
        "set flash_attention: true",
    ),
    warning(
        r"requested context size too large for model",
        "the context is capped at the model's own",
        "lower max_context",
    ),
    warning(
        r"does not currently support parallel requests",
        "this architecture is served one request at a time",
        "set max_sequences to 1",
    ),
    warning(r"truncating input prompt", "a prompt was cut to fit the context, with no error", "raise max_context"),
)
