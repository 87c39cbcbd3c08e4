"""Judge an adapter's samples against the base model's on three axes. No other candidate can change its verdict.

Voice: how much of the way from the base model to the author it has come. The distance is chi-square between character
bigram frequencies, estimated only from products of different samples, so that shorter samples do not seem farther
away. What the author's own passages score is taken as zero.

Not copied: runs of words shared with the training text. An author repeats herself, so the control is her held-out
text. Against the base model, which never writes like her, every good adapter would look like a copyist.

No damage: faults that the adapter may have made commoner than they are in the base model.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewright.checks.result import Result
from lanewright.errors import LanewrightError
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import RISK, Verdict, judge, overall
from lanewright.voice.corpus.folder import count_words
from lanewright.voice.corpus.typography import normalise
from lanewright.voice.gate.rule import AxisCheck, GateRule, GateSample, GateTexts, doubted, excess, refuse_unmeetable
from lanewright.voice.pairs.folder import TrainingPair
from lanewright.voice.words import COPY_WORDS, grams, stems, words_of

Values = NDArray[np.float64]

VOICE, NOT_COPIED, NO_DAMAGE = "voice", "not_copied", "no_damage"
_MATCHES_KEPT = 100
LEAST_PROMPTS = 16  # a bootstrap of fewer is too sure of itself
_DRAWS = 2000
_RARE = 1e-4  # added to each frequency, so that a bigram which the author lacks has a finite weight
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


class AdapterJudge:
    """Compares candidates with the base. It refuses a rule that could not be met, or could not see copying."""

    def __init__(self, rule: GateRule, texts: GateTexts) -> None:
        refuse_unmeetable(rule, texts)
        self.rule, self.texts = rule, texts
        self._author = overlap(texts.author, texts.training)
        self._control = copy_control(rule, texts, self._author)

    def compare(self, base: Sequence[GateSample], candidate: Sequence[GateSample]) -> dict[str, Any]:
        rule, texts = self.rule, self.texts
        copied = overlap(candidate, texts.training)
        arms = {"author": texts.author, "baseline": base, "candidate": candidate}
        faults = {side: find_faults(rule, texts, arm) for side, arm in arms.items()}
        findings: list[AxisCheck] = [
            *judge_voice(rule, texts, base, candidate),
            *judge_copying(rule, self._author, copied),
            self._control,
            *judge_damage(rule, faults["baseline"], faults["candidate"]),
        ]

        def shown(side: str, at: int) -> dict[str, Any]:
            return {"text": arms[side][at].text, "faults": [name for name, each in faults[side].items() if each[at]]}

        axes = {
            axis: overall(each.check.verdict for each in findings if each.axis == axis)
            for axis in (VOICE, NOT_COPIED, NO_DAMAGE)
        }
        return {
            "verdict": overall(axes.values()),
            "axes": axes,
            "checks": [each.document() for each in findings],
            "matches": [asdict(match) for match in copied.matches[:_MATCHES_KEPT]],
            "side_by_side": [
                {"id": pair.id, "prompt": pair.prompt, **{side: shown(side, at) for side in arms}}
                for at, pair in enumerate(texts.prompts)
            ],
        }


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


def _squared_distances(arm: Sequence[GateSample], reference: Counter[str], punctuation: bool, draws: Values) -> Values:
    """Return a distance from the reference for each row of `draws`, which says how often each sample is taken."""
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


def gap_left(
    texts: GateTexts, base: Sequence[GateSample], candidate: Sequence[GateSample], punctuation: bool
) -> Interval:
    """Estimate the candidate's distance as a share of the base's, by a paired bootstrap. NaN if there is no gap."""
    count, reference = len(base), _reference(texts.reference, punctuation)
    resampled = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
    draws = np.vstack([np.ones(count), resampled])
    with np.errstate(divide="ignore", invalid="ignore"):
        floor, far, near = (
            _squared_distances(arm, reference, punctuation, draws) for arm in (texts.author, base, candidate)
        )
        left = np.where(far > floor, np.sqrt(np.maximum(0, near - floor) / (far - floor)), np.nan)
    # A draw that shows no gap counts against both ends.
    low = np.quantile(np.nan_to_num(left[1:], nan=0), RISK, method="lower")
    high = np.quantile(np.where(np.isnan(left[1:]), np.inf, left[1:]), 1 - RISK, method="higher")
    return Interval(float(left[0]), float(min(low, left[0])), float(max(high, left[0])))


def _voice_check(name: str, left: Interval, rule: GateRule, count: int) -> AxisCheck:
    margin, doubt = 1 - rule.voice, f"{count} prompts could show no effect of any size"
    if math.isnan(left.estimate):
        summary = "no gap can be seen between the base model and the author, or an arm wrote nothing"
        return AxisCheck(VOICE, doubted(Result(name, "inconclusive", summary, samples=count), doubt))
    verdict: Verdict = judge(left, margin) if count >= LEAST_PROMPTS else "inconclusive"
    high = reach = None
    if math.isfinite(left.high):
        high, reach = left.high, max(left.high - left.estimate, left.estimate - left.low)
        doubt = f"the smallest effect that {count} prompts could show is {100 * reach:.0f} points from the threshold"
    doubt += f"; a verdict takes {LEAST_PROMPTS}" if count < LEAST_PROMPTS else ""
    least = "no bound" if high is None else f"{1 - high:.0%}"
    summary = f"{1 - left.estimate:.0%} of the gap closed [{least}, {1 - left.low:.0%}]; needs {rule.voice:.0%}"
    check = Result(name, verdict, summary, None, None, left.estimate, left.low, high, margin, count)
    return AxisCheck(VOICE, doubted(check, doubt), reach)


def judge_voice(
    rule: GateRule, texts: GateTexts, base: Sequence[GateSample], candidate: Sequence[GateSample]
) -> list[AxisCheck]:
    """Judge the voice with and without punctuation, since a habit of semicolons alone is no voice."""
    return [
        _voice_check(name, gap_left(texts, base, candidate, punctuation), rule, len(base))
        for name, punctuation in (("voice", True), ("voice_letters_only", False))
    ]


@dataclass(frozen=True)
class CopiedRun:
    """A run of words that a sample shares with a training passage."""

    sample: int
    words: int
    text: str
    source: str


@dataclass(frozen=True)
class Overlap:
    """All that one arm's samples share with the training text."""

    hits: list[int]  # the 8-grams of each sample that the training text has
    total: int  # 8-grams
    matches: list[CopiedRun]  # longest first

    @property
    def longest(self) -> int:
        return self.matches[0].words if self.matches else 0


