"""What `tune` varies in llama.cpp, the likeliest gains first."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines import tuning
from lanewright.engines.llamacpp.values import USUAL_CACHE_TYPE, USUAL_SLOTS
from lanewright.engines.tuning import ALL_LAYERS, Axis, Situation, doublings, switch

_MICRO_BATCH, _BATCH, _NGRAM_DRAFT = 512, 2048, 48  # the engine's defaults
_CACHE = Axis("kv_cache_dtype", ("f16", "q8_0", "q4_0"), USUAL_CACHE_TYPE, needs={"flash_attention": True})


def axes(situation: Situation) -> Iterator[Axis]:
    if situation.goal == "context":
        yield from (switch("flash_attention"), situation.at_most("micro_batch_tokens", 128, _MICRO_BATCH), _CACHE)
        return
    yield from _placement(situation)
    yield from tuning.slots(situation, 1 if "max_context" in situation.knobs else USUAL_SLOTS)
    if not situation.gpus or situation.share_that_fits < 1:
        yield from tuning.threads(situation)
    yield Axis("prefix_caching", [True], usual=True)
    yield from tuning.speculation(situation, (8, 16, _NGRAM_DRAFT), _NGRAM_DRAFT)
    yield switch("flash_attention")
    yield _CACHE
    yield from _batches(situation)


def _batches(situation: Situation) -> Iterator[Axis]:
    """The engine cuts the batch down to the context, and the micro-batch down to the batch."""
    batch = min(_BATCH, situation.context)
    sizes = doublings(256, batch) if situation.gpus else doublings(64, min(batch, _MICRO_BATCH))
    needs = {"max_batch_tokens": batch} if situation.knobs.get("max_batch_tokens", batch) < sizes[-1] else {}
    yield Axis("micro_batch_tokens", sizes, _MICRO_BATCH, usual=min(_MICRO_BATCH, sizes[-1]), needs=needs)
    if needs:
        yield Axis("max_batch_tokens", [batch], usual=batch)


def _placement(situation: Situation) -> Iterator[Axis]:
    """Of a model with experts that does not fit, it is the experts that should stay behind, and not whole layers."""
    model, share = situation.geometry, situation.share_that_fits
    if not (situation.gpus and model and model.experts and share < 1):
        yield from tuning.gpu_layers(situation)
        return
    likely, counts = tuning.layers_around(1 - share, model.depth)
    yield Axis("gpu_layers", [ALL_LAYERS], usual=ALL_LAYERS)
    safe = next((count for count in counts if count > likely), likely)
    yield Axis("cpu_expert_layers", counts, usual=safe, needs={"gpu_layers": ALL_LAYERS})
