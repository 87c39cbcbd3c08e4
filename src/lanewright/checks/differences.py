"""From both sides' readings of the same passages to KL divergence, loss and agreement. No I/O.

A reading has the `tops` at each position. One of a given text also has its tokens' `ids`, and their `logprobs` if
a loss on that text is fair. One without `ids` is of the side's own greedy reply. It is None if the side could
not be asked.

Engines list 20 tokens. The others are taken to move among themselves as much as the listed ones do, which brings the
estimate close to the whole vocabulary's. Own replies are compared until the sides choose differently. Models with
different tokenizers are compared by perplexity alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from lanewright.engines.distribution import Top, distance, kl_divergence, top_token
from lanewright.stats import quality
from lanewright.stats.intervals import Interval
from lanewright.stats.quality import Weighted

Reading = dict[str, Any] | None


@dataclass(frozen=True)
class Difference:
    """How the two sides differ on one passage."""

    is_reply: bool
    kl: Weighted | None = None
    distance: Weighted | None = None
    same_top: Weighted | None = None
    loss: Weighted | None = None  # in nats for each of the baseline's tokens
    other_tokens: bool = False  # the sides split the text differently
    unlisted: int = 0  # positions at which only the baseline gives log-probabilities
    strayed: bool = False  # the candidate chose a token that the baseline does not even list


def difference(baseline: Reading, candidate: Reading) -> Difference:
    if baseline is None or candidate is None:
        return Difference(is_reply=False)
    if "ids" not in baseline:
        return _reply_difference(baseline["tops"], candidate["tops"])
    ours, theirs = baseline.get("logprobs", []), candidate.get("logprobs", [])
    if baseline["ids"] != candidate["ids"]:
        is_whole = ours and theirs and None not in (*ours, *theirs)
        total = ((sum(ours) - sum(theirs)) / len(ours), len(ours)) if is_whole else None
        return Difference(is_reply=False, loss=total, other_tokens=bool(ours))
    losses = [a - b for a, b in zip(ours, theirs, strict=True) if a is not None and b is not None]
    listed = [tops for tops in zip(baseline["tops"], candidate["tops"], strict=True) if all(tops)]
    unlisted = sum(map(bool, baseline["tops"])) - len(listed)
    loss = (fmean(losses), len(losses)) if losses else None
    return Difference(False, *_apart(listed, len(listed)), loss=loss, unlisted=unlisted)


def _reply_difference(baseline: Sequence[Top], candidate: Sequence[Top]) -> Difference:
    """Compare two replies until the sides choose differently, and so go on to read different texts."""
    shared: list[tuple[Top, Top]] = []
    for first, second in zip(baseline, candidate, strict=False):
        if not (first and second):  # a drafted token, or half a character
            break
        shared.append((first, second))
        if top_token(first) != top_token(second):
            # It keeps its full weight, or the worst replies would count the least.
            return Difference(True, *_apart(shared, len(baseline)), strayed=top_token(second) not in first)
    return Difference(True, *_apart(shared, len(shared)), unlisted=int(any(baseline[:1]) and not shared))


def _apart(
    positions: Sequence[tuple[Top, Top]], weight: int
) -> tuple[Weighted | None, Weighted | None, Weighted | None]:
    if not positions:
        return None, None, None
    return (
        (fmean(kl_divergence(*tops) for tops in positions), weight),
        (fmean(distance(*tops) for tops in positions), weight),
        (fmean(top_token(first) == top_token(second) for first, second in positions), len(positions)),
    )


@dataclass(frozen=True)
class Measures:
    """Each measure over all the passages so far, or None where no passage gives it."""

    kl: Interval | None
    distance: Interval | None
    same_top: Interval | None
    loss: Interval | None
    positions: int

    @classmethod
    def of(cls, passages: Sequence[Difference], risk: float) -> Measures:
        # Two vocabularies may agree on a passage by chance, and their distributions still cannot be compared.
        one_tokenizer = sum(each.other_tokens for each in passages) <= sum(bool(each.loss) for each in passages) / 2
        comparable = passages if one_tokenizer else []
        kl, same_top = _known(each.kl for each in comparable), _known(each.same_top for each in comparable)
        distances, losses = _known(each.distance for each in comparable), _known(each.loss for each in passages)
        return cls(
            quality.positive_mean(kl, risk) if kl else None,
            quality.positive_mean(distances, risk) if distances else None,
            quality.share(same_top, risk) if same_top else None,
            quality.signed_mean(losses, risk) if losses else None,
            int(sum(weight for _, weight in same_top or losses)),
        )

    @property
    def perplexity_change(self) -> Interval | None:
        ends = self.loss and (self.loss.estimate, self.loss.low, self.loss.high)
        return Interval(*(math.expm1(min(end, 100)) if end < math.inf else end for end in ends)) if ends else None


def _known(values: Iterable[Weighted | None]) -> list[Weighted]:
    return [value for value in values if value]
