"""One dream's talk with the model: what to ask, what to believe, and what to quote if nothing can be. No I/O.

A passage is refused if it loops, echoes the request, opens with a stock refusal, is English but not in the first
person, or shares no word with the life. One that is too like the last is asked for again at a higher temperature. A
ledger line is dropped if it is in the first person, shares no word with the dropped epochs, or seems cut off. The two
parts may come from different attempts.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ._errors import DreamError
from ._reply import is_readable, read_reply
from ._text import MAX_TEXT_BYTES, clip, is_question, one_line, sentences, weigh
from ._values import Attempt, Epoch, Outcome, Policy, thousandths
from ._words import terms, words

_INSTRUCTION = """\
Pause. Epochs {first} to {last} are about to leave your memory. Answer in two parts, under these two headings.
IDENTITY: a fresh passage of at most {words} words, in the first person, on who you have become.
LEDGER: at most {lines} lines on what happened in those epochs, neutral and in the third person, with names. \
Start each line like this: - Epoch {first}:"""
_ASKED = frozenset(terms(_INSTRUCTION.format(first="", last="", words="", lines="")))
_LINE_WEIGHT = 200
_LATELY = 'Lately I said: "'
_QUOTED = re.compile('"[^"]*"|\u201c[^\u201c\u201d]*\u201d')
_FIRST_PERSON = re.compile("(?:^|[^A-Za-z])(?:I|[Mm]y|[Ww]e|[Oo]ur)[ ,'\u2019]")
_ENGLISH = frozenset(["the", "and", "with", "who", "that", "his", "she", "they"])
_REFUSAL = re.compile(
    "(?:(?:i m |i am )?sorry |i apologi[sz]e )?(?:but )?"
    "(?:as an ai|i (?:can t|cannot|won t|m unable to|am unable to) "
    "(?:help|assist|comply|fulfill?|provide|do) (?:with|that|this))"
)


@dataclass(frozen=True)
class DreamSizes:
    passage_tokens: int
    lines: int

    @classmethod
    def of(cls, budget: int, policy: Policy) -> DreamSizes:
        # A dream fills at most about a quarter of the ledger, so that most dreams leave its start cached.
        return cls(min(max(budget // 12, 30), 300), min(max(budget * thousandths(policy.ledger) // 160_000, 2), 12))

    @property
    def reply_tokens(self) -> int:
        return self.passage_tokens * 3 // 2 + self.lines * 50 + 20

    def instruction(self, first: int, last: int) -> str:
        return _INSTRUCTION.format(first=first, last=last, words=self.passage_tokens * 2 // 3, lines=self.lines)


@dataclass(frozen=True)
class DreamResult:
    identity: str
    lines: list[tuple[int, str]]  # each with the number of its epoch
    extractive: list[str]


def similarity(one: str, other: str) -> int:
    """Dice's coefficient over the two passages' terms, in thousandths."""
    first, second = set(terms(one)), set(terms(other))
    return 2000 * len(first & second) // (len(first) + len(second)) if first or second else 1000 * (one == other)


def _is_echo(found: set[str]) -> bool:
    return 5 * len(found & _ASKED) >= 4 * len(found)


class Dreaming:
    def __init__(
        self,
        epochs: Sequence[Epoch],
        speaker: str,
        identity: str,
        ledger: Iterable[str],
        policy: Policy,
        sizes: DreamSizes,
    ) -> None:
        self.epochs = epochs
        self.attempts: list[Attempt] = []
        self._speaker, self._before, self._ledger = speaker, identity, set(ledger)
        self._policy, self._sizes = policy, sizes
        self._terms = {
            epoch.number: {term for turn in epoch.turns for part in turn for term in terms(part)} for epoch in epochs
        }
        self._spread = Counter(term for found in self._terms.values() for term in found)
        self._passage = ""
        self._lines: list[tuple[int, str]] | None = None

    def next_temperature(self) -> float | None:
        """None when there is nothing more to ask."""
        if not self.epochs or len(self.attempts) > self._policy.retries:
            return None
        if self._lines is not None and self._passage and not self._too_similar(self._passage):
            return None
        repeats = sum(attempt.outcome == "too similar" for attempt in self.attempts)
        start, step = thousandths(self._policy.temperature), thousandths(self._policy.temperature_step)
        return min(start + repeats * step, 2000) / 1000  # the protocol allows no more

    def hear(self, temperature: float, reply: str) -> None:
        """Keep the best of each part so far: a small model often gets one right at a time."""
        passage, loose, rows = read_reply(reply)
        lines = [line for number, text in rows if (line := self._event(number, clip(text, _LINE_WEIGHT)))]
        # Prose with neither a heading nor a ledger line is the model chatting, not dreaming.
        passage = self._fitted(passage or (loose if lines else ""))
        if not self._is_passage(passage, ties=1 if lines else 3):
            passage = ""
        if lines and self._lines is None:
            self._lines = self._fresh(lines)
        alike = similarity(passage, self._before) if passage else 0
        better = not self._passage or not self._too_similar(passage) or alike < similarity(self._passage, self._before)
        if passage and better:
            self._passage = passage
        outcome: Outcome = "accepted"
        if not passage:
            outcome, passage = "no passage", clip(reply, _LINE_WEIGHT) if is_readable(reply) else ""
        elif self._too_similar(passage):
            outcome = "too similar"
        elif self._lines is None:
            outcome = "no ledger"
        self.attempts.append(
            Attempt(temperature=temperature, passage=passage, similarity=alike / 1000, outcome=outcome)
        )

    def result(self, fallback: bool) -> DreamResult:
        if not self.epochs:
            return DreamResult(self._before, [], [])
        missing = ["identity"] * (not self._passage) + ["ledger"] * (self._lines is None)
        if missing and not fallback:
            raise DreamError(
                f"the model gave no usable {' or '.join(missing)} in {len(self.attempts)} attempts; nothing changed; "
                "dream again, or allow the extractive fallback"
            )
        lines = self._quoted_lines() if self._lines is None else self._lines
        return DreamResult(self._passage or self._quoted_passage(), lines, missing)

    def _too_similar(self, passage: str) -> bool:
        return similarity(passage, self._before) > thousandths(self._policy.too_similar)

    def _fitted(self, passage: str) -> str:
        """Whole sentences, each once, up to the passage's size."""
        kept, seen, room = "", set(), 4 * self._sizes.passage_tokens
        for sentence in sentences(passage):
            if kept and weigh(kept + sentence) > room:
                break
            if sentence.rstrip(" ") not in seen:
                seen.add(sentence.rstrip(" "))
                kept += sentence
        return clip(kept, room)

    def _is_passage(self, passage: str, ties: int) -> bool:
        said, found = words(passage), set(terms(passage))
        if len(set(said)) < 4 or 3 * len(set(said)) < len(said) or _is_echo(found):
            return False
        if _REFUSAL.match(" ".join(said)):
            return False
        is_english = sum(word in _ENGLISH for word in said) + ("is" in said) >= 2  # other languages have one or another
        if is_english and {"i", "me", "my", "myself", "we", "our"}.isdisjoint(said):
            return False
        return len(found & {*self._spread, *terms(self._before), *terms(self._speaker)}) >= ties

    def _event(self, number: int, line: str) -> tuple[int, str] | None:
        """The line with its epoch, if it is in the third person and about these epochs."""
        found = set(terms(line))
        if len(set(words(line))) < 3 or _is_echo(found) or _FIRST_PERSON.search(_QUOTED.sub("", line)):
            return None
        if not self._rarity(found):
            return None
        if number not in self._terms:
            number = max(self._terms, key=lambda each: self._rarity(found & self._terms[each]))
        return number, line

    def _rarity(self, found: set[str]) -> int:
        return sum(1_000_000 // self._spread[term] for term in found if term in self._spread)

    def _fresh(self, lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        fresh: dict[str, int] = {}
        for number, line in lines:
            if line not in self._ledger:
                fresh.setdefault(line, number)
        return [(number, line) for line, number in fresh.items()][: self._sizes.lines]

    def _most_telling(self, epochs: Sequence[Epoch], weight: int, only: str = "") -> tuple[int, str, str] | None:
        quotes = [
            (epoch.number, speaker, clip(sentence, weight))
            for epoch in epochs
            for speaker, text in epoch.turns
            if only in ("", speaker)
            for sentence in sentences(text)
        ]

        def worth(quote: tuple[int, str, str]) -> tuple[bool, bool, int]:
            """What the mind was told comes before its own words, which are often longer, and which it can say again."""
            _, speaker, text = quote
            return not is_question(text), speaker != self._speaker, self._rarity(set(terms(text)))

        return max(quotes, key=worth, default=None)

    def _quoted_lines(self) -> list[tuple[int, str]]:
        count, stretches = len(self.epochs), self._sizes.lines
        parts = (self.epochs[count * each // stretches : count * (each + 1) // stretches] for each in range(stretches))
        quotes = filter(None, (self._most_telling(part, _LINE_WEIGHT - 40) for part in parts))
        return self._fresh((number, f'{speaker} said: "{text}"') for number, speaker, text in quotes)

    def _quoted_passage(self) -> str:
        """The last passage stands, with one new quotation in place of any earlier one."""
        passage = one_line(self._before.partition(_LATELY)[0]) or f"I am {self._speaker}."
        quote = self._most_telling(self.epochs, 2 * min(self._sizes.passage_tokens, 80), only=self._speaker)
        if quote and len((longer := f'{passage} {_LATELY}{quote[2]}"').encode()) <= MAX_TEXT_BYTES:
            return longer
        return self._before or passage
