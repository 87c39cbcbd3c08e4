"""Read each Ollama knob back from the engine's evidence.

Ollama has had three runners: llama.cpp as a library, its own engine, and from 0.30 llama-server. What llama.cpp prints
is the best evidence. Its own engine prints only the request that it was loaded with, and the memory that it took.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from lanewright.engines.evidence import (
    Capacity,
    Evidence,
    KvPool,
    Placement,
    Reading,
    confirmed_by_pool,
    from_hit,
    quotes,
)
from lanewright.engines.log import EngineLog, LogMatch
from lanewright.engines.settled import holds, scalar

_UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_CACHE_BITS = {"f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q4_0": 4.5}

_STARTED = r'msg="starting (runner|llama.server)" cmd=.* --model '
_KV_SIZE = r"size = +(?P<mib>\d+\.\d+) MiB.*K \((?P<k>\w+)\).*V \((?P<v>\w+)\)"
_TAKEN = r'msg="{}" device=(?P<device>\S+) size="(?P<size>[\d.]+) (?P<unit>B|[KMG]iB)"'
_BUFFER = r"(?<!\S)(?P<device>\S+) model buffer size = +(?P<size>\d+\.\d+) (?P<unit>MiB)"
_HOST = r"CPU|BLAS|AMX|_Host$"
_OFFLOADED = r"offloaded (\d+)/([1-9]\d*) layers to GPU"
_CACHE_REFUSED = (
    r"OLLAMA_FLASH_ATTENTION must be enabled|unsupported OLLAMA_KV_CACHE_TYPE|kv cache type not supported by model"
    r"|quantized kv cache requested but flash attention disabled"
)
_FLASH_REFUSED = r"flash attention enabled but not supported|flash_attn .*forcing off"


def _load(evidence: Evidence) -> EngineLog:
    """Return the log of the latest load, without llama-server's fitting pass before it or a draft model after it."""
    started = evidence.log.last(_STARTED)
    log = evidence.log.after(started.line.number - 1) if started else evidence.log
    return log.before(r"loading draft model '|creating MTP draft context")


def _model_load(evidence: Evidence) -> EngineLog:
    return _load(evidence).after_last("llama_model_loader: loaded meta data")


def _given(evidence: Evidence, field: str, flags: str) -> LogMatch | None:
    """Find a value that Ollama gave its runner after its own rules: in the request to load, or else as a flag."""
    load = _load(evidence)
    return load.last(rf"Operation:commit.* {field}:(\w*)") or load.first(rf"(?<= )(?:{flags}) (\w+)(?=[ \"])")


def _bytes(hit: LogMatch) -> float:
    return float(hit["size"]) * _UNITS[hit["unit"]]


