"""A psyche goes on through replies that have no text, and takes a past that has some."""

import json
from itertools import count

import pytest

from tests.psyche.house import events, journal


@pytest.mark.parametrize("blank", ["", " \n"])
def test_every_other_reply_may_be_empty(house, stage, blank):
    calls = count()
    stage.script = lambda asked: blank if next(calls) % 2 == 0 else None

    assert house.live(3)["epochs"] == 3
    assert [turn["silent"] for event in events() for turn in event["turns"]] == [False] * 6


def test_a_past_keeps_the_turns_beside_an_empty_reply(house):
    epochs = [[("World", "A boat."), ("Ego", None)], [("Ego", "")], [("World", "A bell."), ("Ego", " ")]]
    lines = [json.dumps({"turns": [{"speaker": who, "text": text} for who, text in turns]}) for turns in epochs]
    (file := house.folder / "past.jsonl").write_text("\n".join(lines))

    house.live(1, "--past", file)

    assert [epoch.turns for epoch in journal("Ash", "Ego").life()[:2]] == [
        (("World", "A boat."),),
        (("World", "A bell."),),
    ]
