"""The engines, by the name that a lane file uses. To add one, write an `Engine` and give it a line here."""

from pkgutil import resolve_name

from lanewright.engines.base import Engine

_DEFINED_IN = (
    "lanewright.engines.llamacpp:LLAMACPP",
    "lanewright.engines.vllm:VLLM",
    "lanewright.engines.sglang:SGLANG",
    "lanewright.engines.ollama:OLLAMA",
)

ENGINES: dict[str, Engine] = {engine.name: engine for engine in map(resolve_name, _DEFINED_IN)}
