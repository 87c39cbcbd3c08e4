"""What `tune` varies in Ollama, the likeliest gains first."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines import tuning
from lanewright.engines.ollama.knobs import CACHE_TYPES
from lanewright.engines.tuning import Axis, Situation, doublings, switch

_BATCH = 512  # the engine's default
# Without flash attention, Ollama ignores the cache's type.
_CACHE = Axis("kv_cache_dtype", CACHE_TYPES, "f16", needs={"flash_attention": True})


def axes(situation: Situation) -> Iterator[Axis]:
    if situation.goal == "context":
        yield from (switch("flash_attention"), situation.at_most("micro_batch_tokens", 128, _BATCH), _CACHE)
        return
    yield from tuning.gpu_layers(situation)
    yield from tuning.slots(situation, 1)
    if not situation.gpus or situation.share_that_fits < 1:
        yield from tuning.threads(situation)
    yield from (switch("flash_attention"), _CACHE)
    sizes = doublings(256, min(2048, situation.context)) if situation.gpus else doublings(64, _BATCH)
    yield Axis("micro_batch_tokens", sizes, _BATCH, usual=min(_BATCH, sizes[-1]))
