import asyncio
import signal
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.progress import Progress
from lanewright.psyche import runs, speech, texts
from lanewright.psyche.loop import live_run
from lanewright.psyche.record import open_record
from tests.psyche.house import VOICES, events, journal, said
from tests.psyche.stage import Refuse, Stall


def test_five_voices_speak_in_order_and_each_hears_only_those_before_it(house, stage):
    run = house.json("run", "--epochs", 2, "--url", stage.url)

    assert [asked.voice for asked in stage.requests] == [*VOICES, "Narrator", *VOICES]
    turns = stage.asked(purpose="turn", epoch=2)
    assert [asked.body["temperature"] for asked in turns] == [0.9, 0.5, 0.7, 0.6, 0.3]
    for place, asked in enumerate(turns):
        assert [other.reply in asked.text for other in turns] == [True] * place + [False] * (5 - place)
        assert stage.asked(purpose="narration")[0].reply in asked.text
        assert [voice for voice in VOICES if texts.VOICES[voice][1] in asked.text] == [asked.voice]
        assert journal("Ash", asked.voice).epochs[-1].turns[1:] == tuple((each.voice, each.reply) for each in turns)
    assert (run["state"], run["epochs"], run["cause"]) == ("stopped", 2, None)
    assert run["situations"] == {"opening": 1, "narrator": 1}


def test_the_terminal_has_each_line_when_it_is_said_and_then_the_way_to_go_on(house, stage):
    stage.script = lambda asked: Refuse(400) if asked.voice == "Persona" else None
    with pytest.raises(LanewrightError):
        house.call("run", *house.cast(), "--epochs", 1)
    told = []
    with open_record(runs.find("last")) as run, runs.held(run, None), pytest.raises(LanewrightError):
        live_run(run, SimpleNamespace(step=str, warn=str, note=told.append))

    assert told == [f"Ash, epoch 1: {texts.OPENING}", f"  Ash's Ego: {stage.asked(voice='Ego')[-1].reply}"]
    assert f"resume {run.id}` goes on from the start of epoch 1" in house.call("show").stdout
    stage.script = lambda _: None
    assert "goes on" not in house.call("resume").stdout


def test_a_stop_that_comes_while_the_event_loop_is_being_built_waits_for_it(house, stage, monkeypatch):
    house.call("run", *house.cast(), "--epochs", 1)
    stage.script, built, new_loop = lambda _: Stall(), [], asyncio.events.new_event_loop

    def stopped_meanwhile():
        signal.raise_signal(signal.SIGTERM)
        built.append(new_loop())
        return built[-1]

    monkeypatch.setattr(asyncio.events, "new_event_loop", stopped_meanwhile)
    with open_record(runs.find("last")) as run, runs.held(run, None):
        live_run(run, Progress(), lambda loop: loop.until(2))

        assert ([loop.is_closed() for loop in built], run.fact("living")) == ([True], False)


def test_each_prompt_extends_the_last_until_its_mind_dreams(house, stage):
    run = house.live(12, budget_tokens=500)

    assert {dream["voice"] for dream in events("dream")} == {"Ego", "Persona", "Narrator"}
    assert run["dreams"] == len(events("dream"))
    for mind in ("Ego", "Persona", "Narrator"):
        asked = stage.asked(voice=mind)
        for before, after in pairwise(asked):
            prefix = before.text.partition("## Memories")[0].partition("## Now")[0].removesuffix("<user>").rstrip()
            assert after.text.startswith(prefix) or before.purpose == "dream"
    assert all(asked.body["frequency_penalty"] for asked in stage.requests)
    identities = [journal("Ash", mind).identity for mind in ("Ego", "Persona")]
    assert identities[0] != identities[1]
    assert identities[0] in stage.asked(voice="Ego")[-1].text


def test_a_voice_that_only_writes_the_lines_of_others_is_silent(house, stage):
    stage.script = lambda asked: "Persona: I speak for you." if asked.voice == "Ego" else None

    assert house.live(1)["silences"] == 1
    assert said(events()[0], "Ego") == speech.SILENCE
    assert "I speak for you" not in stage.asked(voice="Persona")[0].text


def test_a_voice_that_recites_its_role_is_asked_again(house, stage):
    replies = iter([texts.VOICES["Ego"][1], "Ash's Ego: I row."])
    stage.script = lambda _: next(replies, None)

    house.live(1)

    assert said(events()[0], "Ego") == "I row."


def test_a_model_that_thinks_is_given_room_and_its_thoughts_are_not_spoken(house, stage):
    stage.script = lambda asked: f"<think>{'hmm ' * 30}</think> I have decided."

    house.live(1)

    assert [asked.body["max_tokens"] > 30 for asked in stage.requests] == [False, True, True]
    assert said(events()[0], "Ego") == "I have decided."


@pytest.mark.parametrize(
    ("reply", "cut_short", "expected"),
    [
        ("Ego: I go down.", False, "I go down."),
        ("**Ego (calmly):** I go\ndown.", False, "I go down."),
        ("I go down.\nShadow: No.\nI come back.", False, "I go down."),
        ("I go down.\n\n## Epoch 2\nRain falls.", False, "I go down."),
        ("I go down. Then I open the", True, "I go down."),
        ("I go down and open th", True, "I go down and open…"),
        ("What do you do now?", False, ""),
        ("I.", False, ""),
        ("I think I think I think I think...", False, ""),
        ("No, no, no, no!", False, "No, no, no, no!"),
        ('"I will..."', False, ""),
    ],
)
def test_a_voice_says_only_its_own_words(reply, cut_short, expected):
    assert (
        speech.spoken(reply, ["Ego"], ["Shadow"], 'What do you do now? Begin with "I will".', 60, cut_short) == expected
    )


@given(
    st.lists(st.text() | st.sampled_from(["\n", "Ego:", "Shadow:", "<think>", "</think>", "\ud800", "\ufeff", "## "]))
)
def test_whatever_is_spoken_is_one_short_line_that_a_journal_takes(pieces):
    text = speech.spoken("".join(pieces), ["Ego"], ["Shadow"], "", 8, cut_short=False)

    assert len(text.splitlines()) <= 1
    assert len(text) <= 65
    assert Journal("Ego", 1000).append([("Ego", text or speech.SILENCE)]).number == 1
