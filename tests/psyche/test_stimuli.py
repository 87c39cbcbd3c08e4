from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.psyche import runs, texts
from lanewright.psyche.cast import checked_event
from tests.psyche.house import events, inject


def situations(life="Ash"):
    return [(event["situation"]["source"], event["situation"]["text"]) for event in events(life=life)]


def test_an_event_injected_in_mid_epoch_is_used_once_and_then_the_narrator_resumes(house, stage):
    stage.script = lambda asked: inject("The stairs\n give way.") if len(stage.requests) == 1 else None

    run = house.live(4)

    assert [source for source, _ in situations()] == ["opening", "stimulus", "narrator", "narrator"]
    assert "World: The stairs give way." in stage.asked(voice="Ego", epoch=2)[0].text
    assert [asked.epoch for asked in stage.asked(purpose="narration")] == [3, 4]
    assert run["waiting"] == []


def test_prose_is_never_a_preset_and_events_keep_their_order(house):
    house.live(1, presets={"Fog": "Fog comes in."})
    for words in (["storm"], ["A stranger brings a gift."], ["--preset", " STORM"], ["--preset", "fog"]):
        house.call("inject", "last", *words)

    house.call("resume", "--epochs", 4)

    told = [text for _, text in situations()[1:]]
    assert told == ["storm", "A stranger brings a gift.", texts.PRESETS["storm"], "Fog comes in."]


def test_one_life_of_a_pair_can_be_given_an_event(house):
    house.live(1, "--pair")
    house.call("inject", "last", "A coin drops.", "--life", "birch")

    house.call("resume", "--epochs", 1)

    assert (situations("Ash")[1][0], situations("Birch")[1]) == ("narrator", ("stimulus", "A coin drops."))


def test_a_bad_event_is_refused_and_nothing_is_queued(house):
    house.live(1)

    for words, message in [
        ([], "either free text or a preset"),
        (["rain", "--preset", "storm"], "either free text or a preset"),
        (["--preset", "strom"], "did you mean 'storm'"),
        ([" \ufeff\x1b"], "give from 1 to 500"),
        (["x" * 501], "has 501 characters"),
        (["rain", "--life", "Oak"], "no life named 'Oak'"),
    ]:
        assert message in house.refused("inject", "last", *words)
    assert house.json("show")["waiting"] == []


def test_an_event_can_be_withdrawn_except_while_a_life_has_it(house):
    house.live(1)
    with runs.open_run("last") as run:
        [first], [second] = (run.inject(text, None, None) for text in ("A coin drops.", "A door opens."))
        runs.withdraw(run, second["id"])
        [third] = run.inject("A dog barks.", None, None)
        with runs.held(run, None):
            assert run.take_stimulus("Ash") == first
            assert runs.summary(run)["waiting"] == [third]
            for gone in (first, second):  # and a late press for the second does not hit the third
                with pytest.raises(LanewrightError, match="no longer waits"):
                    runs.withdraw(run, gone["id"])
        assert runs.summary(run)["waiting"] == [first, third]  # its epoch was never stored
        runs.withdraw(run, first["id"])

    house.call("resume", "--epochs", 2)

    assert situations()[1] == ("stimulus", "A dog barks.")
    assert situations()[2][0] == "narrator"


@given(st.text(st.characters()))
@example("\ufeff")
@example("\ud800 a")
def test_an_event_that_is_accepted_can_be_lived(text):
    """One that a journal refused would stop the run at every resume."""
    accepted = "Rain."
    with suppress(ValueError):
        accepted = checked_event(text)
    assert Journal("Ego", 10_000).append([("World", accepted)]).turns[0].text == accepted
