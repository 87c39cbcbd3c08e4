"""What SGLang's log lines mean. The first rule that matches a line wins."""

from lanewright.engines.base import LogRule

# Its lines name no level.
PREFIX = r"(?:\[\d{4}-\d\d-\d\d [\d:.]+(?: [A-Z_]+\d+)*\] ?)?(?:(?P<level>INFO|WARNING|ERROR): +)?"
SIGNATURE = r"\bsglang[./:]|\bSGLang\b|server_args=|max_total_num_tokens=|(Prefill|Decode) batch[.,]|fired up and ready"
BOOTING = r"\bserver_args="
READY = r"The server is fired up and ready to roll"
BUSY = r"(Prefill|Decode) batch[.,]"
IDLE = r'"POST \S+ HTTP/[\d.]+" \d{3}'
LEAVING = r"SIGTERM received|Gracefully exiting|Shutting down"
HARMLESS = r"(Deprecation|Future|User)Warning: "

RULES = (
    LogRule(
        r"context_length \(\d+\) is greater than the derived context_length",
        "the context is longer than the model's",
        "lower max_context, or configure RoPE scaling",
    ),
)
