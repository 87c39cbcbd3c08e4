"""Prove that each of a lane's settings took effect, from what its engine showed."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.engines.evidence import Evidence, Reading, Status
from lanewright.engines.flags import flag_value, options
from lanewright.servers.launch.launch import Launch


@dataclass(frozen=True)
class Proof:
    """What was asked of one knob, flag or variable, and what the engine did."""

    knob: str
    requested: Any
    emitted: str
    observed: Any
    status: Status
    evidence: str  # one quotation to a line
    remedy: str | None = None


def against_digests(reading: Reading, asked: Sequence[str]) -> Reading:
    """Check the files that the engine read. One may have been replaced since it was chosen."""
    for found, wanted in zip(reading.digests, asked, strict=False):
        if found and wanted.startswith("sha256:") and found != wanted:
            return reading.marked("overridden", f"that is not the file that was asked for, {wanted}")
    return reading


def prove(launch: Launch, evidence: Evidence | None) -> list[Proof]:
    """Return a proof for every knob and every entry in args. With no evidence, the engine never came up."""
    proofs = []
    for name, requested in launch.knobs.items():
        knob = launch.engine.knobs[name]
        reading = knob.read(requested, evidence) if evidence else Reading(None, ("the engine never served",), "unknown")
        reading = reading or Reading(None, ("the engine showed nothing about it",), "unknown")
        reading = against_digests(reading, launch.digests.get(name, ()))
        as_logged = launch.redactor.data(requested)
        status = reading.status or ("proven" if reading.observed in (requested, as_logged) else "overridden")
        remedy = knob.if_unknown if evidence and status == "unknown" else None
        emitted = shlex.join(launch.emitted[name])
        proofs.append(Proof(name, requested, emitted, reading.observed, status, "\n".join(reading.quotes), remedy))
    for option in options(launch.lane.args):
        words = shlex.join((option.flag, *option.values))
        proofs.append(passed_through(option.flag, flag_value([option]), words))
    return proofs


def passed_through(flag: str, value: Any, emitted: str) -> Proof:
    """Return the proof of a flag that did not change, and so has nothing to be compared with."""
    return Proof(flag, value, emitted, None, "unproven", "passed in args")
