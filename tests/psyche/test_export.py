"""A life leaves as Markdown or JSON lines, and comes back as a seed."""

import json

import pytest

from lanewright.workloads.material import read_material
from tests.psyche.house import events, journal

EPOCH = '{"turns": [{"speaker": "Ego", "text": "I wait."}]}'


def test_the_recall_bench_reads_every_turn_of_an_export_and_nothing_else(house):
    assert house.live(8, "--pair", budget_tokens=500)["dreams"]

    house.call("export", "--life", "Birch", "-o", "birch.jsonl")

    turns = [f"{who}: {text}" for epoch in journal("Birch", "Ego").life() for who, text in epoch.turns]
    assert read_material([house.folder / "birch.jsonl"]).text.strip().splitlines() == turns


def test_markdown_keeps_a_models_text_as_text(house, stage):
    stage.script = lambda _: "I see <img src=x> and [a](https://example.org) *here*."
    house.live(1)

    text = house.call("export").stdout

    assert r"**Ego:** I see \<img src=x\> and \[a\](https\://example.org) \*here\*." in text
    assert "## Epoch 1\n" in text


@pytest.mark.parametrize("exported", [False, True], ids=["a run", "a file"])
def test_a_seeded_life_begins_with_the_past_and_the_dreams_of_an_earlier_one(house, stage, exported):
    earlier = house.live(8, "--pair", budget_tokens=500)["id"]
    house.call("export", "-o", "pair.jsonl")
    old = journal("Birch", "Ego", earlier)
    assert old.identity

    run = house.live(1, "--name", "Ida", "--past", f"{'pair.jsonl' if exported else earlier}:birch")

    new = journal("Ida", "Ego")
    assert (new.life()[:-1], new.identity) == (old.life(), old.identity)
    assert (run["past_epochs"], run["epochs"], run["situations"]) == (8, 1, {"narrator": 1})
    assert old.identity in stage.asked(life="Ida", voice="Ego")[0].text


def test_a_past_larger_than_the_budget_goes_to_the_archive(house):
    house.live(1, "--past", house.past("long.jsonl", "Osric hides a compass.", epochs=40), budget_tokens=500)

    assert journal("Ash", "Ego").usage.tokens < 600
    assert house.json("search", "last", "compass")["hits"][0]["text"] == "Osric hides a compass."


def test_a_seed_needs_no_narrator_and_may_be_saved_untidily(house):
    untidy = json.dumps({"Turns": [{"Speaker": " ego ", "TEXT": "\x1b[32mI wait.\ud83d"}]})
    (house.folder / "past.jsonl").write_text(f"{EPOCH}\r\n\r\n{untidy}\r\n", encoding="utf-16")

    house.live(1, "--past", "past.jsonl")

    assert [event["situation"] for event in events()][:2] == [None, None]
    assert [epoch.turns for epoch in journal("Ash", "Persona").life()[:2]] == [(("Ego", "I wait."),)] * 2
    assert house.call("export").stdout.count("**Ego:** I wait.") == 2


def test_a_pasts_voices_are_known_in_any_case_and_the_narrator_hears_none_that_is_inner(house):
    epoch = json.dumps({"turns": [{"speaker": "Shadow", "text": "I envy the gulls on the harbour wall."}]})
    dream = {"voice": "EGO", "identity": "I sit on the harbour wall and envy the gulls.", "lines": []}
    (house.folder / "past.jsonl").write_text("\n".join([*[epoch] * 9, json.dumps(dream)]))

    house.live(1, "--past", "past.jsonl", budget_tokens=500)

    assert journal("Ash", "Ego").identity == dream["identity"]
    assert "gulls" not in journal("Ash", "Narrator").render()


@pytest.mark.parametrize(
    ("text", "seed", "message"),
    [
        (f'{EPOCH}\n{{"turns": [', "past.jsonl", "past.jsonl:2: this is not JSON"),
        ('{"text": "hello"}', "past.jsonl", "past.jsonl:1: this is neither an epoch nor a dream"),
        ('{"turns": [{"speaker": "Ego", "text": 3}]}', "past.jsonl", "past.jsonl:1: "),
        ('{"format": "lanewright-life", "version": 2}', "past.jsonl", "upgrade Lanewright"),
        ('{"format": "lanewright-life", "version": 1}', "past.jsonl", "has no epoch"),
        (EPOCH, "Oak=past.jsonl", "no life is named 'Oak'"),
        (EPOCH, "past.jsonl:Oak", "no life named 'Oak'"),
        (EPOCH, "lost.jsonl", "cannot read this file"),
        (EPOCH, "1999", "no psyche run matches"),
    ],
)
def test_a_bad_seed_is_refused_and_leaves_no_run(house, text, seed, message):
    (house.folder / "past.jsonl").write_text(text)

    assert message in house.refused("run", *house.cast(), "--past", seed)
    assert house.json("list") == {"runs": []}
