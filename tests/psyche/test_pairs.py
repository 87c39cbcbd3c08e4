import threading

import pytest

from tests.psyche.house import events, inject, journal, said

OTHER = {"Ash": "Birch", "Birch": "Ash"}
SECRETS = {"Ash": "Osric hides a brass compass in the chapel.", "Birch": "Maud sews a ruby thimble into her veil."}
CUES = {"Ash": "Osric's brass compass", "Birch": "Maud's ruby thimble"}


def test_only_the_personas_words_cross_and_each_narrator_still_speaks(house, stage):
    run = house.json("run", "--epochs", 3, "--pair", "--url", stage.url)

    assert run["crossings"] == 6
    for life, other in OTHER.items():
        mine, theirs = events(life=life), events(life=other)
        assert [event["heard"] for event in mine] == [{"from": other, "text": said(each, "Persona")} for each in theirs]
        assert [event["situation"]["source"] for event in mine] == ["opening", "narrator", "narrator"]
        for asked in stage.asked(life=life, epoch=3):
            crossed = [each for each in stage.asked(life=other) if each.reply in asked.text]
            assert [(each.voice, each.epoch) for each in crossed] == [("Persona", 1), ("Persona", 2)]
            last = journal(life, asked.voice).epochs[-1].turns[-1]
            assert last == ("World", f'{other} says: "{said(theirs[-1], "Persona")}"')
    assert len({asked.text[:24] for asked in stage.requests}) == 12


def test_both_lives_have_a_request_in_flight_at_once(house, stage):
    both, met = threading.Barrier(2, timeout=30), []
    stage.script = lambda asked: met.append(both.wait())

    run = house.live(1, "--pair", "--name", "Ida", "--name", "Jon")

    assert sorted(met) == [0, 0, 1, 1]
    assert run["names"] == ["Ida", "Jon"]


def test_the_terminal_says_whose_each_line_is_and_what_crossed(house):
    lines = house.call("run", "--epochs", 1, "--pair", *house.cast()).stderr.splitlines()

    aloud = said(events(life="Birch")[0], "Persona")
    assert lines.index(f"  Birch's Persona, aloud: {aloud}") < lines.index(f"  Ash hears Birch: {aloud}")


def test_a_silent_persona_is_no_crossing(house, stage):
    stage.script = lambda asked: "## Epoch 2" if (asked.life, asked.voice) == ("Ash", "Persona") else None

    assert house.live(1, "--pair")["crossings"] == 1
    assert events(life="Birch")[0]["heard"] is None


@pytest.mark.parametrize("shared", [False, True])
def test_a_life_finds_the_others_past_only_in_shared_archives(house, stage, shared):
    seeds = [f"--past={life}={house.past(f'{life}.jsonl', secret)}" for life, secret in SECRETS.items()]
    house.live(1, "--pair", *seeds, *["--share-archives"] * shared, budget_tokens=500)
    for life, other in OTHER.items():
        inject(CUES[other], life=life)

    run = house.json("resume", "--epochs", 1)

    assert all(life["dreams"] >= 2 for life in run["lives"])
    for life, other in OTHER.items():
        assert any(SECRETS[other] in asked.text for asked in stage.asked(life=life)) == shared
        assert (f"({other}/Ego's memory)" in stage.asked(life=life, voice="Ego")[-1].memories) == shared
        for whose, found in ((life, True), (other, shared)):
            hits = house.json("search", "last", CUES[whose], "--life", life)["hits"]
            assert ((whose, SECRETS[whose]) in [(hit["life"], hit["text"]) for hit in hits]) == found


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--share-archives"], "add --pair"),
        (["--name", "A", "--name", "B"], "more names than lives"),
        (["--pair", "--name", "Ida", "--name", "ida"], "two are named"),
        (["--name", "Ego"], "two are named"),
        (["--name", "../up"], "is not a name"),
        (["--name", "World"], "is taken"),
    ],
)
def test_a_pair_that_cannot_be_is_refused(house, words, message):
    assert message in house.refused("run", *house.cast(), *words)
    assert house.json("list") == {"runs": []}
