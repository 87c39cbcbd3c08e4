"""Judge what the first look at each twin found, before any paired sample is taken."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from lanewright.checks.check import Check
from lanewright.checks.inspection import Inspection
from lanewright.checks.probes import chat, generation, health, warm_repeat
from lanewright.checks.probes.speed import Gain
from lanewright.checks.proofs import judge_placement, judge_proofs
from lanewright.engines.diagnosis import scan
from lanewright.servers.devices import Device


def compare(
    before: Inspection, after: Inspection, changed: Collection[str], device: Device
) -> tuple[list[Check], list[str]]:
    """The checks, and any warnings."""
    proofs, warnings = judge_proofs(before.proofs, after.proofs, changed)
    placements = before.evidence.capacity.placement, after.evidence.capacity.placement
    checks = [
        proofs,
        judge_placement(*placements, after.launch, before.launch.serves_same_model(after.launch)),
        health.judge(before.fault, after.fault),
        chat.judge(before.chat, after.chat),
        generation.judge(before.generated, after.generated),
        warm_repeat.judge(before.repeat, after.repeat, after.launch.knobs.get("prefix_caching") is False),
    ]
    return checks, [*warnings, *_baseline_faults(before, device), *_side_effects(before, after)]


def _baseline_faults(before: Inspection, device: Device) -> Iterator[str]:
    if before.fault:
        yield f"the baseline is not sound: {before.fault}"
    placed = before.evidence.capacity.placement
    if placed and not placed.on_gpu and device.gpus and before.launch.knobs.get("gpu_layers") != 0:
        yield f"the baseline runs on the CPU, and not on {device.label}: {placed.quote}"


def _side_effects(before: Inspection, after: Inspection) -> Iterator[str]:
    """What the change brought that no proof quotes, which matters most for what `args` passes unproven."""
    if reworded := chat.warning(before.chat, after.chat):
        yield reworded
    old, new = (scan(side.launch.engine, side.evidence.log.lines) for side in (before, after))
    familiar = {finding.cause for finding in old}
    quoted = "\n".join(proof.evidence for proof in after.proofs)
    for finding in new:
        fresh = finding.known and finding.severity != "info" and finding.cause not in familiar
        if fresh and finding.line and f"log line {finding.line.number}:" not in quoted:
            yield f"{finding.cause} ({finding.line.quote})"


def pool_gains(before: Inspection, after: Inspection) -> list[Gain]:
    old, new = before.evidence.capacity.pool, after.evidence.capacity.pool
    if not (old and new and old.tokens):
        return []
    gains = [Gain.exact("kv_pool", "tokens", old.tokens, new.tokens, new.tokens / old.tokens)]
    if old.size and new.size:
        gains.append(Gain.exact("kv_memory", "bytes", old.size, new.size, old.size / new.size))
    return gains
