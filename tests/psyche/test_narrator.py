import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.psyche import narrator, texts
from tests.psyche.house import VOICES, events, journal, said

EARLIER = "A grey heron lands on the roof of the boathouse."
SAID = "There is nobody left on this island but the two keepers."
ASKED = 'Describe one new sound in this place. Begin with "A sound of".'
SCENE = narrator.DraftContext(VOICES, ["Ash", "Birch"], [EARLIER], [SAID], ASKED, 60)
SOUND = [
    "A shadow falls across the stairs.",
    'A stranger calls out, "I need my lantern!"',
    "Cold spray reaches you through the broken window.",
    "Ash's coat slips from its hook.",
    *texts.FALLBACKS,
]


@pytest.mark.parametrize("draft", SOUND)
def test_plain_events_pass(draft):
    assert narrator.fault(draft, False, SCENE) is None


@pytest.mark.parametrize(
    ("reason", "drafts"),
    {
        "empty": ["", " ... "],
        "speaks for the voices": [
            "Shadow laughs at the rain.",
            "The ego whispers that it is time.",
            "Rain falls.\nego: Time to go.",
            "You suddenly feel afraid.",
            "Birch decides to leave.",
            "Your heart sinks.",
            "Ash's persona wakes from a deep sleep.",
            "I hear a bell.",
            '"Go away."',
            f"A sign reads: {SAID}",
        ],
        "repeats itself": [EARLIER.upper(), EARLIER.replace("grey", "white"), "The bell rings and rings. " * 3],
        "runs on": ["Rain falls. Wind rises. A door bangs. Gulls cry. Night comes.", "Rain.\nWind.\nGulls.", "x" * 500],
        "out of register": [
            "Sure! A bell rings.",
            "## Epoch 3",
            "- A bell",
            "A sound of...",
            "Describe one new sound: a bell.",
        ],
    }.items(),
)
def test_the_guardrails_name_what_is_wrong(reason, drafts):
    assert [narrator.fault(draft, False, SCENE) for draft in drafts] == [reason] * len(drafts)


def test_a_long_draft_may_use_its_words_again():
    things = ("door", "gate", "roof", "wall", "boat", "mast", "bell", "path", "well", "barn")
    draft = " ".join(f"The {one} is near the {other}," for one in things for other in things[:3] if one != other)
    scene = narrator.DraftContext(VOICES, ["Ash"], [], [], ASKED, 400)
    prose = " ".join(texts.FALLBACKS) + " It lies at the end of the lane, at the end of the wall."

    assert [narrator.fault(text, False, scene) for text in (prose, draft)] == [None, "repeats itself"]


@given(st.sampled_from(SOUND), st.sampled_from([*VOICES, "Ash"]), st.sampled_from([str.lower, str.upper]), st.text())
def test_a_line_under_the_name_of_a_voice_never_passes(event, name, case, line):
    assert narrator.fault(f"{event}\n{case(name)}: {line}", False, SCENE)


@given(st.text() | st.sampled_from(SOUND))
def test_no_draft_passes_twice_or_when_it_is_cut_short(draft):
    assert narrator.fault(draft, False, narrator.DraftContext(VOICES, ["Ash"], [draft], [], "", 60))
    assert narrator.fault(draft, True, SCENE)


def test_refused_drafts_are_journaled_and_counted_and_the_fallback_is_marked(house, stage):
    drafts = iter(["Ego decides to swim.", texts.OPENING, "and on " * 30, "You feel cold.", "Narrator: A gull lands."])
    stage.script = lambda asked: next(drafts) if asked.purpose == "narration" else None

    run = house.live(3)

    _, fallback, written = (event["situation"] for event in events())
    assert (fallback["source"], fallback["speaker"], len(fallback["rejected"])) == (
        "fallback",
        "World",
        narrator.DRAFTS,
    )
    assert fallback["text"] in texts.FALLBACKS
    assert (written["source"], written["text"]) == ("narrator", "A gull lands.")
    assert written["rejected"] == [{"text": "You feel cold.", "reason": "speaks for the voices"}]
    assert run["situations"] == {"opening": 1, "fallback": 1, "narrator": 1}
    assert run["refused_drafts"] == {"speaks for the voices": 2, "repeats itself": 2}
    assert [text for epoch in journal("Ash", "Narrator").epochs for who, text in epoch.turns if who == "Note"] == [
        "Refused: speaks for the voices, repeats itself, repeats itself. A fallback was used.",
        "Refused: speaks for the voices.",
    ]
    assert not any("to swim" in asked.text or "feel cold" in asked.text for asked in stage.requests)
    assert "## Epoch 2 (a fallback situation)" in house.call("export").stdout


def test_fallbacks_do_not_repeat(house, stage):
    stage.script = lambda asked: "" if asked.purpose == "narration" else None

    house.live(5, order=["Persona"])

    assert len({event["situation"]["text"] for event in events()}) == 5


def test_the_narrator_hears_only_what_is_said_aloud(house, stage):
    house.live(2)

    first, prompt = events()[0], stage.asked(purpose="narration")[0].text
    assert f"Ash: {said(first, 'Persona')}" in prompt
    assert said(first, "Ego") not in prompt
