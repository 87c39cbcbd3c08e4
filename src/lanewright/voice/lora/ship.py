"""`adapter load`, `unload` and `export`: decide whether an adapter may ship, and hand it over."""

from __future__ import annotations

import re
from pathlib import Path

from lanewright import paths
from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import path_digest
from lanewright.production import control
from lanewright.production.policy import OVERRIDE, masked_reason
from lanewright.production.status import chosen
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import check_lane, prepare_launch
from lanewright.servers.side import describe_side
from lanewright.store.production import open_production
from lanewright.store.runs import Record
from lanewright.voice.lora.card import write_card
from lanewright.voice.lora.export import base_of, check_fits, export, shelf_of
from lanewright.voice.lora.weights import Adapter

_SHIPPED = ("digest", "path", "file_digest", "card")


def checked_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        remedy = "use at most 64 letters, digits, dots and dashes"
        raise LanewrightError(f"{name!r:.80} cannot be an adapter's name", where="--name", remedy=remedy)
    return name


def _served(lane: str) -> tuple[str, Record]:
    """Return a served lane's name and options. `lane` is its name or its file."""
    name = load_lane(Path(lane)).name if lane.lower().endswith((".yaml", ".yml")) else lane
    status = control.live() or control.order({"command": "status"}, Progress())  # raises, if nothing serves
    chosen([name], list(status["lanes"]))
    return name, status["lanes"][name]["options"]


def _model(described: Record) -> tuple[str, str]:
    return described["settings"]["engine"], described["model"]["digest"] or described["model"]["name"]


def _check_reason(override: str | None) -> None:
    if override is not None and not override.strip():
        raise LanewrightError("an override needs a reason", remedy='write --override "why this may ship"')


def _vouching(
    adapter: Adapter, gates: list[Record], described: Record, override: str | None
) -> tuple[str | None, bool]:
    """Return the last gate run on this lane's model and whether it passed. Refuse no pass without an override."""
    run = next((run for run in gates if _model(run["baseline"]) == _model(described)), None)
    passed = bool(run and run["verdict"] == "pass")
    if passed or override:
        return run["id"] if run else None, passed
    if run is None:
        what = f"{adapter.label} has {'been gated only on another model or engine' if gates else 'not been gated'}"
        raise LanewrightError(what, remedy=f"run `lanewright adapter gate` with this lane's file, {OVERRIDE}")
    doubted = ", ".join(check["name"] for check in run["checks"] if check["verdict"] == run["verdict"])
    what = f"{adapter.label} did not pass: the verdict of run {run['id']} is {run['verdict']} ({doubted})"
    raise LanewrightError(what, remedy=f"take one that did, {OVERRIDE}")


def _shipped(adapter: Adapter, path: Path, progress: Progress) -> Record:
    """Write the card, and describe the adapter and the file that the engine reads."""
    card = write_card(adapter, progress)
    facts = adapter.digest, str(path.absolute()), path_digest(path, progress), card and str(card)
    return dict(zip(_SHIPPED, facts, strict=True))


def load(adapter: Adapter, lane: str, name: str | None, override: str | None, progress: Progress) -> Record:
    _check_reason(override)
    name, (lane, options) = checked_name(name or adapter.name), _served(lane)
    with open_production(paths.home()) as store:
        current, file, gates = store.current(lane), store.file(lane), store.runs.gates(adapter.digest)
    if not (current and file):
        raise LanewrightError(f"{lane} has not started yet", remedy="wait until `lanewright status` shows it ready")
    if host := options["host"] or current.described["settings"]["twin"]["host"]:
        remedy = "copy what `lanewright adapter export` makes there, and canary and promote the knob"
        raise LanewrightError(f"{lane} runs on {host}, which cannot read this machine's files", remedy=remedy)
    if name == lane:
        raise LanewrightError(f"{name} is the lane's own name", remedy="give the adapter another with --name")
    base = base_of(current.described, file[0].parent, progress)
    check_fits(adapter, base, progress)
    run, passed = _vouching(adapter, gates, current.described, override)
    path = export(adapter, base, shelf_of(adapter), name)
    request = {"command": "load", "lane": lane, "adapter": name, "path": str(path), "rank": adapter.rank, "run": run}
    result = control.order(request | {"reason": None if passed else override}, progress)
    for route in ENGINES[base.engine].lora.deaf_routes if result["outcome"] == "done" else ():
        progress.warn(f"while {lane} has adapters, the gateway refuses {route}, where {base.engine} would mix them up")
    return result | _shipped(adapter, path, progress)


def unload(name: str, lane: str, progress: Progress) -> Record:
    lane = _served(lane)[0]
    request = {"command": "unload", "lane": lane, "adapter": name.removeprefix(f"{lane}:")}
    return control.order(request | {"run": None, "reason": None}, progress) | dict.fromkeys(_SHIPPED)


def export_for(
    adapter: Adapter, lane: Lane, out: Path, name: str | None, override: str | None, progress: Progress
) -> Record:
    """Export an adapter for a lane. Its verdict is checked here, since nothing can trace the file back to it later."""
    _check_reason(override)
    name = checked_name(name or adapter.name)
    check_lane(lane)
    described = describe_side(prepare_launch(lane, progress))
    base = base_of(described, lane.folder, progress)
    check_fits(adapter, base, progress)
    if (target := out / (f"{name}.gguf" if base.is_gguf else name)).exists():
        raise LanewrightError(
            "this exists already", where=str(target), remedy="move it, or give another --out or --name"
        )
    with open_production(paths.home()) as store:
        run, passed = _vouching(adapter, store.runs.gates(adapter.digest), described, override)
        path, reason = export(adapter, base, out, name), None
        if override and not passed:
            reason = masked_reason(override, lane)
            change = {"setting": "adapter", "baseline": None, "candidate": adapter.digest}
            store.append(lane.name, "export", "done", {"run": run, "reason": reason, "changes": [change]})
    return {"lane": lane.name, "adapter": name, "run": run, "reason": reason} | _shipped(adapter, path, progress)
