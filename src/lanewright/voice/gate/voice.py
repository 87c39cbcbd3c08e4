"""Voice: how much of the way from the base model to the author an arm has come, by its pairs of characters.

The distance is chi-square between bigram frequencies. It is estimated only from products of different samples, so an
arm does not seem farther away for being shorter. What the author's own passages score is taken as zero.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from lanewright.checks.check import Check
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import RISK, Verdict, judge
from lanewright.voice.corpus.typography import normalise
from lanewright.voice.gate.rule import Finding, Material, Rule, Sample, doubted

AXIS = "voice"
LEAST_PROMPTS = 16  # a bootstrap of fewer is too sure of itself
_DRAWS = 2000
_RARE = 1e-4  # added to each frequency, so that a bigram which the author lacks has a finite weight

Values = NDArray[np.float64]


def bigrams(text: str, punctuation: bool) -> Counter[str]:
    text = normalise(text).casefold()
    text = " ".join((text if punctuation else re.sub(r"[\W_]+", " ", text.replace("'", ""))).split())
    return Counter(map(str.__add__, text, text[1:]))


@lru_cache(maxsize=2)
def _reference(texts: tuple[str, ...], punctuation: bool) -> Counter[str]:
    counts = Counter[str]()
    for text in texts:
        counts.update(bigrams(text, punctuation))
    return counts


def _squared_distances(arm: Sequence[Sample], reference: Counter[str], punctuation: bool, draws: Values) -> Values:
    """One for each row of `draws`, which says how often each sample is taken."""
    counts = [bigrams(sample.text, punctuation) for sample in arm]
    columns = {gram: at for at, gram in enumerate(sorted(set(reference).union(*counts)))}
    table = np.zeros((len(counts), len(columns)))
    for row, count in enumerate(counts):
        table[row, [columns[gram] for gram in count]] = list(count.values())
    usual, sizes = np.array([reference[gram] for gram in columns]) / reference.total(), table.sum(axis=1)
    departures = table - np.outer(sizes, usual)
    products, weights = (departures / (usual + _RARE)) @ departures.T, np.outer(sizes, sizes)
    for square in (products, weights):
        np.fill_diagonal(square, 0)
    found: Values = ((draws @ products) * draws).sum(axis=1) / ((draws @ weights) * draws).sum(axis=1)
    return found


def gap_left(material: Material, base: Sequence[Sample], candidate: Sequence[Sample], punctuation: bool) -> Interval:
    """The candidate's distance as a share of the base's, with prompts resampled in pairs. NaN if there is no gap."""
    count, reference = len(base), _reference(material.reference, punctuation)
    resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
    draws = np.vstack([np.ones(count), resampled])
    with np.errstate(divide="ignore", invalid="ignore"):
        floor, far, near = (
            _squared_distances(arm, reference, punctuation, draws) for arm in (material.author, base, candidate)
        )
        left = np.where(far > floor, np.sqrt(np.maximum(0, near - floor) / (far - floor)), np.nan)
    # A draw that shows no gap counts against both ends.
    low = np.quantile(np.nan_to_num(left[1:], nan=0), RISK, method="lower")
    high = np.quantile(np.where(np.isnan(left[1:]), np.inf, left[1:]), 1 - RISK, method="higher")
    return Interval(float(left[0]), float(min(low, left[0])), float(max(high, left[0])))


def _finding(name: str, left: Interval, rule: Rule, count: int) -> Finding:
    margin, doubt = 1 - rule.voice, f"{count} prompts could show no effect of any size"
    if math.isnan(left.estimate):
        summary = "no gap can be seen between the base model and the author, or an arm wrote nothing"
        return Finding(AXIS, doubted(Check(name, "inconclusive", summary, samples=count), doubt))
    verdict: Verdict = judge(left, margin) if count >= LEAST_PROMPTS else "inconclusive"
    high = reach = None
    if math.isfinite(left.high):
        high, reach = left.high, max(left.high - left.estimate, left.estimate - left.low)
        doubt = f"the smallest effect that {count} prompts could show is {100 * reach:.0f} points from the threshold"
    doubt += f"; a verdict takes {LEAST_PROMPTS}" if count < LEAST_PROMPTS else ""
    least = "no bound" if high is None else f"{1 - high:.0%}"
    summary = f"{1 - left.estimate:.0%} of the gap closed [{least}, {1 - left.low:.0%}]; needs {rule.voice:.0%}"
    check = Check(name, verdict, summary, None, None, left.estimate, left.low, high, margin, count)
    return Finding(AXIS, doubted(check, doubt), reach)


def judge_voice(rule: Rule, material: Material, base: Sequence[Sample], candidate: Sequence[Sample]) -> list[Finding]:
    """Both must pass, since a habit of semicolons alone is no voice."""
    return [
        _finding(name, gap_left(material, base, candidate, punctuation), rule, len(base))
        for name, punctuation in (("voice", True), ("voice_letters_only", False))
    ]
