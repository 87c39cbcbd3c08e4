"""A whole engine: `tiny-server`, which speaks OpenAI's protocol and has two knobs.

To add it, save this as src/lanewright/engines/tiny.py, and give it a line in src/lanewright/engines/registry.py:

    "lanewright.engines.tiny:TINY",

A lane file can then say `engine: tiny-server`. Lanewright starts the program of that name, or the lane's
`build.executable`, with `--model`, `--host`, `--port` and the knobs' flags. Whatever is left out here takes the
default in `Engine`.
"""

from lanewright.client import Client
from lanewright.engines.base import Engine, LogRule
from lanewright.engines.evidence import logged, prefix_caching
from lanewright.engines.knob import Count, Knob, PrefixCaching, table


async def tokenize(client: Client, text: str) -> list[int]:
    """Return the tokens of a text, so that the checks can build prompts of an exact length."""
    return list((await client.json("/tokenize", {"content": text}))["tokens"])


TINY = Engine(
    name="tiny-server",
    model_format="gguf",
    tokenize=tokenize,
    knobs=table(
        # A knob's reader finds the value that the engine settled on. This one is in a line of its log.
        Knob("threads", Count, "CPU threads.", ("--threads",), logged(r"n_threads = (\d+)")),
        # This one shows in its behaviour: a prompt that is sent twice has cached tokens.
        PrefixCaching(
            ("--cache-prompt", "--no-cache-prompt"),
            prefix_caching,
            emit=lambda on, _: ["--cache-prompt" if on else "--no-cache-prompt"],
        ),
    ),
    # Why a boot died, in the words of its log.
    log_rules=(LogRule(r"tensor table is inconsistent", "the model file is damaged", "download it again"),),
)
