"""Format the results of `doctor` and `disk` for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from lanewright.store.runs import Record

_MOST_REASONS = 3


def size_text(size: int | None) -> str:
    if size is None:
        return "unknown"
    if size >= 999_500_000:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 999_500 else f"{size / 1e3:.0f} kB"


def _count(number: int | None, noun: str) -> str:
    return f"{'an unknown number of' if number is None else number} {noun}{'' if number == 1 else 's'}"


def doctor_lines(found: Record) -> Iterator[str]:
    counts = Counter(finding["severity"] for finding in found["findings"])
    lead = ", ".join(_count(counts[severity], severity) for severity in ("error", "warning") if counts[severity])
    yield f"{found['verdict'].upper()}  {lead or 'nothing is wrong'}"
    for finding in found["findings"]:
        yield f"  {finding['severity']:7}  {finding['cause']}"
        yield f"           try: {finding['remedy']}"
    yield ""
    last = None
    for label, text in _facts(found):
        yield f"{'' if label == last else label:9}{text}"
        last = label


def _facts(found: Record) -> Iterator[tuple[str, str]]:
    yield "version", f"Lanewright {found['version']}, Python {found['python']}, {found['platform']}"
    yield from _devices(found["cpu"], found["gpus"])
    for build in found["builds"]:
        origin = f"conda-forge {build['build']}" if build["build"] else build["path"]
        yield "engines", f"{build['engine']} {build['version'] or 'of an unknown version'} ({origin})"
    if not found["builds"]:
        yield "engines", "none installed yet"
    for build in found["default_builds"]:
        missing = f"{build['engine']}: not on PATH, so a lane must name its build"
        yield "default", missing if build["state"] == "missing" else f"{build['label']}: {build['state']}"
    for name in ("home", "cache"):
        folder = found[name]
        yield name, folder["path"] + (" (not made yet)" if folder["exists"] is False else "")
        models = f"{_count(len(folder['models']), 'model')}, " if folder.get("models") else ""
        yield name, f"{models}{size_text(folder['free_bytes'])} free"
    extras = found["extras"].items()
    yield "extras", ", ".join(f"{name} {'' if extra['installed'] else 'not '}installed" for name, extra in extras)
    yield from _home(found["store"], found["serve"], found["psyches"])
    for lane in found["lanes"]:
        yield "lanes", f"{lane['file']}: {lane['lane'] or 'cannot be read'}"
        for part in (lane[name] for name in ("build", "model") if lane[name]):
            yield "lanes", f"  {part.get('label') or part['name']}: {part['state']}"


def _devices(cpu: Record, gpus: list[Record] | None) -> Iterator[tuple[str, str]]:
    memory = f"{size_text(cpu['free_bytes'])} of {size_text(cpu['memory_bytes'])} of memory free"
    yield "CPU", f"{_count(cpu['threads'], 'thread')}, {memory}"
    if not gpus:
        yield "GPU", "unknown" if gpus is None else "no NVIDIA or AMD card found"
    for gpu in gpus or ():
        used = f"{size_text(gpu['used_bytes'])} of {size_text(gpu['memory_bytes'])}" if gpu["memory_bytes"] else None
        yield (
            f"GPU {gpu['number']}",
            f"{gpu['name']}, {used or 'unknown memory'} used, driver {gpu['driver'] or 'unknown'}",
        )


def _home(store: Record, serve: Record, psyches: Record) -> Iterator[tuple[str, str]]:
    if store["state"] in ("absent", "unusable"):
        yield "store", "none yet" if store["state"] == "absent" else "unusable"
    else:
        held = f"{_count(store['runs'], 'run')}, {_count(len(store['lanes']), 'lane')} with a history"
        yield "store", f"{store['state']}: {held}"
    running = f"running at {serve['url']} (pid {serve['pid']})"
    yield "serve", {"running": running, "stopped": "not running"}.get(serve["state"], "unknown")
    for lane in serve["lanes"]:
        yield "serve", f"  {lane['lane']}: {lane['state']}"
    if psyches["runs"] != 0:
        yield "psyches", f"{_count(psyches['runs'], 'run')}, {psyches['running'] or 'none'} running"


def disk_lines(found: Record) -> Iterator[str]:
    items, taken = found["items"], size_text(found["size_bytes"])
    states = {item["state"] for item in items}
    if "freed" in states:
        yield f"Freed {size_text(found['freed_bytes'])}; Lanewright now takes {taken}."
    elif "unneeded" in states:
        yield f"Lanewright takes {taken}; --free would free {size_text(found['unneeded_bytes'])}."
    else:
        yield f"Lanewright takes {taken}, and none of it can be freed."
    yield from (f"warning: {warning}" for warning in found["warnings"])
    yield from ("", f"cache  {found['cache']}", f"home   {found['home']}", *([""] if items else []))
    for item in sorted(items, key=lambda item: -item["size_bytes"]):
        yield f"{size_text(item['size_bytes']):>8}  {item['state']:8}  {item['kind']:10}  {item['name']}"
        reasons, more = item["needed_by"][:_MOST_REASONS], len(item["needed_by"]) - _MOST_REASONS
        notes = [*(f"by {reason}" for reason in reasons), *([f"and {more} more"] if more > 0 else [])]
        yield from (f"{'':10}{note}" for note in (*notes, item["reason"]) if note)
    if sum(item["kind"] in ("engine", "packages") for item in items) > 1:
        yield from ("", "Builds share files with each other and the package cache; a total counts each once.")