def overlap(arm: Sequence[GateSample], training: Sequence[TrainingPair]) -> Overlap:
    """Find the shared 8-grams. Only the samples are indexed, so memory does not grow with the training text."""
    words = [words_of(sample.text) for sample in arm]
    places = defaultdict(list)
    for number, each in enumerate(words):
        for at, gram in enumerate(grams(each)):
            places[gram].append((number, at))
    ending: dict[tuple[int, int], tuple[int, str]] = {}  # the longest run of 8-grams that ends at each place
    for pair in training:
        runs: dict[tuple[int, int], int] = {}
        for gram in grams(words_of(f"{pair.context} {pair.text}")):
            runs = {(number, at): runs.get((number, at - 1), 0) + 1 for number, at in places.get(gram, ())}
            for place, run in runs.items():
                if run > ending.get(place, (0, ""))[0]:
                    ending[place] = run, pair.id
    hits, matches = [0] * len(arm), []
    for (number, at), (run, source) in sorted(ending.items()):
        hits[number] += 1
        if ending.get((number, at + 1), (0, ""))[0] <= run:
            found = words[number][at + 1 - run : at + COPY_WORDS]
            matches.append(CopiedRun(number, len(found), " ".join(found), source))
    total = sum(max(0, len(each) - COPY_WORDS + 1) for each in words)
    return Overlap(hits, total, sorted(matches, key=lambda match: -match.words))


def _longest(found: Overlap) -> str:
    return str(found.longest or f"under {COPY_WORDS}")


