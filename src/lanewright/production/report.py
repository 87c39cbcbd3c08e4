"""Format the results of the production commands as lines of text: the answer first, then its evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lanewright.compare.report.words import counted
from lanewright.config.diff import changes_text, value_text
from lanewright.production.evidence import proof_text
from lanewright.store.runs import Record

_PLAN_CAVEAT = (
    "A pool that fits does not prove a depth: a long prompt needs working memory too. "
    "`lanewright ceiling LANE.yaml` measures how deep a lane really goes."
)


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _proofs(proofs: Sequence[Record]) -> Iterator[str]:
    knobs = [proof for proof in proofs if proof["status"] != "unproven"]
    proven = [f"{proof['knob']} {value_text(proof['requested'])}" for proof in knobs if proof["status"] == "proven"]
    if proven:
        yield f"  proven    {', '.join(proven)}"
    yield from (f"  warning: {proof_text(proof)}" for proof in knobs if proof["status"] != "proven")
    if passed := [proof["emitted"] for proof in proofs if proof["status"] == "unproven"]:
        yield f"  unproven  {' '.join(passed)}"


def status_lines(status: Record) -> Iterator[str]:
    supervisor = status["supervisor"]
    yield f"serving at {supervisor['url']}/v1 (pid {supervisor['pid']})" if supervisor else "`serve` is not running"
    for lane in status["lanes"]:
        source = f", from run {lane['run']}" if lane["run"] else ""
        revision = f"revision {lane['revision']}{source}" if lane["revision"] else "no revision yet"
        aliases = f" (also {', '.join(lane['aliases'])})" if lane["aliases"] else ""
        yield f"{lane['lane']}{aliases}: {lane['state']}, {revision}"
        if lane["cause"]:
            yield f"  error: {lane['cause']}"
        yield from (f"  warning: {text}" for text in lane["warnings"])
        if lane["engine"]:
            yield f"  build     {_with_digest(lane['build']['label'], lane['build'])}"
            yield f"  model     {_with_digest(lane['model']['name'], lane['model'])}"
        if engine := lane["process"]:
            health = "healthy" if lane["healthy"] else "not shown to be healthy"
            yield f"  process   pid {engine['pid']}, {health}, since {_time(engine['started'])}; {engine['log']}"
        if lane["requests_waiting"] is not None:
            yield f"  requests  {lane['requests_in_flight']} in flight, {lane['requests_waiting']} waiting"
        yield f"  restarts  {lane['restarts']}"
        yield from _probation(lane["probation"])
        if recorded := lane["traffic"]:
            yield f"  recorded  {counted(recorded['requests'], 'request')}, until {_time(recorded['newest'])}"
        if lane["proofs"] and not lane["process"]:
            yield "  no engine is up; the revision showed this when it was made:"
        yield from _proofs(lane["proofs"])


def _probation(probation: Record | None) -> Iterator[str]:
    if probation:
        state = probation["state"].replace("_", " ")
        yield f"  probation revision {probation['revision']}, {state}: {probation['summary']}"


def recording_lines(found: Record) -> Iterator[str]:
    for lane in found["lanes"]:
        sizes = {rank: _size(size) for rank, size in lane["body_bytes"].items()}
        requests, conversations = counted(lane["requests"], "request"), counted(lane["conversations"], "conversation")
        yield f"{lane['lane']}: {requests} in {conversations}"
        yield f"  when    {_time(lane['oldest'])} to {_time(lane['newest'])}"
        yield f"  routes  {', '.join(f'{route} {count:,}' for route, count in lane['routes'].items())}"
        yield f"  tools   offered in {lane['with_tools']:,}"
        yield f"  bodies  median {sizes['p50']}, 95% up to {sizes['p95']}, longest {sizes['p100']}"
        yield f"  stored  {_size(lane['bytes'])}"


def _with_digest(name: str, part: Record) -> str:
    return (
        f"{name} ({value_text(part['digest'])})" if part["digest"] and part["digest"] not in name else value_text(name)
    )


def _time(moment: str) -> str:
    return f"{moment[:19].replace('T', ' ')} UTC"


def change_lines(result: Record) -> Iterator[str]:
    lane, revision = result["lane"], result["revision"]
    if result["outcome"] == "unchanged":
        yield f"{lane} runs that already, as revision {revision}; nothing was changed"
    elif result["outcome"] == "failed":
        yield f"FAIL  {lane}: {changes_text(result['changes'])}"
        yield f"  {result['cause']}"
        yield f"  revision {revision} " + (
            "still serves" if result["serving"] else "is not up; see `lanewright status`"
        )
    else:
        previous = result["previous_revision"]
        override = result["reason"] if result["action"] == "promote" else None
        booted = result["serving"] or result["cause"]
        lead = ("OVERRIDDEN" if override else "PASS") if booted else "RECORDED"
        yield f"{lead}  {lane}: revision {previous} → {revision}, {changes_text(result['changes'])}"
        if override:
            yield f"  override  {' '.join(override.split())}"
        yield from _proofs(result["proofs"]) if result["serving"] else ()
        if result["cause"]:
            yield f"  warning: {result['cause']}"
        elif not result["serving"]:
            yield "  no `serve` has this lane, so only its file and history changed; the next one boots and proves it"
        target = f" --to {previous}" if result["action"] == "rollback" else ""
        yield f"  to undo: lanewright rollback {lane}{target}"
    if result["requests_cut"]:
        yield f"  warning: requests that outlasted serve.drain_timeout were cut: {result['requests_cut']}"


def history_lines(entries: Sequence[Record]) -> Iterator[str]:
    """Format the history, showing a change that has ended only once."""
    rows = []
    last = {entry["action"]: entry for entry in entries}
    for entry in entries:
        if entry["outcome"] == "began" and entry is not last[entry["action"]]:
            continue
        parts = [changes_text(entry["changes"]), entry["run"] and f"run {entry['run']}", entry["cause"]]
        why = "override" if entry["action"] in ("promote", "emit", "load", "export") else "reason"
        detail = "; ".join(filter(None, [*parts, entry["reason"] and f"{why}: {entry['reason']}"]))
        what = entry["action"] + (
            "" if entry["outcome"] == "done" or entry["action"] == "crash" else f" {entry['outcome']}"
        )
        rows.append((_time(entry["at"]), f"revision {entry['revision'] or '-'}", what, " ".join(detail.split())))
    return table(rows, "")


def drift_lines(found: Record) -> Iterator[str]:
    for lane in found["lanes"]:
        differences = lane["differences"]
        lead = f"{len(differences)} difference{'s' if len(differences) > 1 else ''}" if differences else "no drift"
        yield f"{lane['verdict'].upper()}  {lane['lane']}: {lead} at revision {lane['revision'] or '-'}"
        for each in differences:
            sides = [side for side in ("declared", "promoted", "running") if each[side] is not None]
            if each["kind"] in ("setting", "digest") and not each["setting"].startswith("serve."):
                sides = ["declared", "promoted"] + ([] if lane["state"] in ("down", "asleep") else ["running"])
            values = ", ".join(f"{side} {value_text(each[side])}" for side in sides)
            yield f"  {each['setting']}  " + ": ".join(filter(None, (values, each["cause"])))
            yield f"    try: {each['remedy']}"
        if not any(each["kind"] == "probation" for each in differences):
            yield from _probation(lane["probation"])
        yield from (f"  unknown  {each['setting']}: {each['remedy']}" for each in lane["unknown"])


def parked_lines(entries: Iterable[Record]) -> Iterator[str]:
    for entry in entries:
        state = "DUE" if entry["due"] else "PARKED"
        yield f"{state}  {entry['run']}  {entry['lane']}: {changes_text(entry['changes'])}"
        gains = ", ".join(f"{gain['name']} ×{gain['ratio']:.2f}" for gain in entry["gains"])
        until = " or ".join(f"a new {each}" if each.isalpha() else each for each in entry["until"])
        rows = [("gain", gains or "none shown"), ("reason", " ".join(entry["reason"].split())), ("until", until)]
        rows += [("due", reason) for reason in entry["due"]]
        for retry in entry["retries"]:
            rows.append(("retried", f"{_time(retry['started'])}  {retry['verdict']}  run {retry['run']}"))
        if entry["retries"] and entry["retries"][-1]["verdict"] == "pass":
            rows.append(("to ship", f"lanewright promote {entry['retries'][-1]['run']}"))
        yield from table(rows)
        if entry["error"]:
            yield f"  error: {entry['error']}"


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
    source = f"measured {_time(measured['at'])}" if measured else "estimated; `serve` measures it"
    yield f"  takes {resident} ({source})"
    yield from (f"  warning: {text}" for text in lane["warnings"])


def plan_lines(plan: Record) -> Iterator[str]:
    for device in plan["devices"]:
        yield from _device_lines(device, plan["lanes"])
    for lane in plan["lanes"]:
        yield ""
        yield from _lane_lines(lane)
    yield ""
    yield _PLAN_CAVEAT
