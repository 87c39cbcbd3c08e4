"""Where `production.emit` looks for llama.cpp's projector flag."""

from lanewright.engines.llamacpp.companions import WITH_PROJECTOR

__all__ = ["WITH_PROJECTOR"]
