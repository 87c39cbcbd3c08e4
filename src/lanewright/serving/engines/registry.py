"""The engines, by the name that a lane file uses."""

from lanewright.serving.engines.llamacpp import LLAMACPP
from lanewright.serving.engines.vllm import VLLM

ENGINES = {engine.name: engine for engine in (LLAMACPP, VLLM)}
