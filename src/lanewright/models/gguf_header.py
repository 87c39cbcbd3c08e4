"""Where `voice` looks for the GGUF reader."""

from lanewright.models.gguf_metadata import LongList, read_header

__all__ = ["LongList", "read_header"]