def _context(evidence: Evidence) -> Reading | None:
    if loaded := evidence.fact("/api/ps", "context_length"):
        return Reading(loaded, (f"/api/ps: context_length = {loaded}",))
    total, count = _given(evidence, "KvSize", "-c|--ctx-size"), slots(1, evidence)
    return Reading(int(total[1]) // count.observed, quotes(total)) if total and count and count.observed else None


def context(requested: int, evidence: Evidence) -> Reading | None:
    reading = _context(evidence)
    if reading is None or reading.observed == requested:
        return reading
    why = quotes(evidence.log.last("requested context size too large for model"))
    if own := evidence.fact("parameters", "num_ctx"):
        why += (f"the model's parameter num_ctx, {own}, outranks this knob; set parameters.num_ctx in its place",)
    return Reading(reading.observed, (*why, *reading.quotes))


def slots(requested: int, evidence: Evidence) -> Reading | None:
    hit = _model_load(evidence).last(r"n_seq_max += (\d+)") or _given(evidence, "Parallel", "-np|--parallel")
    if hit is None or not hit[1].isdecimal():
        return None
    reduced = evidence.log.last("does not currently support parallel requests") if int(hit[1]) != requested else None
    return Reading(int(hit[1]), quotes(reduced, hit))


def _cache_type(evidence: Evidence) -> Reading | None:
    if hit := _model_load(evidence).first(_KV_SIZE):
        return Reading(hit["k"] if hit["k"] == hit["v"] else f"{hit['k']}/{hit['v']}", quotes(hit))
    return from_hit(_load(evidence).last(r"Operation:commit.* KvCacheType:(\w*)"), lambda name: name or "f16")


def cache_type(requested: str, evidence: Evidence) -> Reading | None:
    reading = _cache_type(evidence)
    if reading is None or reading.observed == requested:
        return reading and confirmed_by_pool(reading, evidence)
    return Reading(reading.observed, (*quotes(evidence.log.last(_CACHE_REFUSED)), *reading.quotes))


def flash_attention(requested: bool, evidence: Evidence) -> Reading | None:
    resolved = r"(?:flash_attn +=|Flash Attention(?: (?:was auto|not supported), set to)?) (enabled|disabled|1|0)\b"
    hit = _model_load(evidence).last(resolved) or _load(evidence).last(r"Operation:commit.* FlashAttention:(\w+)")
    if hit is None or hit[1] == "Auto":
        return None
    on = hit[1].lower() in ("enabled", "1", "true")
    return Reading(on, quotes(evidence.log.last(_FLASH_REFUSED) if on != requested else None, hit))


def batch(_: int, evidence: Evidence) -> Reading | None:
    # Ollama's own runners fill the batches themselves, whatever llama.cpp would take.
    hit = _given(evidence, "BatchSize", "--batch-size") or _model_load(evidence).last(r"n_ubatch += (\d+)")
    return from_hit(hit, scalar)


def threads(_: int, evidence: Evidence) -> Reading | None:
    hit = _load(evidence).last(r"system_info: n_threads = (\d+)")
    return from_hit(hit or _given(evidence, "NumThreads", "-t|--threads"), scalar)


def _weights(evidence: Evidence) -> list[LogMatch]:
    return list(_model_load(evidence).hits(_BUFFER)) or list(_load(evidence).hits(_TAKEN.format("model weights")))


def _on_gpu(evidence: Evidence) -> list[LogMatch]:
    return [hit for hit in _weights(evidence) if not re.search(_HOST, hit["device"]) and _bytes(hit)]


def gpu_layers(requested: int, evidence: Evidence) -> Reading | None:
    if _weights(evidence) and not _on_gpu(evidence):
        return Reading(0, quotes(*_weights(evidence)))
    if (hit := _load(evidence).last(_OFFLOADED)) is None:
        return None
    reading = Reading(int(hit[1]), quotes(hit, *_on_gpu(evidence)))
    return reading.marked("proven") if int(hit[1]) == int(hit[2]) <= requested else reading


def parameters(requested: Mapping[str, Any], evidence: Evidence) -> Reading | None:
    if (shown := evidence.fact("parameters")) is None:
        return None
    observed = {name: shown.get(name) for name in requested}
    lines = tuple(f"/api/show: {name} = {value}" for name, value in observed.items())
    if "num_ctx" in requested and (loaded := _context(evidence)):
        observed["num_ctx"] = loaded.observed
        lines += (*quotes(evidence.log.last("requested context size too large for model")), *loaded.quotes)
    if not all(holds(observed[name], value) for name, value in requested.items()):
        return Reading(observed, lines)
    return Reading(observed, lines, "proven" if requested.keys() <= {"num_ctx"} else "resolved")


def _pool(evidence: Evidence, context: int | None) -> KvPool | None:
    caches = list(_model_load(evidence).hits(_KV_SIZE))  # a sliding-window model has two
    taken = list(_load(evidence).hits(_TAKEN.format("kv cache")))
    kind, count = _cache_type(evidence), slots(1, evidence)
    if not (context and count and (caches or taken)):
        return None
    size = sum(float(hit["mib"]) for hit in caches) * _UNITS["MiB"] or sum(map(_bytes, taken))
    bits = _CACHE_BITS.get(kind.observed) if kind else None
    return KvPool(context * count.observed, size, bits, (caches or taken)[0].quote)


def _placement(evidence: Evidence) -> Placement | None:
    on_gpu = _on_gpu(evidence)
    if not (shown := on_gpu or _weights(evidence)):
        return None
    load = _load(evidence)
    offloaded = load.last(_OFFLOADED) if on_gpu else None
    layers = int(offloaded[1]) / int(offloaded[2]) if offloaded else None
    # Experts leave the GPU without their layers.
    spilled = offloaded if layers and layers < 1 else load.first("filling dense-only layers back-to-front")
    asked_for = "gpu_layers" in evidence.knobs or load.first(r'"model layers"=\d+ requested=\d| -ngl \d')
    crowded = spilled.quote if spilled and not asked_for else None
    return Placement(bool(on_gpu), shown[0].quote, sum(map(_bytes, on_gpu)) / _UNITS["MiB"], layers, crowded)


def capacity(evidence: Evidence) -> Capacity:
    reading = _context(evidence)
    tokens = reading.observed if reading else None
    return Capacity(tokens, 1, _pool(evidence, tokens), _placement(evidence))


def settled(evidence: Evidence) -> dict[str, Any]:
    """Return the variables as Ollama parsed them, and what it then loaded. Each knob has its own name."""
    config = evidence.log.first(r'msg="server config" env="map\[(.*)\]"')
    parsed = re.findall(r"\bOLLAMA_(\w+):(\[[^\]]*\]|\S*)", config[1] if config else "")
    own = {"host", "models", "context_length", "num_parallel", "kv_cache_type", "flash_attention"}
    found = {name.lower(): scalar(value) for name, value in parsed if name.lower() not in own}
    readings = {
        "max_sequences": slots(1, evidence),
        "kv_cache_dtype": _cache_type(evidence),
        "flash_attention": flash_attention(True, evidence),
        "micro_batch_tokens": batch(1, evidence),
        "threads": threads(1, evidence),
    }
    if started := evidence.log.last(_STARTED):
        text = started.line.text
        found["runner"] = "ollama" if "-engine" in text else "llama.cpp" if " runner " in text else "llama-server"
    return found | {name: reading.observed for name, reading in readings.items() if reading}
