"""The engines, by the name that a lane file uses."""

from lanewright.engines.llamacpp import LLAMACPP
from lanewright.engines.vllm import VLLM

ENGINES = {engine.name: engine for engine in (LLAMACPP, VLLM)}
