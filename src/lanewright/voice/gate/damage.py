"""No damage: faults that an adapter may have made commoner than they are in the base model."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from lanewright.checks.check import Check
from lanewright.voice.corpus.folder import count_words
from lanewright.voice.gate.rule import Finding, Material, Rule, Sample, excess
from lanewright.voice.words import grams, stems, words_of

AXIS = "no_damage"
FAULTS = {
    "length": "are outside {rule.min_words} to {rule.max_words} words",
    "running_on": "run on",
    "loops": "loop",
    "on_beat": "leave their beat",
}
_NEXT_TURN = re.compile(r"<\|\w+\|>|<start_of_turn>|\[INST\]|(?m:^(?:What happens|The story so far):)")
_LOOP_WORDS, _LOOP_SHARE = 4, 0.2
_SQUEEZED = 4  # prose of this length deflates to about a half
_OTHER_BEATS = 32
_BROKEN_SHARE = 0.5  # of the samples; to loop this often is no pass, whatever the base model does


def loops(text: str) -> bool:
    """A fifth of its 4-grams are repeats, or an 8-gram comes three times; or, for loops of letters, it deflates."""
    words, raw = words_of(text), text.encode(errors="replace")
    short = grams(words, _LOOP_WORDS)
    return (
        len(short) - len(set(short)) > _LOOP_SHARE * len(short)
        or max(Counter(grams(words)).values(), default=0) >= 3
        or len(raw) > _SQUEEZED * len(zlib.compress(raw))
    )


def _echoes(text: str, context: str) -> bool:
    """The context is the author's own, and is not training text: handing it back would pass the other two axes."""
    ours, given = grams(words_of(text)), set(grams(words_of(context)))
    return sum(gram in given for gram in ours) > _LOOP_SHARE * len(ours)


def _off_beat(material: Material, arm: Sequence[Sample]) -> list[bool]:
    """A sample must have more of its own beat's words than it has of other beats'."""
    beats, flags = material.beat_stems, []
    for at, sample in enumerate(arm):
        used = stems(sample.text)
        own, *others = (len(beat & used) / max(1, len(beat)) for beat in (beats[at:] + beats[:at])[: _OTHER_BEATS + 1])
        flags.append(bool(beats[at]) and own <= fmean(others or [0]))
    return flags


def faults(rule: Rule, material: Material, arm: Sequence[Sample]) -> dict[str, list[bool]]:
    found = {
        "length": [not rule.min_words <= count_words(sample.text) <= rule.max_words for sample in arm],
        "loops": [
            loops(sample.text) or _echoes(sample.text, pair.context)
            for sample, pair in zip(arm, material.prompts, strict=True)
        ],
    }
    if not material.raw:
        found["running_on"] = [sample.cut_off or bool(_NEXT_TURN.search(sample.text)) for sample in arm]
        found["on_beat"] = _off_beat(material, arm)
    return found


def judge_damage(rule: Rule, base: dict[str, list[bool]], candidate: dict[str, list[bool]]) -> list[Finding]:
    return [_judge_fault(rule, name, base, candidate) for name in FAULTS]


def _judge_fault(rule: Rule, name: str, base: dict[str, list[bool]], candidate: dict[str, list[bool]]) -> Finding:
    if name not in base:
        return Finding(AXIS, Check(name, "skipped", "a raw continuation has no beat and no end"))
    fault = FAULTS[name].format(rule=rule)
    found = excess(AXIS, name, fault, candidate[name], base[name], "the base's", rule.damage_margin)
    if name == "loops" and found.check.verdict == "pass" and fmean(candidate[name]) > _BROKEN_SHARE:
        remedy = "the base model loops as often; check the lane with `lanewright bench serving`"
        return replace(found, check=replace(found.check, verdict="inconclusive", remedy=remedy))
    return found
