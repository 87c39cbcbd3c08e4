"""A memory plan as lines of text: each device's verdict first, then each lane's sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewright.production.report import table
from lanewright.store.runs import Record

_CAVEAT = (
    "A pool that fits does not prove a depth: a long prompt needs working memory too. "
    "`lanewright ceiling LANE.yaml` measures how deep a lane really goes."
)


def _size(size: float | None) -> str:
    if size is None:
        return "unknown"
    power = min(3, max(0, (int(size).bit_length() - 1) // 10))
    return f"{size / 1024**power:,.{2 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _count(number: float | None) -> str:
    return "unknown" if number is None else f"{number:,}".removesuffix(".0")


def _span(size: Record) -> str | None:
    """Return None for a size that is exact, or wholly unknown."""
    if size["high"] is None:
        return f"at least {_size(size['low'])}" if size["low"] else None
    return None if size["low"] == size["high"] else f"between {_size(size['low'])} and {_size(size['high'])}"


def _device_lines(device: Record, lanes: Sequence[Record]) -> Iterator[str]:
    sizes = f"{_size(device['needed_bytes'])} of {_size(device['total_bytes'])}"
    yield f"{device['verdict'].upper()}  {device['device']}: {sizes} for {', '.join(device['lanes']) or 'no lane'}"
    if span := _span(device["needed_range"]):
        yield f"  estimated: {span}"
    for lane in lanes:
        if lane["lane"] in device["lanes"] and lane["caches"] and not lane["holds_a_request"]:
            verb = "cannot" if lane["holds_a_request"] is False else "may not"
            yield f"  {lane['lane']}: its pool {verb} hold one request of {_size(lane['caches'][0]['request_bytes'])}"
    if device["remedy"]:
        yield f"  try: {device['remedy']}"


def _lane_lines(lane: Record) -> Iterator[str]:
    layers = " and ".join(f"{count} {kind}" for kind, count in (lane["layers"] or {}).items())
    shape = f", {layers} layers, {lane['context_tokens']:,} tokens a request" if layers else ""
    yield f"{lane['lane']}: weights {_size(lane['weights_bytes'])}{shape}"
    rows: list[Sequence[str]] = [
        ("KV type", "per token", "per request", "pool", "pool tokens", "requests", "most alone")
    ]
    for cache in lane["caches"]:
        amounts = (_size(cache[key]) for key in ("token_bytes", "request_bytes", "pool_bytes"))
        counts = (_count(cache[key]) for key in ("pool_tokens", "concurrency", "most_concurrency"))
        rows.append((cache["dtype"] + (" (set)" if cache is lane["caches"][0] else ""), *amounts, *counts))
    yield from table(rows) if lane["caches"] else ()
    if span := _span(lane["pool_range"]):
        yield f"  the pool is {span}"
    resident = ", ".join(f"{_size(size)} of {part}" for part, size in lane["resident_bytes"].items())
    measured = lane["measured"]
    source = f"measured {measured['at'][:19].replace('T', ' ')} UTC" if measured else "estimated; `serve` measures it"
    yield f"  takes {resident} ({source})"
    yield from (f"  warning: {text}" for text in lane["warnings"])


def plan_lines(plan: Record) -> Iterator[str]:
    for device in plan["devices"]:
        yield from _device_lines(device, plan["lanes"])
    for lane in plan["lanes"]:
        yield ""
        yield from _lane_lines(lane)
    yield ""
    yield _CAVEAT
