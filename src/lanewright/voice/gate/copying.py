"""Not copied: runs of words shared with the training text.

An author repeats herself, so the control is her held-out text. A base model never writes like her, and against it
every good adapter would look like a copyist.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lanewright.checks.check import Check
from lanewright.errors import LanewrightError
from lanewright.voice.gate.rule import Finding, Material, Rule, Sample, excess
from lanewright.voice.pairs.folder import Pair
from lanewright.voice.words import COPY_WORDS, grams, words_of

AXIS = "not_copied"


@dataclass(frozen=True)
class Match:
    sample: int
    words: int
    text: str
    source: str


@dataclass(frozen=True)
class Overlap:
    hits: list[int]  # the 8-grams of each sample that the training text has
    total: int  # 8-grams
    matches: list[Match]  # longest first

    @property
    def longest(self) -> int:
        return self.matches[0].words if self.matches else 0


def overlap(arm: Sequence[Sample], training: Sequence[Pair]) -> Overlap:
    """The samples are indexed and the training text streams past, so memory does not grow with it."""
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
            matches.append(Match(number, len(found), " ".join(found), source))
    total = sum(max(0, len(each) - COPY_WORDS + 1) for each in words)
    return Overlap(hits, total, sorted(matches, key=lambda match: -match.words))


def _length(found: Overlap) -> str:
    return str(found.longest or f"under {COPY_WORDS}")


def judge_copying(rule: Rule, author: Overlap, candidate: Overlap) -> list[Finding]:
    ours, theirs = ([bool(count) for count in each.hits] for each in (candidate, author))
    fault = f"share an 8-gram with the training text ({sum(candidate.hits):,} of {candidate.total:,} 8-grams)"
    limit = max(author.longest, COPY_WORDS) + rule.match_margin
    summary = f"{_length(candidate)} words, and the held-out author's {_length(author)}; at most {limit}"
    quote = next((f'"{match.text}" ({match.source})' for match in candidate.matches), None)
    return [
        excess(AXIS, "copied_8grams", fault, ours, theirs, "the held-out author's", rule.copy_margin),
        Finding(AXIS, Check("longest_match", "fail" if candidate.longest > limit else "pass", summary, quote)),
    ]


def control(rule: Rule, material: Material, author: Overlap) -> Finding:
    """A rule that the training text itself does not fail could not see copying at all."""
    own = [Sample(material.training[at % len(material.training)].text) for at in range(len(material.prompts))]
    found = overlap(own, material.training)
    if not any(each.check.verdict == "fail" for each in judge_copying(rule, author, found)):
        raise LanewrightError(
            f"the training text itself would not fail as copied: the author's longest match is {_length(author)} words",
            remedy="tighten --match-margin, or see whether the held-out chapters are also among the others",
        )
    summary = f"the training text itself fails, with a match of {found.longest} words"
    return Finding(AXIS, Check("copy_control", "pass", summary))
