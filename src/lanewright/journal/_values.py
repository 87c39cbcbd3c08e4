"""The values that callers give and get."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from ._errors import InputError

Outcome = Literal["accepted", "too similar", "no passage", "no ledger"]


class Turn(NamedTuple):
    speaker: str
    text: str


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    turns: tuple[Turn, ...]
    when: str = ""


@dataclass(frozen=True)
class Entry:
    id: str
    text: str
    _: KW_ONLY
    speaker: str = ""
    episode: str = ""
    when: str = ""
    owner: str = ""  # whose memory it is
    key: str = ""  # more words to find it by: a dream puts its ledger lines here


@dataclass(frozen=True, kw_only=True)
class Hit(Entry):
    score: float = 0.0  # orders the hits of one search
    relevance: float = 0.0  # from 0 to 1, and comparable between searches


@dataclass(frozen=True, kw_only=True)
class Tail:
    """The end of one prompt, which is never stored. Its turns are written as the next epoch's will be."""

    turns: Sequence[tuple[str, str | None]] = ()
    when: str | datetime.date | None = ""
    memories: Sequence[Entry] = ()
    guidance: str = ""


@dataclass(frozen=True, kw_only=True)
class Usage:
    tokens: int  # of the prefix
    budget_tokens: int
    dream_tokens: int  # what a dream's request and longest reply add to the prefix
    dream_due: bool

    @property
    def over_budget(self) -> bool:
        return self.tokens > self.budget_tokens


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a dream asks of the model: one prompt, in both forms."""

    text: str
    messages: list[dict[str, str]]
    temperature: float
    max_tokens: int


@dataclass(frozen=True, kw_only=True)
class Attempt:
    temperature: float
    passage: str  # or, if it had none that would do, the start of the reply
    similarity: float
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class Dream:
    number: int  # from 1
    after_epoch: int
    first_dropped: int  # the number of the first epoch that went to the archive
    dropped: int  # how many did
    identity: str
    similarity: float  # to the passage before it
    lines: tuple[str, ...]  # added to the ledger
    spilled: int  # ledger lines that went to the archive
    extractive: tuple[str, ...]  # the parts that are quotations and not the model's: "identity", "ledger"
    attempts: tuple[Attempt, ...]
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True, kw_only=True)
class Policy:
    """When a journal dreams, and what it keeps. The first three are shares of the budget."""

    dream_at: float = 0.85
    keep: float = 0.15
    ledger: float = 0.2
    too_similar: float = 0.85
    retries: int = 2
    temperature: float = 0.7
    temperature_step: float = 0.2
    min_relevance: float = 0.6
    rest_epochs: int = 0  # for which a memory stays down once it has surfaced; a follow-up question then misses it

    def __post_init__(self) -> None:
        for name, most in _MOST.items():
            value, whole = getattr(self, name), isinstance(getattr(Policy, name), int)
            if not (isinstance(value, int if whole else int | float) and 0 <= value <= most):
                raise InputError(f"policy: {name} is {value!r}; give a {'whole ' * whole}number from 0 to {most}")
        if self.keep + self.ledger >= self.dream_at:
            raise InputError("policy: keep and ledger leave a dream nothing to free; keep their sum below dream_at")


_MOST = {
    "dream_at": 1,
    "keep": 1,
    "ledger": 1,
    "too_similar": 1,
    "retries": 10,
    "temperature": 2,
    "temperature_step": 2,
    "min_relevance": 1,
    "rest_epochs": 1_000_000,
}


def thousandths(value: float) -> int:
    """Shares are stored and compared as whole numbers, which every language writes alike."""
    return int(value * 1000 + 0.5)
