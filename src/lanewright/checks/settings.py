"""Did the change take effect? These checks read the two sides' profiles, and send nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import SPEEDS, UNKNOWN, Gain, Result
from lanewright.config.diff import Change
from lanewright.engines.evidence import Placement, Status
from lanewright.engines.flags import is_flag_or_variable
from lanewright.engines.settled import plain_name
from lanewright.servers.flag_fields import to_prove
from lanewright.servers.flag_proofs import SettingsDiff
from lanewright.servers.profile import Profile
from lanewright.servers.proofs import Proof
from lanewright.stats.rules import Verdict, overall

_VERDICTS: dict[Status, Verdict] = {"overridden": "fail", "inert": "fail", "unknown": "inconclusive"}
_SAME_WEIGHTS = 0.99  # backends pad their buffers differently
_CLEARLY_FASTER = 0.10  # at the far end of its interval; two boots of one lane may differ by 3%
_NO_LOG = f"{UNKNOWN}this takes the server's command line and log, which cannot be read from outside"


class ProfileCheck(Check):
    """A check that needs no trial."""

    sends, part = "", "settings"

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (0,)


class ProofsCheck(ProfileCheck):
    """Each changed knob, flag and variable took effect, and no other has lost its proof."""

    name, blocking = "proofs", True

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        if setup.candidate.knobs is None:
            return Result(self.name, "skipped", _NO_LOG)
        changed = [*setup.changed_knobs, *(each.setting for each in to_prove(setup.changes))]
        return judge_proofs(setup.baseline.proofs, _diff(setup).proofs(), changed)[0]

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        found = _diff(setup)
        return {"proofs": found.proofs(), "side_effects": found.side_effects()}

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        """Also point out what only the candidate's log warns of, which matters most for flags in `args`."""
        yield from judge_proofs(setup.baseline.proofs, setup.candidate.proofs, setup.changed_knobs)[1]
        quoted = "\n".join(proof.evidence for proof in _diff(setup).proofs())
        for name, line in setup.candidate.dismissed.items():
            is_given = any(name == plain_name(proof.knob) for proof in setup.candidate.proofs)
            if is_given and name not in setup.baseline.dismissed and line not in quoted:
                yield f"the candidate does not act on one of the lane's flags ({line})"
        for cause, line in setup.candidate.log_warnings.items():
            if cause not in setup.baseline.log_warnings and f"{line.partition(':')[0]}:" not in quoted:
                yield f"{cause} ({line})"


class PlacementCheck(ProfileCheck):
    """The weights stay on the GPU."""

    name, blocking = "placement", True

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        if setup.candidate.knobs is None:
            return Result(self.name, "skipped", _NO_LOG)
        placed, wants_cpu = setup.candidate.capacity.placement, _asks_for(setup.candidate, "gpu_layers", 0)
        off_the_gpu = placed and (placed.crowded or (setup.device.gpus and not placed.on_gpu and not wants_cpu))
        if placed and off_the_gpu and setup.baseline.knobs is None:
            summary = "the candidate has weights on the CPU, and a URL does not show whether the baseline has too"
            return Result(self.name, "inconclusive", summary, placed.quote, "compare it with a twin of the baseline")
        placements = setup.baseline.capacity.placement, setup.candidate.capacity.placement
        return judge_placement(*placements, wants_cpu, setup.same_model)

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        placed = setup.baseline.capacity.placement
        if placed and not placed.on_gpu and setup.device.gpus and not _asks_for(setup.baseline, "gpu_layers", 0):
            yield f"the baseline runs on the CPU, and not on {setup.device.label}: {placed.quote}"

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        old, new = setup.baseline.capacity.pool, setup.candidate.capacity.pool
        if old and new and old.tokens:
            yield Gain("kv_pool", "tokens", old.tokens, new.tokens, *[new.tokens / old.tokens] * 3)
            if old.size and new.size:
                yield Gain("kv_memory", "bytes", old.size, new.size, *[old.size / new.size] * 3)


