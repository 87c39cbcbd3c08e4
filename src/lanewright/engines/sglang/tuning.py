"""What `tune` varies in SGLang, the likeliest gains first."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.engines import tuning
from lanewright.engines.flags import last_number, mentions
from lanewright.engines.tuning import Axis, Situation, doublings

_BATCH, _SHARE, _SEQUENCES, _NGRAM_DRAFT = 8192, 0.85, 2048, 12  # about its defaults, which its pages then show exactly
_CACHE = Axis("kv_cache_dtype", ("auto", "fp8_e4m3"), "auto")
_NO_GRAPHS = ("--disable-cuda-graph", "--disable-decode-cuda-graph")
_LARGEST_GRAPH = ("--cuda-graph-max-bs", "--cuda-graph-max-bs-decode")


def axes(situation: Situation) -> Iterator[Axis]:
    share = [] if "kv_cache_tokens" in situation.knobs else tuning.memory_share(situation, (0.8, 0.85, 0.9), _SHARE)
    if situation.goal == "context":
        yield from (*share, situation.at_most("max_batch_tokens", 2048, _BATCH), _CACHE)
        return
    yield Axis("prefix_caching", [True], usual=True)
    yield from tuning.slots(situation, _SEQUENCES)
    if situation.gpus:
        yield from _graphs(situation)
        yield from tuning.speculation(situation, (4, 8, _NGRAM_DRAFT, 16), _NGRAM_DRAFT)
    yield Axis("max_batch_tokens", doublings(2048, 16_384), _BATCH)
    yield from (*share, _CACHE)
    if situation.gpus:
        yield Axis("attention_backend", ("flashinfer", "fa3", "triton"), ordered=False)
    if situation.goal == "throughput":
        yield Axis("scheduling_policy", ("fcfs", "lpm"), "fcfs", ordered=False)


def _graphs(situation: Situation) -> Iterator[Axis]:
    """Remove flags that leave the batches of this many users without a graph."""
    off = [flag for flag in _NO_GRAPHS if mentions(situation.args, flag)]
    low = [flag for flag in _LARGEST_GRAPH if 0 < (last_number(situation.args, flag) or 0) < situation.users]
    return (Axis(flag, [False], usual=False) for flag in (*off, *low))
