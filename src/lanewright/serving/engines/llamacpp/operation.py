"""llama.cpp in production. It sleeps only by its own idle timer, so it is stopped to make room."""

from lanewright.serving.engines.llamacpp.footprint import footprint
from lanewright.serving.engines.operation import Operation

OPERATION = Operation(
    usual_port=8080,
    keep_alive=False,  # each open connection holds one of its few HTTP threads, even while it is idle
    cache_types=("f16", "q8_0", "q4_0"),
    footprint=footprint,
    slow_to_prove=("idle_sleep_seconds",),
)
