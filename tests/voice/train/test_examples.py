"""What is learnt from a pair, and in which order. These need no torch."""

from collections import Counter

import pytest

from lanewright.errors import LanewrightError
from lanewright.voice.pairs.folder import TrainingPair
from lanewright.voice.train.examples import Example, batch_at, encode, passes


class Words:
    """A word is a token."""

    chat_template = "yes"

    def __call__(self, text, add_special_tokens=True):
        return {"input_ids": ["<s>"] * add_special_tokens + text.split()}

    def apply_chat_template(self, messages, add_generation_prompt=False, **_):
        turns = "".join(f"<{each['role']}> {each['content']} <end>\n" for each in messages)
        return turns + "<assistant> " * add_generation_prompt


PAIR = TrainingPair("w", 1, 1, 2, "The wind fell.", "It blew all night long and on.", "Calm comes.")


def test_only_the_passage_and_its_end_are_learnt():
    [chat], [raw] = (encode([pair], Words(), 99) for pair in (PAIR, TrainingPair("w", 1, 1, 2, PAIR.text, "It blew.")))

    assert chat.tokens[chat.start - 1 :] == ["<assistant>", "The", "wind", "fell.", "<end>"]
    assert (raw.tokens[: raw.start], raw.tokens[raw.start :]) == (["<s>", "It", "blew."], ["The", "wind", "fell."])


def test_a_long_example_loses_its_context_and_is_never_cut():
    [example] = encode([PAIR], Words(), 20)

    assert "blew" not in example.tokens and example.tokens[-1] == "<end>"
    assert encode([PAIR], Words(), 16) == []


def test_beats_need_a_chat_template():
    plain = Words()
    plain.chat_template = None

    with pytest.raises(LanewrightError, match="--raw"):
        encode([PAIR], plain, 99)


def test_each_pass_over_the_examples_reads_each_once_in_a_seeded_order():
    def read(seed):
        return [each for step in range(1, 6) for each in batch_at(range(10), step, 4, seed)]

    assert Counter(read(0)[:10]) == Counter(read(0)[10:]) == Counter(range(10))
    assert read(0)[:10] != read(0)[10:] and read(0) == read(0) != read(1)


def test_examples_share_a_pass_but_never_a_sequence():
    examples = [Example([0] * size, 1) for size in (30, 5, 10, 9)]

    assert [[len(each.tokens) for each in group] for group in passes(examples, 30)] == [[5, 9, 10], [30]]
    assert [len(group) for group in passes(examples, 0)] == [1] * 4
