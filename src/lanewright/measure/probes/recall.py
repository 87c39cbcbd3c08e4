"""Recall: facts planted through a text, each asked for by its opening words, so that base models can answer too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from lanewright.measure.gate.intervals import Interval
from lanewright.measure.gate.rules import RECALL_DROP
from lanewright.measure.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.measure.target import Target
from lanewright.measure.text.material import filler_sentence, heading

NEEDLES = 24
_TOKENS_PER_NEEDLE = 10  # an upper bound, for short contexts
_LOWEST_USEFUL_RECALL = 0.25
_NAMES = (
    "Alice Boris Clara David Emma Felix Grace Henry Iris James Karen Louis Maria Noah Oscar Peter Ruth Simon "
    "Thomas Victor Walter Anna Carl Diana Edward Frank George Helen Isaac Julia Kevin Laura Martin Nancy Paul "
    "Robert Sarah"
).split()
_THINGS = (
    "lamp knife mirror basket drum rope candle hammer map ring bell spoon ladder flag key book coin brush "
    "clock sword pencil bottle blanket camera feather guitar helmet lemon magnet needle pillow shovel ticket "
    "umbrella whistle egg"
).split()
_LEAD = " Here is"
_ASKING = f"\n\nAs the text above says:{_LEAD}"


@dataclass(frozen=True)
class _Needle:
    cue: str
    answer: str
    offset: int  # in characters


def is_recalled(reply: str, answer: str) -> bool:
    """The reply may stop in mid-word, but must get far enough to tell this answer from the others."""
    word = match[0].lower() if (match := re.search(r"[A-Za-z]+", reply)) else ""
    return word.startswith(answer) or (len(word) >= 3 and answer.startswith(word))


async def _trial(ruler: Target, shape: Shape, number: int) -> Trial:
    random = Random(f"recall {number}")
    count = min(NEEDLES, shape.depth // _TOKENS_PER_NEEDLE)
    names, things = random.sample(_NAMES, count), random.sample(_THINGS, count)
    facts = [(f" {name}'s", thing) for name, thing in zip(names, things, strict=True)]
    opening = "".join(heading(random))
    bare = opening + "".join(f"{_LEAD}{cue} {answer}." for cue, answer in facts) + _ASKING
    spare = shape.depth - await ruler.count(bare)
    sentences = await ruler.fit(["".join(filler_sentence(random)) for _ in range(max(0, spare) // 12)], spare)
    text, needles = opening, []
    for index, (cue, answer) in enumerate(facts):
        needles.append(_Needle(cue, answer, len(text)))
        text += f"{_LEAD}{cue} {answer}."
        text += "".join(sentences[len(sentences) * index // count : len(sentences) * (index + 1) // count])
    text += _ASKING
    total = await ruler.count(text)
    depths = [total - await ruler.count(text[: needle.offset]) for needle in needles]

    async def run(target: Target) -> Sample:
        replies = [(await target.client.complete(text + needle.cue, 2)).text for needle in needles]
        recalled = [is_recalled(reply, needle.answer) for reply, needle in zip(replies, needles, strict=True)]
        return {"depths": depths, "replies": replies, "recalled": recalled}

    return run


def _score(samples: Sequence[Sample]) -> tuple[int, int]:
    return sum(sum(sample["recalled"]) for sample in samples), sum(len(sample["recalled"]) for sample in samples)


def _too_hard(samples: Sequence[Sample]) -> str | None:
    right, asked = _score(samples)
    return f"recalls only {right} of {asked} needles" if right < asked * _LOWEST_USEFUL_RECALL else None


def _describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    (before, asked), (after, _) = _score(baseline), _score(candidate)
    deepest = max(depth for sample in baseline for depth in sample["depths"])
    return (
        f"{before} → {after} of {asked} needles up to {deepest:,} tokens back, {0 - 100 * found.estimate:+.1f} points "
        f"[{-100 * found.high:+.1f}, {-100 * found.low:+.1f}]; margin -{100 * margin:g}"
    )


RECALL = GatedProbe(
    "recall",
    _trial,
    RECALL_DROP,
    margin=lambda gate: gate.recall_drop,
    losses=lambda baseline, candidate: [
        a - b for a, b in zip(baseline["recalled"], candidate["recalled"], strict=True)
    ],
    describe=_describe,
    too_hard=_too_hard,
)
