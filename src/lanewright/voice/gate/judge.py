"""One candidate against the base. No other candidate is in sight, so none can change its verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from lanewright.stats.rules import overall
from lanewright.voice.gate import copying, damage, voice
from lanewright.voice.gate.rule import Finding, Material, Rule, Sample, refuse_unmeetable

_MATCHES_KEPT = 100


class Judge:
    """Making one refuses a rule that could not be met, or could not see copying."""

    def __init__(self, rule: Rule, material: Material) -> None:
        refuse_unmeetable(rule, material)
        self.rule, self.material = rule, material
        self._author = copying.overlap(material.author, material.training)
        self._control = copying.control(rule, material, self._author)

    def compare(self, base: Sequence[Sample], candidate: Sequence[Sample]) -> dict[str, Any]:
        rule, material = self.rule, self.material
        copied = copying.overlap(candidate, material.training)
        arms = {"author": material.author, "baseline": base, "candidate": candidate}
        faults = {side: damage.faults(rule, material, arm) for side, arm in arms.items()}
        findings: list[Finding] = [
            *voice.judge_voice(rule, material, base, candidate),
            *copying.judge_copying(rule, self._author, copied),
            self._control,
            *damage.judge_damage(rule, faults["baseline"], faults["candidate"]),
        ]

        def shown(side: str, at: int) -> dict[str, Any]:
            return {"text": arms[side][at].text, "faults": [name for name, each in faults[side].items() if each[at]]}

        axes = {
            axis: overall(each.check.verdict for each in findings if each.axis == axis)
            for axis in (voice.AXIS, copying.AXIS, damage.AXIS)
        }
        return {
            "verdict": overall(axes.values()),
            "axes": axes,
            "checks": [each.document() for each in findings],
            "matches": [asdict(match) for match in copied.matches[:_MATCHES_KEPT]],
            "side_by_side": [
                {"id": pair.id, "prompt": pair.prompt, **{side: shown(side, at) for side in arms}}
                for at, pair in enumerate(material.prompts)
            ],
        }
