"""Estimate the memory that each lane takes, and whether the lanes fit their devices. Nothing is booted.

A size that has not been measured is a range. A plan passes only if the worst case fits, and fails only if the best case
does not.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import psutil

from lanewright.engines.flags import last_number
from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import UNBOUNDED, Footprint, Range
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.outline import Outline
from lanewright.production.settings import DeclaredLane
from lanewright.progress import Progress
from lanewright.servers.devices import find_device
from lanewright.servers.launch.arguments import effective_knobs, refuse_unknown_values
from lanewright.servers.sizing import outline_of, sizing_of
from lanewright.stats.rules import Verdict, overall
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record

_Parts = dict[str, int | None]  # each GPU, or the host's memory, with its total bytes
_MOST_GPUS = 1024


@dataclass(frozen=True)
class _Planned:
    record: Record
    resident: Mapping[str, Range]  # on each part that it uses
    pool: Verdict  # whether its pool is large enough to boot with


def plan(lanes: Sequence[DeclaredLane], gpu_memory: int | None, store: ProductionStore, progress: Progress) -> Record:
    totals: _Parts = {}
    planned = []
    for declared in lanes:
        parts, on_gpu = _parts(declared.in_production, gpu_memory, progress)
        totals |= parts
        measured = None if gpu_memory else store.residency(declared.key)  # another card would give another figure
        planned.append(_lane(declared.in_production, parts, on_gpu, measured, progress))
    devices = [_device(name, total, planned) for name, total in totals.items()]
    verdict = overall(device["verdict"] for device in devices)
    return {"verdict": verdict, "lanes": [lane.record for lane in planned], "devices": devices}


def _parts(lane: Lane, gpu_memory: int | None, progress: Progress) -> tuple[_Parts, bool]:
    choice, place = lane.twin.device, f" on {lane.twin.host}" if lane.twin.host else ""
    if gpu_memory and choice != "cpu":
        ranks = lane.knobs.get("tensor_parallel") or last_number(lane.args, "-tp", "--tensor-parallel-size")
        count = min(ranks or 0, _MOST_GPUS) or len(lane.knobs.get("tensor_split", "1"))
        numbers = map(str, range(count)) if choice == "auto" else choice.split(",")
        return {f"GPU {number}{place}": gpu_memory for number in numbers}, True
    device = find_device([lane], progress)
    sizes = {gpu.number: gpu.total or None for gpu in device.survey()}
    if device.gpus:
        return {f"GPU {number}{place}": sizes.get(number) for number in device.gpus}, True
    return {f"RAM{place}": None if place else psutil.virtual_memory().total}, False


def _outline(lane: Lane, name: str, progress: Progress) -> Outline:
    if ENGINES[lane.engine].stage:
        what, remedy = f"the memory of {lane.engine} cannot be estimated", "`lanewright serve` measures it"
        raise LanewrightError(what, where=lane.where("engine"), remedy=remedy)
    return outline_of(lane, name, progress)


def _lane(lane: Lane, parts: _Parts, on_gpu: bool, measured: Record | None, progress: Progress) -> _Planned:
    engine, knobs = ENGINES[lane.engine], effective_knobs(lane, ENGINES[lane.engine])
    refuse_unknown_values(lane, engine, engine.expected_build(lane), knobs)
    measured = measured if measured and len(measured["resident"]) == len(parts) else None
    record: Record = {"lane": lane.name, "engine": lane.engine, "group": lane.serve.group}
    record["measured"] = measured and {key: measured[key] for key in ("at", "pool_bytes", "pool_tokens")}
    record |= {"weights_bytes": None, "layers": None, "context_tokens": None, "caches": [], "warnings": []}
    resident = measured["resident"] if measured else None
    weighed = resident and [Range(size, size) for size in resident]
    try:
        model = _outline(lane, lane.model, progress)
    except LanewrightError as error:
        if not (measured or lane.runs_elsewhere):  # its engine may see files that this machine does not
            raise
        record |= {"resident_bytes": _by_part(parts, resident), "warnings": [error.what]}
        return _with_ranges(record, parts, weighed, UNBOUNDED, True if measured else None)
    gpus = [total or 0 for total in parts.values()] if on_gpu and all(parts.values()) else []
    pool = measured["pool_bytes"] if measured else None
    sizing, unsized = sizing_of(lane, model, gpus, progress, on_gpu=on_gpu, pool=pool)
    own = engine.serving_traits.footprint(sizing, None)
    others = [
        engine.serving_traits.footprint(sizing, dtype)
        for dtype in engine.serving_traits.cache_types
        if dtype != own.cache.dtype
    ]
    warnings = [*model.geometry.doubts, *(f"the estimate leaves out {name}, which cannot be read" for name in unsized)]
    record |= {
        "weights_bytes": model.weights,
        "layers": dict(Counter(layer.kind for layer in model.geometry.layers)),
        "context_tokens": own.cache.context,
        "caches": [_cache(each, own, resident, parts) for each in (own, *others)],
        "resident_bytes": _by_part(parts, resident or own.resident),
        "warnings": [*warnings, *own.notes],
    }
    if measured:  # it has booted with these settings
        return _with_ranges(record, parts, weighed, own.pool_range, True)
    ranges = own.resident_range
    if ranges and unsized:
        ranges = [Range(each.low, each.high and inf) for each in ranges]
    if ranges and model.geometry.doubts:  # its cache may be much smaller than was counted
        ranges = [Range(max(0, each.low - (own.cache.pool_bytes or 0)), each.high) for each in ranges]
    return _with_ranges(record, parts, ranges, own.pool_range, own.holds_a_request, own.holds_its_sequences)


def _with_ranges(
    record: Record,
    parts: _Parts,
    ranges: Sequence[Range] | None,
    pool: Range,
    holds_a_request: bool | None,
    holds_its_sequences: bool | None = True,
) -> _Planned:
    known = ranges if ranges and len(ranges) == len(parts) else [UNBOUNDED] * len(parts)
    resident = {part: each for part, each in zip(parts, known, strict=True) if each.high}
    verdict = overall(
        "inconclusive" if holds is None else "pass" if holds else "fail"
        for holds in (holds_a_request, holds_its_sequences)
    )
    record = record | {"pool_range": _as_json(pool), "holds_a_request": holds_a_request}
    return _Planned(record, resident, verdict)


def _as_json(size: Range) -> Record:
    return {"low": int(size.low), "high": None if size.high == inf else int(size.high)}


def _by_part(parts: _Parts, sizes: Sequence[int] | None) -> dict[str, int | None]:
    return dict(zip(parts, sizes, strict=True)) if sizes and len(sizes) == len(parts) else dict.fromkeys(parts)


def _cache(footprint: Footprint, own: Footprint, measured: Sequence[int] | None, parts: _Parts) -> Record:
    cache, resident = footprint.cache, measured or own.resident
    most = None
    if resident and all(parts.values()) and own.cache.pool_bytes is not None:
        room = sum(total or 0 for total, size in zip(parts.values(), resident, strict=False) if size) - sum(resident)
        most = max(0, room + own.cache.pool_bytes) // cache.request_bytes
    return {
        "dtype": cache.dtype,
        "token_bytes": cache.token_bytes,
        "request_bytes": cache.request_bytes,
        "pool_bytes": cache.pool_bytes,
        "pool_tokens": cache.pool_tokens,
        "concurrency": None if cache.pool_tokens is None else 100 * cache.pool_tokens // cache.context / 100,
        "most_concurrency": most,
    }


def _largest_of_each_group(lanes: Sequence[_Planned], size: Callable[[_Planned], float]) -> list[float]:
    """Return the size of each group's largest lane, since lanes of one group are never awake together."""
    groups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for lane in lanes:
        record = lane.record
        groups[("group", record["group"]) if record["group"] else ("lane", record["lane"])].append(size(lane))
    return [max(sizes) for sizes in groups.values()]


