"""Tokenise and batch pairs. An example is one passage in a sequence of its own, so nothing is packed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.voice.pairs.folder import TrainingPair


@dataclass(frozen=True)
class Example:
    """One pair as tokens."""

    tokens: list[int]
    start: int  # of those that are learnt; the ones before are the prompt

    @property
    def learnt(self) -> int:
        return len(self.tokens) - self.start


def _encoded(pair: TrainingPair, tokenizer: Any) -> Example:
    if pair.beat is None:
        prompt = tokenizer(pair.prompt)["input_ids"]
        tokens = prompt + tokenizer(f"{pair.text}\n\n", add_special_tokens=False)["input_ids"]
        return Example(tokens, max(1, len(prompt)))
    if not tokenizer.chat_template:
        raise LanewrightError("the base model has no chat template", remedy="make the pairs with --raw")
    asked, told = {"role": "user", "content": pair.prompt}, {"role": "assistant", "content": pair.text}
    options = {"tokenize": False, "enable_thinking": False}
    opening = tokenizer.apply_chat_template([asked], add_generation_prompt=True, **options)
    # The prompt as an engine would spell it, which some templates do otherwise once the answer follows.
    _, found, closing = tokenizer.apply_chat_template([asked, told], **options).rpartition(pair.text.strip())
    answer = pair.text + (closing.rstrip() if found else tokenizer.eos_token)
    prompt, learnt = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in (opening, answer))
    return Example(prompt + learnt, len(prompt))


def encode(pairs: Sequence[TrainingPair], tokenizer: Any, max_tokens: int) -> list[Example]:
    """Tokenise pairs. One that is too long loses its context, or else is left out: a cut would teach running on."""
    examples = []
    for pair in pairs:
        example = _encoded(pair, tokenizer)
        if len(example.tokens) > max_tokens:
            example = _encoded(replace(pair, context=""), tokenizer)
        if len(example.tokens) <= max_tokens:
            examples.append(example)
    return examples


@lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> list[int]:
    return Random(f"{seed} {epoch}").sample(range(count), count)


def batch_at(examples: Sequence[Example], step: int, size: int, seed: int) -> list[Example]:
    """Return a step's batch. It depends on the step alone, so a resumed run reads what an unbroken one would."""
    places = (divmod(at, len(examples)) for at in range((step - 1) * size, step * size))
    return [examples[_order(len(examples), seed, epoch)[at]] for epoch, at in places]


def passes(examples: Sequence[Example], room: int) -> Iterator[list[Example]]:
    """Group examples so that each group, padded to its longest, takes at most `room` tokens."""
    group: list[Example] = []
    for example in sorted(examples, key=lambda each: len(each.tokens)):
        if group and (len(group) + 1) * len(example.tokens) > room:
            yield group
            group = []
        group.append(example)
    yield group
