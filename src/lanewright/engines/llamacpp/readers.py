"""Read each llama.cpp knob back from the engine's evidence."""

from __future__ import annotations

import re
from itertools import pairwise, zip_longest
from pathlib import Path

from lanewright.engines.evidence import (
    Capacity,
    Evidence,
    KvPool,
    Placement,
    Reader,
    Reading,
    Status,
    confirmed_by_pool,
    drafting,
    from_hit,
    quotes,
)
from lanewright.engines.llamacpp.messages import CROWDED
from lanewright.engines.llamacpp.server import TEMPLATE_TEST_MESSAGE
from lanewright.engines.llamacpp.values import CACHE_BITS, CONTEXT_PADDING, method_of
from lanewright.engines.log import EngineLog, LogMatch
from lanewright.engines.lora import by_effect

_MIB = 1 << 20
_FEWEST_DRAFTS = 4
_SPLIT_TOLERANCE = 0.06  # whole layers move, and the output layer is larger than the rest

KV_SIZE = r"size = +(?P<mib>\d+\.\d+) MiB \( *(?P<cells>[1-9]\d*) cells,.*?(/(?P<streams>[1-9]\d*))? seqs\), K \((?P<k>\w+)\).*V \((?P<v>\w+)\)"  # noqa: E501
_OFFLOADED = r"offloaded (\d+)/([1-9]\d*) layers to GPU"
_HOST_BUFFER = r"CPU|BLAS|AMX|_Host$"
_DRAFT_STATISTICS = (
    r"statistics +(?P<method>[\w-]+):.*#gen drafts = +(?P<drafts>[1-9]\d*).*#gen tokens = +(?P<tokens>\d+)"
)


def main_load(evidence: Evidence) -> EngineLog:
    """Return the log of the main model's load, without the fitting pass before it or a draft model after it."""
    boot = evidence.log.before(r"loading draft model '|creating MTP draft context|initializing(, n_| )slots")
    return boot.after_last("llama_model_loader: loaded meta data")


def buffers(evidence: Evidence, kind: str = "model") -> list[LogMatch]:
    return list(main_load(evidence).hits(rf"(?<!\S)(?P<device>\S+) {kind} buffer size = +(?P<mib>\d+\.\d+) MiB"))


def _gpu_buffers(evidence: Evidence, kind: str = "model") -> list[LogMatch]:
    found = buffers(evidence, kind)
    return [hit for hit in found if not re.search(_HOST_BUFFER, hit["device"]) and float(hit["mib"])]


def _gpu_mib(evidence: Evidence) -> float:
    return sum(float(hit["mib"]) for hit in _gpu_buffers(evidence))


def _pool(evidence: Evidence) -> KvPool | None:
    caches = list(main_load(evidence).hits(KV_SIZE))  # a sliding-window model has two
    if not caches:
        return None
    tokens = max(int(hit["cells"]) * int(hit["streams"] or 1) for hit in caches)
    bits = [CACHE_BITS.get(caches[0][half], 0) for half in "kv"]
    size = sum(float(hit["mib"]) for hit in caches) * _MIB
    return KvPool(tokens, size, sum(bits) / 2 if all(bits) else None, caches[0].quote)


def _placement(evidence: Evidence) -> Placement | None:
    on_gpu = _gpu_buffers(evidence)
    if not (shown := on_gpu or buffers(evidence)):
        return None
    offloaded, crowded = main_load(evidence).last(_OFFLOADED), evidence.log.first(CROWDED)
    layers = int(offloaded[1]) / int(offloaded[2]) if on_gpu and offloaded else None
    quote = "\n".join(quotes(offloaded if layers and layers < 1 else None, shown[0]))
    # With several GPUs the engine may only have shared a dense model out again. Experts leave without their layers.
    short = crowded.quote if crowded and (layers != 1 or "dense-only" in crowded.quote) else None
    return Placement(bool(on_gpu), quote, _gpu_mib(evidence), layers, short)


def capacity(evidence: Evidence) -> Capacity:
    reading = _slot_context(evidence)
    return Capacity(reading.observed if reading else None, 1, _pool(evidence), _placement(evidence))


def _slot_context(evidence: Evidence) -> Reading | None:
    served = evidence.fact("/props", "default_generation_settings", "n_ctx")
    hit = evidence.log.first(r"(?:new slot,? n_ctx(?:_slot)?|n_slots = \d+, n_ctx_slot) = (\d+)")
    if not served:
        return from_hit(hit)
    return Reading(served, quotes(hit) if hit and int(hit[1]) == served else (f"/props: n_ctx = {served}",))


def context(requested: int, evidence: Evidence) -> Reading | None:
    reading = _slot_context(evidence)
    if reading is None or reading.observed == requested:
        return reading
    if requested < reading.observed < requested + CONTEXT_PADDING:
        return reading.marked("proven", f"the engine rounds a context up to a multiple of {CONTEXT_PADDING}")
    capped = evidence.log.first(r"exceeds the training context of the model")
    return Reading(reading.observed, (*quotes(capped), *reading.quotes))


