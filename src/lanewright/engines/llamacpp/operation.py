"""llama.cpp in production. It sleeps only by its own idle timer, so it is stopped to make room."""

from lanewright.engines.llamacpp.footprint import footprint
from lanewright.engines.operation import Operation

OPERATION = Operation(
    usual_port=8080,
    cache_types=("f16", "q8_0", "q4_0"),
    footprint=footprint,
    proven_on_twins=("idle_sleep_seconds",),
    in_flight=("llamacpp:requests_processing", "llamacpp:requests_deferred"),
)