class WarmRepeatCheck(ProfileCheck):
    """A prompt that was just served is still found in the prefix cache."""

    name = "warm_repeat"

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        name, baseline, candidate = self.name, setup.baseline.repeat, setup.candidate.repeat
        assert baseline and candidate
        if candidate.hit:
            return Result(name, "pass", candidate.quote)
        if _asks_for(setup.candidate, "prefix_caching", False):
            return Result(name, "skipped", "prefix caching is turned off")
        if candidate.hit is None and setup.candidate.knobs is None:
            return Result(name, "skipped", f"{UNKNOWN}the candidate does not report cached tokens")
        if not baseline.hit:
            return Result(name, "skipped", f"the baseline shows no cache hit either: {baseline.quote}")
        if candidate.hit is None:
            return Result(name, "inconclusive", candidate.quote, remedy="have the engine report cached tokens")
        lost = f"the change loses the prefix cache: {candidate.quote}"
        return Result(name, "fail", lost, f"baseline: {baseline.quote}")


def _diff(setup: Setup) -> SettingsDiff:
    return SettingsDiff(setup.baseline, setup.candidate, setup.changes)


def _asks_for(side: Profile, knob: str, value: object) -> bool:
    return (side.knobs or {}).get(knob) == value


def judge_proofs(
    baseline: Sequence[Proof], candidate: Sequence[Proof], changed: Collection[str]
) -> tuple[Result, list[str]]:
    """Judge the changed knobs, and those that the change un-proves. Other faults come back as warnings."""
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
    flags = [proof for proof in candidate if is_flag_or_variable(proof.knob)]
    knobs = [proof for proof in candidate if proof not in flags and proof.status != "unproven"]
    account = [f"{sum(proof.status == 'proven' for proof in knobs)} of {len(knobs)} knobs proven"]
    account += [f"{proof.knob} is {proof.status}" for proof in flags if proof.status != "unproven"]
    summary = ", ".join([f"{proof.knob} is {proof.status}" for proof in deciding] or account)
    return Result("proofs", overall(_VERDICTS[proof.status] for proof in deciding), summary), warnings


def proven_by_speed(
    changes: Sequence[Change], proofs: Sequence[Proof], results: Iterable[Result]
) -> list[Proof] | None:
    """Return the proofs again if the only change left no other trace, and the run then found it clearly faster."""
    faster = [each for each in results if each.name in SPEEDS and (each.high or 0) < -_CLEARLY_FASTER]
    unknown = [proof for proof in proofs if proof.status == "unknown" and is_flag_or_variable(proof.knob)]
    if not (faster and len(changes) == len(unknown) == 1):
        return None
    evidence = f"nothing else changed, and {faster[0].name} is faster: {faster[0].summary}"
    proven = replace(unknown[0], status="proven", evidence=evidence, remedy=None)
    return [proven if proof is unknown[0] else proof for proof in proofs]


def judge_placement(
    baseline: Placement | None, candidate: Placement | None, wants_cpu: bool, same_model: bool
) -> Result:
    """Fail a silent fall back to the CPU, whether or not any knob names the GPU."""
    if candidate and (candidate.on_gpu or candidate.crowded):
        return _judge_share(baseline, candidate, same_model)
    if baseline is None:
        return Result("placement", "skipped", "the baseline's log does not say where its weights are")
    if not baseline.on_gpu:
        return Result("placement", "skipped", "the baseline runs on the CPU", baseline.quote)
    if candidate is None:
        remedy = "check that the engine's whole log reaches its standard output or error"
        return Result("placement", "inconclusive", "the log does not say where the weights are", remedy=remedy)
    if wants_cpu:
        return Result("placement", "pass", "the weights are on the CPU, as asked", candidate.quote)
    remedy = "check that this build has a GPU backend and finds its libraries"
    return Result("placement", "fail", "the engine fell back to the CPU", candidate.quote, remedy)


def _judge_share(baseline: Placement | None, candidate: Placement, same_model: bool) -> Result:
    """An engine that runs short of room may keep some weights on the CPU, and say that all is well."""
    if not candidate.crowded:
        where = "the weights are" if candidate.layers in (None, 1) else "some layers are"
        return Result("placement", "pass", f"{where} on the GPU", candidate.quote)
    evidence = f"{candidate.crowded}\n{candidate.quote}"
    if baseline and not baseline.crowded:
        # Experts can leave the GPU while every layer still counts as being on it.
        lighter = same_model and (candidate.gpu_mib or 0) < (baseline.gpu_mib or 0) * _SAME_WEIGHTS
        if lighter or (candidate.layers or 0) < (baseline.layers or 0):
            remedy = "ask for less memory; or, to have the split measured, set gpu_layers or cpu_expert_layers"
            return Result("placement", "fail", "the engine moved weights to the CPU to make room", evidence, remedy)
    return Result("placement", "pass", "the engine chose which weights fit on the GPU", evidence)