def _device(name: str, total: int | None, lanes: Sequence[_Planned]) -> Record:
    here = [lane for lane in lanes if name in lane.resident]
    least = _largest_of_each_group(here, lambda lane: lane.resident[name].low)
    needed = Range(sum(least), sum(_largest_of_each_group(here, lambda lane: lane.resident[name].high)))
    likely = sum(_largest_of_each_group(here, lambda lane: lane.record["resident_bytes"][name] or 0))
    pools = overall(lane.pool for lane in here)
    verdict: Verdict
    remedy: str | None
    if total and needed.low > total:
        verdict = "fail"
        each_fits = max(least) <= total
        remedy = "give them one serve.group, so that they take turns" if each_fits else "take a smaller model or cache"
    elif pools == "fail":
        verdict, remedy = (
            "fail",
            "lower max_context or max_sequences, quantise the KV cache, or give the pool more memory",
        )
    elif total is None:
        verdict, remedy = "inconclusive", "give its size with --gpu-memory"
    elif needed.high > total or pools == "inconclusive":
        verdict, remedy = "inconclusive", "serve each lane once, to have it measured"
    else:
        verdict, remedy = "pass", None
    unweighed = any(lane.record["resident_bytes"][name] is None for lane in here)
    return {
        "device": name,
        "verdict": verdict,
        "total_bytes": total,
        "needed_bytes": None if unweighed and verdict != "fail" else int(likely),
        "needed_range": _as_json(needed),
        "lanes": [lane.record["lane"] for lane in here],
        "remedy": remedy,
    }
