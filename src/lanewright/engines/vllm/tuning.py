"""What `tune` varies in vLLM, the likeliest gains first."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines import tuning
from lanewright.engines.flags import mentions
from lanewright.engines.serving_traits import GIB
from lanewright.engines.tuning import Axis, Situation, doublings

_LARGE_GPU = 70 * GIB  # from which the engine's default batch is larger
_SEQUENCES, _SHARE, _NGRAM_DRAFT = 256, 0.9, 3
_EAGER = "--enforce-eager"


def axes(situation: Situation) -> Iterator[Axis]:
    gpus, knobs = situation.gpus, situation.knobs
    batch = 8192 if gpus and min(gpus) >= _LARGE_GPU else 2048
    cache = Axis("kv_cache_dtype", ("auto", "fp8" if gpus else "fp8_e4m3"), "auto")
    share = [] if "kv_cache_bytes" in knobs else tuning.memory_share(situation, (0.85, 0.9, 0.95), _SHARE)
    if situation.goal == "context":
        yield from (*share, situation.at_most("max_batch_tokens", 2048, batch), cache)
        return
    yield Axis("prefix_caching", [True], usual=True)
    if gpus and mentions(situation.args, _EAGER):  # on a CPU, compiling takes longer than a search has
        yield Axis(_EAGER, [False], usual=False)
    yield from tuning.slots(situation, _SEQUENCES)
    yield from tuning.speculation(situation, (2, 3, 5, 8), _NGRAM_DRAFT)
    yield Axis("max_batch_tokens", doublings(1024, 16_384) if gpus else doublings(512, 4096), batch, usual=batch)
    yield from (*share, cache)
    if gpus:
        yield from _graph_sizes(situation)
        yield Axis("attention_backend", ("FLASH_ATTN", "FLASHINFER"), "FLASH_ATTN", ordered=False)


def _graph_sizes(situation: Situation) -> Iterator[Axis]:
    """A batch past the largest size runs without a graph. Only a lane's own list may stop too soon."""
    drafts = situation.knobs.get("speculation", "none") != "none"
    step = 1 + drafts * situation.knobs.get("speculative_tokens", _NGRAM_DRAFT)
    if (own := situation.knobs.get("graph_capture_sizes")) and max(own) < situation.users * step:
        sizes = sorted({*own, *(users * step for users in (*doublings(1, situation.users), situation.users))})
        yield Axis("graph_capture_sizes", [sizes], usual=sizes, ordered=False)
