"""What the first release stored: a pair's run on the small lane, its cast file and its export. Never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest

from lanewright.psyche import runs
from lanewright.psyche.cast import Cast, read_cast
from tests.psyche.house import events, journal

KEPT = Path(__file__).with_name("version-1")
MINDS = [(life, mind) for life in ("Wren", "Yew") for mind in ("Child", "Persona", "Narrator")]


@pytest.fixture
def run(house):
    shutil.copytree(KEPT / "psyches", runs.root())
    return house.json("show")


def test_the_run_opens_whole(house, run):
    assert (run["names"], run["state"], run["cause"], run["shared_archives"]) == (
        ["Wren", "Yew"],
        "stopped",
        None,
        True,
    )
    assert [run[name] for name in ("epochs", "past_epochs", "dreams", "crossings", "reminiscences")] == [4, 1, 4, 8, 8]
    assert sum(row["cached_tokens"] for row in run["telemetry"]) == run["cached_tokens"] == 9320
    assert house.json("search", "last", "compass", "--life", "Yew")["hits"][0]["life"] == "Wren"
    exported = map(json.loads, house.call("export", "--jsonl").stdout.splitlines())
    for kept, now in zip(map(json.loads, (KEPT / "life.jsonl").read_bytes().splitlines()), exported, strict=True):
        assert {key: now[key] for key in kept} == kept


def test_the_run_resumes_on_its_prefix_and_meets_the_event_that_waited(house, stage, run):
    systems = {mind: journal(*mind).messages()[0] for mind in MINDS}

    resumed = house.json("resume", "--epochs", 1, "--url", stage.url)

    assert (resumed["epochs"], resumed["cause"], resumed["waiting"]) == (5, None, [])
    assert events(life="Yew")[-1]["situation"]["text"] == "A bell rings across the water."
    for life, mind in MINDS[:-1]:  # the event took the place of Yew's Narrator
        assert stage.asked(life=life, voice=mind)[0].body["messages"][0] == systems[life, mind]
    assert [len(journal(*mind).life()) for mind in MINDS] == [6] * 3 + [5] * 3


def test_the_cast_file_gives_the_cast_that_it_gave(run):
    (cast, names), stored = read_cast(KEPT / "cast.yaml"), Cast(**run["cast"])

    assert (names[:2], cast.opening, cast.memory_tokens) == (("Wren", "Yew"), stored.opening, 60)
    assert (cast.voices[0], cast.speaker, cast.presets["bell"]) == (stored.voices[0], "Persona", stored.presets["bell"])
    assert [(mind.name, mind.budget_tokens, mind.reply_tokens) for mind in cast.minds[1:]] == [
        ("Persona", 330, 24),
        ("Narrator", 400, 24),
    ]


def test_the_export_gives_a_new_pair_its_whole_past(house, stage, run):
    lived = {mind: journal(*mind).life() for mind in MINDS if mind[1] != "Narrator"}

    house.call(
        "run", "--pair", "--epochs", 1, "--url", stage.url, "--cast", KEPT / "cast.yaml", "--past", KEPT / "life.jsonl"
    )

    assert {mind: journal(*mind).life()[:-1] for mind in lived} == lived
    assert sum(dream.get("seeded", False) for dream in events("dream")) >= 4
