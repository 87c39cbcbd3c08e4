"""What an engine showed at its boot, and whether that falls short of what it showed before."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from lanewright.engines.flags import is_flag_or_variable
from lanewright.engines.log import EngineLog
from lanewright.servers.launch.launch import Launch
from lanewright.servers.proofs import Proof, passed_through, prove
from lanewright.store.runs import Record

if TYPE_CHECKING:  # `status` has no use for what it imports
    from lanewright.compare.run import Run
    from lanewright.servers.profile import Profile

_QUALITIES = {
    "healthy": "its reply has no text, or no finite log-probabilities",
    "warm": "a repeated prompt is not found in its cache",
    "on_gpu": "its weights are not on the GPU",
}


def of_run(run: Run, side: str = "candidate") -> Record:
    if side == "baseline":
        return {"proofs": [*map(asdict, run.baseline_proofs)], **dict.fromkeys(_QUALITIES, False)}
    passed = {check.name for check in run.checks if check.verdict == "pass"}
    on_gpu = "placement" in passed and run.sides[side].knobs.get("gpu_layers") != 0
    return {
        "proofs": [*map(asdict, _as_one_engine_shows(run.proofs))],
        "healthy": "health" in passed,
        "warm": "warm_repeat" in passed,
        "on_gpu": on_gpu,
    }


def _as_one_engine_shows(proofs: Iterable[Proof]) -> Iterator[Proof]:
    """A flag or a variable is proven only against a baseline, so production is not held to that."""
    for proof in proofs:
        if not is_flag_or_variable(proof.knob):
            yield proof
        elif proof.knob.startswith("-") and proof.requested is not None:
            yield passed_through(proof.knob, proof.requested, proof.emitted)


def of_engine(launch: Launch, log: EngineLog, found: Profile | None, healthy: bool) -> Record:
    """Return an engine's evidence. One that could not be inspected has only its log to show."""
    logged = launch.engine.read(launch.knobs, log)
    capacity, proofs = logged.capacity, found.proofs if found else prove(launch, logged)
    return {
        "proofs": launch.redactor.data([asdict(proof) for proof in proofs]),
        "healthy": healthy,
        "warm": bool(found and found.repeat and found.repeat.hit),
        "on_gpu": bool(capacity.placement and capacity.placement.on_gpu),
        "pooling": found and found.pooling,
    }


def of_an_edit(before: Record) -> Record:
    """Return the evidence expected after an edit, which may change any knob but must not break replies."""
    return {"proofs": [], **dict.fromkeys(_QUALITIES, False), "healthy": before["healthy"]}


def carried_over(shown: Record, before: Record | None, knobs: Collection[str]) -> Record:
    """Add the earlier proofs of knobs that are too slow, or too unsafe, to prove in production."""
    earlier = {proof["knob"]: proof for proof in before["proofs"] if proof["knob"] in knobs} if before else {}
    proofs = [earlier.get(proof["knob"], proof) if proof["status"] == "unknown" else proof for proof in shown["proofs"]]
    return shown | {"proofs": proofs}


def lost_proofs(before: Record, now: Record) -> list[Record]:
    proven = {proof["knob"] for proof in before["proofs"] if proof["status"] == "proven"}
    return [proof for proof in now["proofs"] if proof["knob"] in proven and proof["status"] != "proven"]


def lost_qualities(before: Record, now: Record) -> dict[str, str]:
    return {name: fault for name, fault in _QUALITIES.items() if before[name] and not now[name]}


def shortfalls(before: Record | None, now: Record) -> Iterator[str]:
    """Yield what the engine showed before and does not now."""
    if before:
        yield from map(proof_text, lost_proofs(before, now))
        yield from lost_qualities(before, now).values()


def proof_text(proof: Record) -> str:
    quote = next(iter(proof["evidence"].splitlines()), "no evidence")
    return f"{proof['knob']} is {proof['status']} ({quote})"