def slots(requested: int | str, evidence: Evidence) -> Reading | None:
    served = evidence.fact("/props", "total_slots")
    logged = from_hit(evidence.log.first(r"\bn_slots = (\d+)"))
    reading = logged or (Reading(served, (f"/props: total_slots = {served}",)) if served else None)
    return reading.marked("proven") if reading and requested == "auto" else reading


def context_setting(name: str) -> Reader:
    return lambda _, evidence: from_hit(main_load(evidence).last(rf"llama_context: {name} += (\d+)"))


def cache_type(_: str, evidence: Evidence) -> Reading | None:
    hit = main_load(evidence).first(KV_SIZE)
    if hit is None:
        return None
    observed = hit["k"] if hit["k"] == hit["v"] else f"{hit['k']}/{hit['v']}"
    return confirmed_by_pool(Reading(observed, quotes(hit)), evidence)


def flash_attention(_: bool, evidence: Evidence) -> Reading | None:
    load = main_load(evidence)
    resolved = r"Flash Attention(?: (?:was auto|not supported), set to)?"
    hit = load.last(rf"(?:flash_attn +=|{resolved}) (enabled|disabled|1|0)\b")
    if hit is None:
        return None
    forced = load.first(r"flash_attn .*forcing off|enabling flash_attn since")
    return Reading(hit[1] in ("enabled", "1"), quotes(forced, hit))


def gpu_layers(requested: int, evidence: Evidence) -> Reading | None:
    if not buffers(evidence):
        return None
    if not _gpu_buffers(evidence):  # some builds claim "offloaded" layers even with no device
        return Reading(0, quotes(evidence.log.first("no usable GPU found"), *buffers(evidence)))
    hit = main_load(evidence).last(_OFFLOADED)
    if hit is None:
        return None
    reading = Reading(int(hit[1]), quotes(hit, *_gpu_buffers(evidence)))
    return reading.marked("proven") if int(hit[1]) == int(hit[2]) <= requested else reading


def cpu_experts(requested: int, evidence: Evidence) -> Reading | None:
    load = main_load(evidence)
    if not buffers(evidence):
        return None
    dense = load.last(r"n_expert += 0$")
    if dense or not _gpu_buffers(evidence):
        why = "the model has no experts" if dense else "the whole model is on the CPU already"
        return Reading(0, (*quotes(dense or buffers(evidence)[0]), why), "inert" if requested else None)
    if moved := list(load.hits(r"tensor blk\.(\d+)\.ffn_\w+_(?:ch)?exps.* buffer type overridd?en to")):
        # A model's first layers may be dense, so the last layer moved tells the setting, not their count.
        layers, total = max(int(hit[1]) for hit in moved) + 1, load.last(r"n_layer += (\d+)")
        whole = total is not None and layers == int(total[1]) <= requested
        return Reading(layers, quotes(moved[0], moved[-1]), "proven" if whole else None)
    return _experts_by_difference(requested, evidence)


def _experts_by_difference(requested: int, evidence: Evidence) -> Reading | None:
    """Judge by the weights that left the GPU, since at its usual verbosity the engine names no tensor."""
    before, knob = evidence.baseline, "cpu_expert_layers"
    if before is None or {**before.knobs, knob: requested} != evidence.knobs:
        return None
    # With neither knob, the engine may have kept some experts on the CPU of its own accord.
    was = before.knobs.get(knob, 0 if "gpu_layers" in before.knobs else None)
    if was in (None, requested):
        return None
    placed = before.capacity.placement
    moved = ((placed and placed.gpu_mib) or 0) - _gpu_mib(evidence)
    status: Status = "proven" if moved * (requested - was) > 0 else "inert"
    return Reading(f"{-moved:+,.0f} MiB of weights on the GPU", quotes(*_gpu_buffers(evidence)), status)


def _shares(found: list[LogMatch], devices: int) -> list[float]:
    sizes = dict.fromkeys(range(devices), 0.0)
    for hit in found:
        number = int(digits[0]) if (digits := re.search(r"\d+", hit["device"])) else 0
        sizes[number] = sizes.get(number, 0.0) + float(hit["mib"])
    return [size / sum(sizes.values()) for size in sizes.values()]


def tensor_split(requested: list[float], evidence: Evidence) -> Reading | None:
    if not buffers(evidence):
        return None
    if not _gpu_buffers(evidence):
        return Reading(None, (*quotes(*buffers(evidence)), "no weights are on a GPU"), "inert")
    wanted = [share / (sum(requested) or 1) for share in requested]
    # The engine deals out whole layers. Their weights show that unless experts stay behind; their caches still do.
    readings = []
    for found in filter(None, (_gpu_buffers(evidence), _gpu_buffers(evidence, "KV"))):
        shares = _shares(found, len(wanted))
        pairs = zip_longest(shares, wanted, fillvalue=0.0)
        close = all(abs(got - asked) <= _SPLIT_TOLERANCE and bool(got) == bool(asked) for got, asked in pairs)
        observed = [round(share, 2) for share in shares]
        readings.append(Reading(observed, quotes(*found), "proven" if close else "overridden"))
    return next((reading for reading in readings if reading.status == "proven"), readings[-1])