def judge_copying(rule: GateRule, author: Overlap, candidate: Overlap) -> list[AxisCheck]:
    ours, theirs = ([bool(count) for count in each.hits] for each in (candidate, author))
    fault = f"share an 8-gram with the training text ({sum(candidate.hits):,} of {candidate.total:,} 8-grams)"
    limit = max(author.longest, COPY_WORDS) + rule.match_margin
    summary = f"{_longest(candidate)} words, and the held-out author's {_longest(author)}; at most {limit}"
    quote = next((f'"{match.text}" ({match.source})' for match in candidate.matches), None)
    return [
        excess(NOT_COPIED, "copied_8grams", fault, ours, theirs, "the held-out author's", rule.copy_margin),
        AxisCheck(NOT_COPIED, Result("longest_match", "fail" if candidate.longest > limit else "pass", summary, quote)),
    ]


def copy_control(rule: GateRule, texts: GateTexts, author: Overlap) -> AxisCheck:
    """Check that the training text itself would fail as copied. A rule that passes it cannot see copying."""
    own = [GateSample(texts.training[at % len(texts.training)].text) for at in range(len(texts.prompts))]
    found = overlap(own, texts.training)
    if not any(each.check.verdict == "fail" for each in judge_copying(rule, author, found)):
        raise LanewrightError(
            "the training text itself would not fail as copied: "
            f"the author's longest match is {_longest(author)} words",
            remedy="tighten --match-margin, or see whether the held-out chapters are also among the others",
        )
    summary = f"the training text itself fails, with a match of {found.longest} words"
    return AxisCheck(NOT_COPIED, Result("copy_control", "pass", summary))


def loops(text: str) -> bool:
    """Return whether a fifth of the 4-grams repeat, an 8-gram comes three times, or the text deflates too well."""
    words, raw = words_of(text), text.encode(errors="replace")
    short = grams(words, _LOOP_WORDS)
    return (
        len(short) - len(set(short)) > _LOOP_SHARE * len(short)
        or max(Counter(grams(words)).values(), default=0) >= 3
        or len(raw) > _SQUEEZED * len(zlib.compress(raw))
    )


def _echoes(text: str, context: str) -> bool:
    """Return whether a sample hands back its context, which would pass the other two axes."""
    ours, given = grams(words_of(text)), set(grams(words_of(context)))
    return sum(gram in given for gram in ours) > _LOOP_SHARE * len(ours)


def _off_beat(texts: GateTexts, arm: Sequence[GateSample]) -> list[bool]:
    """Flag the samples that have no more of their own beat's words than of other beats'."""
    beats, flags = texts.beat_stems, []
    for at, sample in enumerate(arm):
        used = stems(sample.text)
        own, *others = (len(beat & used) / max(1, len(beat)) for beat in (beats[at:] + beats[:at])[: _OTHER_BEATS + 1])
        flags.append(bool(beats[at]) and own <= fmean(others or [0]))
    return flags


def find_faults(rule: GateRule, texts: GateTexts, arm: Sequence[GateSample]) -> dict[str, list[bool]]:
    found = {
        "length": [not rule.min_words <= count_words(sample.text) <= rule.max_words for sample in arm],
        "loops": [
            loops(sample.text) or _echoes(sample.text, pair.context)
            for sample, pair in zip(arm, texts.prompts, strict=True)
        ],
    }
    if not texts.raw:
        found["running_on"] = [sample.cut_off or bool(_NEXT_TURN.search(sample.text)) for sample in arm]
        found["on_beat"] = _off_beat(texts, arm)
    return found


def judge_damage(rule: GateRule, base: dict[str, list[bool]], candidate: dict[str, list[bool]]) -> list[AxisCheck]:
    return [_judge_fault(rule, name, base, candidate) for name in FAULTS]


def _judge_fault(rule: GateRule, name: str, base: dict[str, list[bool]], candidate: dict[str, list[bool]]) -> AxisCheck:
    if name not in base:
        return AxisCheck(NO_DAMAGE, Result(name, "skipped", "a raw continuation has no beat and no end"))
    fault = FAULTS[name].format(rule=rule)
    found = excess(NO_DAMAGE, name, fault, candidate[name], base[name], "the base's", rule.damage_margin)
    if name == "loops" and found.check.verdict == "pass" and fmean(candidate[name]) > _BROKEN_SHARE:
        remedy = "the base model loops as often; check the lane with `lanewright bench serving`"
        return replace(found, check=replace(found.check, verdict="inconclusive", remedy=remedy))
    return found
