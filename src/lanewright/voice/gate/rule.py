"""The thresholds, and the texts that every arm is measured against. Both are fixed before anything is generated."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from lanewright.checks.result import Result
from lanewright.errors import LanewrightError
from lanewright.stats.intervals import Interval, bounded_mean
from lanewright.stats.rules import RISK, judge
from lanewright.voice.corpus.folder import count_words
from lanewright.voice.pairs.folder import Pairs, TrainingPair
from lanewright.voice.words import stems

_COMMON = 0.2  # of her passages
_MOST_COUNTED = 4096  # prompts; more than a gate takes
_TOKENS_PER_WORD = 1.6  # with room to spare, for English


@dataclass(frozen=True)
class GateRule:
    """The thresholds that an adapter must meet."""

    min_words: int
    max_words: int
    max_tokens: int
    voice: float = 0.5  # the share of the gap that must be closed
    copy_margin: float = 0.15  # how much larger a share of the samples than of the author's may hold an 8-gram
    match_margin: int = 4  # words by which the longest match may exceed the author's, or an 8-gram
    damage_margin: float = 0.15  # how much larger a share of the samples than of the base's may have a fault


@dataclass(frozen=True)
class GateSample:
    """What one model wrote for one prompt."""

    text: str
    cut_off: bool = False  # by the limit on tokens, or by the engine


@dataclass(frozen=True)
class GateTexts:
    """The author's texts that samples are measured against."""

    prompts: Sequence[TrainingPair]  # whose own texts are the author's arm
    reference: tuple[str, ...]  # the rest of the held-out text
    training: Sequence[TrainingPair]

    @property
    def raw(self) -> bool:
        return self.prompts[0].beat is None

    @property
    def author(self) -> list[GateSample]:
        return [GateSample(pair.text) for pair in self.prompts]

    @cached_property
    def beat_stems(self) -> list[set[str]]:
        """Return each beat's stems, without those that the author uses too often to say anything."""
        passages = Counter(stem for text in self.reference for stem in stems(text))
        common = {stem for stem, count in passages.items() if count > max(2, _COMMON * len(self.reference))}
        return [stems(pair.beat or "") - common for pair in self.prompts]


@dataclass(frozen=True)
class AxisCheck:
    """One of the gate's checks, with the axis that it counts towards."""

    axis: str | None  # the proof belongs to none
    check: Result
    smallest_effect: float | None = None  # how far from the margin a result must lie to be told from it

    def document(self) -> dict[str, Any]:
        return asdict(self.check) | {"axis": self.axis, "smallest_effect": self.smallest_effect}


def gate_texts(pairs: Pairs, wanted: int) -> GateTexts:
    """Choose the prompts. At least half of the held-out text is kept apart from them, to measure against."""
    prompts = pairs.prompts[: min(wanted, len(pairs.held_out) // 2)]
    if len(prompts) < 2:
        what = f"the corpus is too small: its held-out chapters give {len(prompts)} prompts"
        raise LanewrightError(what, where=str(pairs.path), remedy="hold out more, and make the pairs again")
    taken = {pair.id for pair in prompts}
    return GateTexts(prompts, tuple(pair.text for pair in pairs.held_out if pair.id not in taken), pairs.train)


def rule_for(pairs: Pairs, asked: dict[str, Any]) -> GateRule:
    """Build the rule from the options given. The default length band is that of the pairs' passages, widened."""
    settings, given = pairs.manifest.settings, {name: value for name, value in asked.items() if value is not None}
    band = {"min_words": settings.min_words // 2, "max_words": settings.max_words * 5 // 4} | given
    # A raw continuation never ends by itself, so its limit is what keeps it in the band.
    tokens = band["max_words"] if settings.raw else math.ceil(band["max_words"] * _TOKENS_PER_WORD)
    return GateRule(**{"max_tokens": tokens} | band)


def refuse_unmeetable(rule: GateRule, texts: GateTexts) -> None:
    """Refuse a rule that the author herself would fail, or that the base model would pass."""
    lengths = [count_words(pair.text) for pair in texts.prompts]
    within = sum(rule.min_words <= length <= rule.max_words for length in lengths)
    roomy = sum(length <= rule.max_tokens for length in lengths)
    span = f"the author's own passages have {min(lengths)} to {max(lengths)} words"
    for broken, option, why in (
        (not rule.voice < 1, "--voice", "closing the whole gap, or more, cannot be shown by samples"),
        (not rule.copy_margin > 0, "--copy-margin", "no number of samples shows a difference to be nothing"),
        (not rule.damage_margin > 0, "--damage-margin", "no number of samples shows a difference to be nothing"),
        (2 * within < len(lengths), "--min-words, --max-words", span),
        (rule.max_tokens < rule.min_words or 2 * roomy < len(lengths), "--max-tokens", span),
    ):
        if broken:
            raise LanewrightError(f"no candidate could meet this rule: {why}", where=option, remedy="loosen it")
    if not rule.voice > 0:
        raise LanewrightError("the base model itself could meet this rule", where="--voice", remedy="give more than 0")


def prompts_needed(margin: float) -> int:
    """Return how many prompts a flawless candidate needs to pass at this margin."""

    def enough(count: int) -> bool:
        return bounded_mean([0] * count, -1, 1, RISK).high < margin

    most = next((count for count in (64, 512) if enough(count)), _MOST_COUNTED)
    return bisect_left(range(most), True, 2, key=enough)


def doubted(check: Result, why: str) -> Result:
    return replace(check, evidence=why, remedy="more --prompts") if check.verdict == "inconclusive" else check


def excess(
    axis: str, name: str, fault: str, ours: Sequence[bool], theirs: Sequence[bool], whose: str, margin: float
) -> AxisCheck:
    """Check how much commoner a fault is in the candidate's samples than in another arm's, prompt by prompt."""
    found: Interval = bounded_mean([one - other for one, other in zip(ours, theirs, strict=True)], -1, 1, RISK)
    verdict, reach = judge(found, margin), max(found.high - found.estimate, found.estimate - found.low)
    summary = (
        f"{sum(ours)} of {len(ours)} samples {fault}, and {sum(theirs)} of {whose}: "
        f"{100 * found.estimate:+.0f} points [{100 * found.low:+.0f}, {100 * found.high:+.0f}]; margin {100 * margin:g}"
    )
    doubt = f"the smallest effect that {len(ours)} prompts could show is {100 * reach:.0f} points from the margin"
    check = Result(name, verdict, summary, None, None, found.estimate, found.low, found.high, margin, len(ours))
    return AxisCheck(axis, doubted(check, doubt), reach)
