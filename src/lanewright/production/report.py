"""What the production commands find, as lines of text: the answer first, then its evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lanewright.production.evidence import proof_text
from lanewright.production.settings import changes_text, shown
from lanewright.store.runs import Record


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def _proofs(proofs: Sequence[Record]) -> Iterator[str]:
    knobs = [proof for proof in proofs if proof["status"] != "unproven"]
    proven = [f"{proof['knob']} {shown(proof['requested'])}" for proof in knobs if proof["status"] == "proven"]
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
        if lane["proofs"] and not lane["process"]:
            yield "  no engine is up; the revision showed this when it was made:"
        yield from _proofs(lane["proofs"])


def _with_digest(name: str, part: Record) -> str:
    return f"{name} ({shown(part['digest'])})" if part["digest"] and part["digest"] not in name else shown(name)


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
    """A change that has ended is shown once."""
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
            values = ", ".join(f"{side} {shown(each[side])}" for side in sides)
            yield f"  {each['setting']}  " + ": ".join(filter(None, (values, each["cause"])))
            yield f"    try: {each['remedy']}"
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