def speculation(requested: str, evidence: Evidence) -> Reading | None:
    timings = evidence.fact("copying")
    if not timings:
        return None
    drafted, accepted = timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)
    hit = evidence.log.last(_DRAFT_STATISTICS)
    method = method_of(hit["method"]) if hit else None
    account = f"timings of a copying task: draft_n = {drafted}, draft_n_accepted = {accepted}"
    refusal = evidence.log.first(r"speculative decoding not supported|failed to initialize speculative")
    return drafting(requested, method, drafted, account, *quotes(hit, refusal))


def speculative_tokens(requested: int, evidence: Evidence) -> Reading | None:
    # The engine logs running totals after each request, and the copying task added the most.
    totals = [
        (0, 0, ""),
        *((int(hit["drafts"]), int(hit["tokens"]), hit.quote) for hit in evidence.log.hits(_DRAFT_STATISTICS)),
    ]
    drafts, tokens, quote = max(
        ((d1 - d0, t1 - t0, quote) for (d0, t0, _), (d1, t1, quote) in pairwise(totals)), default=(0, 0, "")
    )
    if drafts < _FEWEST_DRAFTS:
        return None
    lines = (quote, f"a copying task made {drafts} drafts of {tokens} tokens in all")
    if tokens > drafts * requested:
        return Reading(round(tokens / drafts, 1), lines)
    # Only the last draft may be cut short by the end of the reply. Shorter ones may mean a lower limit, or only doubt.
    full = tokens == drafts * requested or (tokens > (drafts - 1) * requested and tokens % drafts)
    return Reading(requested, lines) if full else Reading(round(tokens / drafts, 1), lines, "unknown")


def draft_model(requested: str, evidence: Evidence) -> Reading | None:
    reading = from_hit(evidence.log.first(r"loading draft model '(.*)'"), str)
    if reading and not evidence.fact("copying", "draft_n"):
        return reading.marked("inert", "it drafted nothing in a copying task")
    return reading


def idle_sleep(requested: int, evidence: Evidence) -> Reading | None:
    idle = evidence.fact("idle")
    if not idle:
        return None
    if not idle["asleep"]:
        return Reading(None, (f"/props: is_sleeping = false after {idle['seconds']:.0f} idle seconds",), "inert")
    account = f"/props: is_sleeping = true after {idle['seconds']:.1f} idle seconds"
    lines = (account, *quotes(evidence.log.last("entering sleeping state")))
    return Reading(round(idle["seconds"]), lines, "proven" if idle["seconds"] > requested - 1 else "overridden")


def projector(requested: str, evidence: Evidence) -> Reading | None:
    modalities = evidence.fact("/props", "modalities")
    if not modalities:
        return None
    senses = [sense for sense, present in modalities.items() if present]
    lines = (
        f"/props: modalities = {', '.join(senses) or 'text only'}",
        *quotes(evidence.log.first("loaded multimodal")),
    )
    return Reading(requested, lines) if senses else Reading(None, lines, "inert")


def _template(requested: str, evidence: Evidence, is_served: bool) -> Reading | None:
    prompt = evidence.fact("/apply-template", "prompt")
    if prompt is None:
        return None
    lines = (f"/apply-template turned a one-line chat into {prompt[:160]!r}",)
    if TEMPLATE_TEST_MESSAGE not in prompt:
        return Reading("a template that drops the message", lines)
    return Reading(requested if is_served else "another template", lines)


def template_name(requested: str, evidence: Evidence) -> Reading | None:
    served = evidence.fact("/props", "chat_template") or ""
    # The engine swaps this one name for its source.
    return _template(requested, evidence, served == requested or (requested == "chatml" and "<|im_start|>" in served))


def template_file(requested: str, evidence: Evidence) -> Reading | None:
    if not Path(requested).is_file() or Path(requested).stat().st_size > _MIB:
        return None
    wanted = Path(requested).read_text(encoding="utf-8", errors="replace")
    return _template(requested, evidence, (evidence.fact("/props", "chat_template") or "").split() == wanted.split())


def _adapters(requested: list[str], evidence: Evidence, always: bool) -> Reading | None:
    listed = evidence.fact("/lora-adapters")
    if not isinstance(listed, list):
        return None
    files = [adapter["path"] for adapter in listed if bool(adapter["scale"]) == always]
    reading = Reading(files, (f"/lora-adapters lists {len(files)} {'in use' if always else 'at scale 0'}",))
    return by_effect(reading, requested, evidence.fact("effects")) if files == requested else reading


def lora(requested: list[str], evidence: Evidence) -> Reading | None:
    return _adapters(requested, evidence, always=True)


def adapters(requested: list[str], evidence: Evidence) -> Reading | None:
    return _adapters(requested, evidence, always=False)
