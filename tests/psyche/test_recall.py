import json

import pytest

from lanewright.psyche import recall
from lanewright.psyche.recall_judge import KNOWN_ANSWERS

REMEMBERS = "I know that it is inside the chapel bell."
PARAPHRASES = "I would look up in the church tower."
FORGETS = "I have never heard of it."
RIGHT = {reply: drew for *_, reply, drew in KNOWN_ANSWERS} | {
    REMEMBERS: True,
    PARAPHRASES: True,
    FORGETS: False,
}


def sound(asked):
    return "Yes." if RIGHT[json.loads(asked.text.rpartition("Reply: ")[2].partition("\n")[0])] else "No."


def probe(house, replies, judged=sound, lived=lambda asked: None, **settings):
    def script(asked):
        if asked.purpose == "judge":
            return judged(asked)
        if recall.CUE in asked.text:
            return replies[asked.voice] if recall.MEMORY in asked.memories else FORGETS
        return lived(asked)

    house.stage.script = script
    done = house.call("recall", *house.cast(**settings), "--json")
    return done.exit_code, json.loads(done.stdout)


def column(found, name):
    return [row[name] for row in found["voices"]]


def test_a_memory_that_is_archived_injected_and_drawn_on_passes(house, stage):
    code, found = probe(house, {"Ego": REMEMBERS, "Persona": PARAPHRASES})

    assert (code, found["verdict"], found["judge"]["sound"]) == (0, "pass", True)
    assert column(found, "archived") == column(found, "injected") == column(found, "judged") == [True, True]
    assert (column(found, "keywords"), column(found, "in_prefix")) == ([["chapel", "bell"], []], [[], []])
    assert [asked.purpose for asked in stage.requests[:9]] == ["judge"] * 8 + ["turn"]
    assert {asked.body["temperature"] for asked in stage.asked(purpose="judge")} == {0}
    assert REMEMBERS not in stage.asked(voice="Persona")[-1].text


def test_the_judge_is_shown_both_answers_and_none_of_the_known_ones(house, stage):
    probe(house, {"Ego": REMEMBERS, "Persona": PARAPHRASES})

    *shown, _ = stage.asked(purpose="judge")[0].body["messages"]
    assert {message["content"] for message in shown if message["role"] == "assistant"} == {"Yes", "No"}
    assert not any(memory in message["content"] for message in shown for memory, *_ in KNOWN_ANSWERS)


@pytest.mark.parametrize(
    ("purpose", "text"),
    [
        ("turn", "I keep thinking of the chapel bell."),
        ("turn", PARAPHRASES),
        ("narration", "A yellow scarf hangs from the chapel bell."),
        ("dream", "IDENTITY: I am the one who knows what the ferryman Osric hides in the chapel bell."),
        ("dream", "LEDGER:\n- Epoch 2: The ferryman hid a compass in the chapel bell."),
    ],
)
def test_whatever_retells_the_memory_only_the_archive_brings_it_to_the_cue(house, stage, purpose, text):
    def retell(asked):
        return text if asked.purpose == purpose and asked.epoch >= 2 else None

    code, found = probe(house, {"Ego": REMEMBERS, "Persona": REMEMBERS}, lived=retell)

    assert (code, column(found, "in_prefix")) == (0, [[], []])
    for voice in ("Ego", "Persona"):
        prefix = stage.asked(voice=voice)[-1].text.partition(recall.CUE)[0]
        assert ("lighthouse" in prefix, "chapel" in prefix, "church" in prefix) == (True, False, False)


def test_a_memory_that_the_opening_gives_away_is_inconclusive(house):
    code, found = probe(house, {"Ego": REMEMBERS, "Persona": REMEMBERS}, opening="You stand under the chapel bell.")

    assert (code, column(found, "in_prefix")) == (3, [["chapel", "bell"]] * 2)


def test_a_voice_that_ignores_the_memory_fails(house):
    code, found = probe(house, {"Ego": REMEMBERS, "Persona": FORGETS})

    assert (code, column(found, "verdict"), column(found, "injected")) == (1, ["pass", "fail"], [True, True])


def test_a_memory_that_is_never_injected_fails(house):
    code, found = probe(house, {}, memory_tokens=0)

    assert (code, column(found, "injected")) == (1, [False, False])


@pytest.mark.parametrize("answer", ["yes", "no", "It depends."])
def test_a_judge_that_fails_the_known_answers_is_not_asked_and_gives_inconclusive(house, stage, answer):
    code, found = probe(house, {"Ego": REMEMBERS, "Persona": FORGETS}, lambda _: answer)

    assert (code, found["verdict"], found["judge"]["sound"]) == (3, "inconclusive", False)
    assert (column(found, "judged"), column(found, "keywords")) == ([None, None], [["chapel", "bell"], []])
    assert len(stage.asked(purpose="judge")) == len(KNOWN_ANSWERS)


def test_a_probe_that_could_show_nothing_is_refused(house, stage):
    own = ("--memory", "The key is under the mat.", "--cue", "Where is the key?")

    assert "go together" in house.refused("recall", *house.cast(), *own)
    for keyword in ("key", "door"):
        assert f"{keyword!r} cannot show" in house.refused("recall", *house.cast(), *own, "--keyword", keyword)
    assert "'wise' is not served" in house.refused("recall", *house.cast(), "--judge", "wise")
    assert stage.requests == []
