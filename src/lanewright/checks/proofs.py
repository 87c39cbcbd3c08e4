"""Did each setting take effect, and what does that mean for the verdict?"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.checks.check import Check
from lanewright.engines.evidence import Evidence, Placement, Reading, Status
from lanewright.engines.flags import options
from lanewright.servers.launch.launch import Launch
from lanewright.stats.rules import Verdict, overall

_VERDICTS: dict[Status, Verdict] = {"overridden": "fail", "inert": "fail", "unknown": "inconclusive"}
_SAME_WEIGHTS = 0.99  # backends pad their buffers differently


@dataclass(frozen=True)
class Proof:
    knob: str
    requested: Any
    emitted: str
    observed: Any
    status: Status
    evidence: str  # one quotation to a line
    remedy: str | None = None


def against_digests(reading: Reading, asked: Sequence[str]) -> Reading:
    """A file may have been replaced between the moment it was chosen and the engine's reading it."""
    for found, wanted in zip(reading.digests, asked, strict=False):
        if found and wanted.startswith("sha256:") and found != wanted:
            return reading.marked("overridden", f"that is not the file that was asked for, {wanted}")
    return reading


def prove(launch: Launch, evidence: Evidence | None) -> list[Proof]:
    """A proof for every knob and every entry in args. With no evidence, the engine never came up."""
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
        proofs.append(Proof(option.flag, " ".join(option.values) or True, words, None, "unproven", "passed in args"))
    return proofs


def judge_proofs(
    baseline: Sequence[Proof], candidate: Sequence[Proof], changed: Collection[str]
) -> tuple[Check, list[str]]:
    """Only changed knobs, and knobs that the change un-proves, decide. Other faults come back as warnings."""
    before = {proof.knob: proof.status for proof in baseline}

    def decides(proof: Proof) -> bool:
        was = before.get(proof.knob)
        return proof.knob in changed or was == "proven" or (was == "unknown" and proof.status != "unknown")

    faults = [proof for proof in candidate if proof.status in _VERDICTS]
    deciding = [proof for proof in faults if decides(proof)]
    warnings = [
        f"{proof.knob} is {before[proof.knob]} in the baseline too: " + proof.evidence.partition("\n")[0]
        for proof in faults
        if not decides(proof) and proof.knob in before
    ]
    proven = sum(proof.status == "proven" for proof in candidate)
    summary = ", ".join(f"{proof.knob} is {proof.status}" for proof in deciding)
    summary = summary or f"{proven} of {sum(proof.status != 'unproven' for proof in candidate)} knobs proven"
    return Check("proofs", overall(_VERDICTS[proof.status] for proof in deciding), summary), warnings


def judge_placement(baseline: Placement | None, candidate: Placement | None, launch: Launch, same_model: bool) -> Check:
    """A silent fall back to the CPU fails, whether or not any knob names the GPU."""
    if candidate and (candidate.on_gpu or candidate.crowded):
        return _judge_share(baseline, candidate, same_model)
    if baseline is None:
        return Check("placement", "skipped", "the baseline's log does not say where its weights are")
    if not baseline.on_gpu:
        return Check("placement", "skipped", "the baseline runs on the CPU", baseline.quote)
    if candidate is None:
        remedy = "check that the engine's whole log reaches its standard output or error"
        return Check("placement", "inconclusive", "the log does not say where the weights are", remedy=remedy)
    if launch.knobs.get("gpu_layers") == 0:
        return Check("placement", "pass", "the weights are on the CPU, as asked", candidate.quote)
    remedy = "check that this build has a GPU backend and finds its libraries"
    return Check("placement", "fail", "the engine fell back to the CPU", candidate.quote, remedy)


def _judge_share(baseline: Placement | None, candidate: Placement, same_model: bool) -> Check:
    """An engine that runs short of room may keep some weights on the CPU, and say that all is well."""
    if not candidate.crowded:
        where = "the weights are" if candidate.layers in (None, 1) else "some layers are"
        return Check("placement", "pass", f"{where} on the GPU", candidate.quote)
    evidence = f"{candidate.crowded}\n{candidate.quote}"
    if baseline and not baseline.crowded:
        # Experts can leave the GPU while every layer still counts as being on it.
        lighter = same_model and (candidate.gpu_mib or 0) < (baseline.gpu_mib or 0) * _SAME_WEIGHTS
        if lighter or (candidate.layers or 0) < (baseline.layers or 0):
            remedy = "ask for less memory; or, to have the split measured, set gpu_layers or cpu_expert_layers"
            return Check("placement", "fail", "the engine moved weights to the CPU to make room", evidence, remedy)
    return Check("placement", "pass", "the engine chose which weights fit on the GPU", evidence)
