"""How much memory each lane takes, and whether the lanes fit their devices. Nothing is booted."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from lanewright.errors import LanewrightError
from lanewright.measure.gate.rules import Verdict, overall
from lanewright.production.settings import Declared
from lanewright.progress import Progress
from lanewright.serving.arguments import effective_knobs
from lanewright.serving.engines.operation import Footprint, Sizing
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.lanes.model import Lane
from lanewright.serving.models.outline import Outline, outline
from lanewright.serving.models.resolve import locate
from lanewright.serving.runtimes.devices import find_device
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record

_Parts = dict[str, int | None]  # each GPU, or the host's memory, with its total bytes


def plan(lanes: Sequence[Declared], gpu_memory: int | None, store: ProductionStore, progress: Progress) -> Record:
    totals: _Parts = {}
    planned = []
    for declared in lanes:
        parts, on_gpu = _parts(declared.in_production, gpu_memory, progress)
        totals |= parts
        measured = None if gpu_memory else store.residency(declared.key)  # another card would give another figure
        planned.append(_lane(declared.in_production, parts, on_gpu, measured, progress))
    devices = [_device(name, total, planned) for name, total in totals.items()]
    verdicts: list[Verdict] = [device["verdict"] for device in devices]
    chosen = [lane["caches"][0] for lane in planned if lane["caches"]]
    verdicts += ["fail" for cache in chosen if cache["concurrency"] is not None and cache["concurrency"] < 1]
    return {"verdict": overall(verdicts), "lanes": planned, "devices": devices}


def _parts(lane: Lane, gpu_memory: int | None, progress: Progress) -> tuple[_Parts, bool]:
    choice, place = lane.twin.device, f" on {lane.twin.host}" if lane.twin.host else ""
    if gpu_memory and choice != "cpu":
        count = lane.knobs.get("tensor_parallel") or len(lane.knobs.get("tensor_split", "1"))
        numbers = map(str, range(count)) if choice == "auto" else choice.split(",")
        return {f"GPU {number}{place}": gpu_memory for number in numbers}, True
    device = find_device([lane], progress)
    sizes = {gpu.number: gpu.total or None for gpu in device.survey()}
    if device.gpus:
        return {f"GPU {number}{place}": sizes.get(number) for number in device.gpus}, True
    return {f"RAM{place}": None if place else psutil.virtual_memory().total}, False


def _cpu_flags() -> Sequence[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        return next((line.split()[2:] for line in lines if line.startswith("flags")), ())
    return ()


def _outline(lane: Lane, name: str, progress: Progress) -> Outline:
    progress.step(f"reading the header of {name}")
    try:
        return outline(locate(name, ENGINES[lane.engine].model_format, lane.folder), lane.env)
    except LanewrightError as error:
        raise error.at(lane.where("model")) from None


def _lane(lane: Lane, parts: _Parts, on_gpu: bool, measured: Record | None, progress: Progress) -> Record:
    engine = ENGINES[lane.engine]
    measured = measured if measured and len(measured["resident"]) == len(parts) else None
    planned: Record = {"lane": lane.name, "engine": lane.engine, "group": lane.serve.group}
    planned["measured"] = measured and {key: measured[key] for key in ("at", "pool_bytes", "pool_tokens")}
    planned |= {"weights_bytes": None, "layers": None, "context_tokens": None, "caches": [], "warnings": []}
    resident = measured["resident"] if measured else None
    try:
        model = _outline(lane, lane.model, progress)
    except LanewrightError as error:
        if not (measured or lane.build.launcher):  # a launcher's engine may see files that this machine does not
            raise
        return planned | {"resident_bytes": _by_part(parts, resident), "warnings": [error.what]}
    knobs, warnings = effective_knobs(lane, engine), list(model.geometry.doubts)
    if extras := [name for name in knobs if engine.knobs[name].refers_to and name != "chat_template_file"]:
        warnings.append(f"the estimate leaves out {', '.join(extras)}")
    gpus = [total or 0 for total in parts.values()] if on_gpu and all(parts.values()) else []
    pool = measured["pool_bytes"] if measured else None
    flags = () if on_gpu or lane.twin.host else _cpu_flags()
    sizing = Sizing(model.geometry, model.weights, knobs, lane.args, {**os.environ, **lane.env}, gpus, pool, flags)
    own = engine.operation.footprint(sizing, None)
    others = [
        engine.operation.footprint(sizing, dtype) for dtype in engine.operation.cache_types if dtype != own.cache.dtype
    ]
    return planned | {
        "weights_bytes": model.weights,
        "layers": dict(Counter(layer.kind for layer in model.geometry.layers)),
        "context_tokens": own.cache.context,
        "caches": [_cache(each, own, resident, parts) for each in (own, *others)],
        "resident_bytes": _by_part(parts, resident or own.resident),
        "warnings": [*warnings, *own.notes],
    }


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


def _device(name: str, total: int | None, lanes: Sequence[Record]) -> Record:
    """Lanes of one group are never awake together, so only the largest counts."""
    here = [lane for lane in lanes if lane["resident_bytes"].get(name, 0) != 0]
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for lane in here:
        key = ("group", lane["group"]) if lane["group"] else ("lane", lane["lane"])
        groups[key].append(lane["resident_bytes"][name] or 0)
    needed = sum(map(max, groups.values()))
    unweighed = any(lane["resident_bytes"][name] is None for lane in here)
    verdict = "fail" if total and needed > total else "inconclusive" if unweighed or total is None else "pass"
    remedy = None
    if verdict == "fail":
        each_fits = total and all(size <= total for sizes in groups.values() for size in sizes)
        remedy = "give them one serve.group, so that they take turns" if each_fits else "take a smaller model or cache"
    elif verdict == "inconclusive":
        remedy = "serve each lane once, to have it measured" if total else "give its size with --gpu-memory"
    names = [lane["lane"] for lane in here]
    return {
        "device": name,
        "verdict": verdict,
        "total_bytes": total,
        "needed_bytes": None if unweighed and verdict != "fail" else needed,
        "lanes": names,
        "remedy": remedy,
    }
