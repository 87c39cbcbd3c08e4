import psutil
import pytest

from lanewright.errors import LanewrightError
from lanewright.psyche import texts
from lanewright.psyche.budget import context_needed
from lanewright.psyche.cast import Cast, read_cast
from lanewright.psyche.place import small_lane
from tests.psyche.house import VOICES
from tests.support.workbench import ROOT

EXAMPLE = ROOT / "examples" / "casts" / "harbour.yaml"


def cast_of(tmp_path, text):
    (tmp_path / "cast.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cast(tmp_path / "cast.yaml")


def test_the_example_changes_who_speaks_and_what_they_are_told(house, stage):
    run = house.json("run", "--epochs", 1, "--url", stage.url, "--cast", EXAMPLE)

    assert run["names"] == ["Wren"]
    assert [asked.voice for asked in stage.requests] == ["Shadow", "Child", "Ego", "Anima", "Self", "Persona"]
    shadow, child, *_ = stage.requests
    assert shadow.body["temperature"] == 1
    assert all(words in child.text for words in ("small and curious", "night ferry", "What do you want to ask?"))


def test_a_new_voice_speaks_before_self_and_its_own_sizes_win(tmp_path):
    cast, _ = cast_of(tmp_path, "budget_tokens: 3000\nvoices:\n  Sage: {role: Wise., budget_tokens: 4000}\n")

    assert [(voice.name, voice.budget_tokens) for voice in cast.voices[-2:]] == [("Sage", 4000), ("Self", 3000)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffNames: Ida, Jon\r\n\r\nVOICES:\r\n  shadow:\r\n    Temperature: '0'\r\nnarrator:\r\n",
        "names: [Ida, Jon]\nvoices: {SHADOW: {temperature: 0}, Ego: }\n".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    cast, names = cast_of(tmp_path, text)

    assert (cast, names) == cast_of(tmp_path, "names: [Ida, Jon]\nvoices:\n  Shadow:\n    temperature: 0\n")
    assert ([voice.name for voice in cast.voices], cast.voices[0].temperature) == (VOICES, 0)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "the file is empty"),
        ("- Ego", 1, "not a cast file"),
        ("\nbudget_token: 900", 2, "did you mean 'budget_tokens'"),
        ("voices:\n  Shadwo: {temperature: 1}", 2, "did you mean 'Shadow'"),
        ("voices:\n  Ego:\n    temperature: 3", 3, "temperature"),
        ("voices:\n  Ego: {}\n  ego: {}", 3, "given twice"),
        ("voices:\n  Ego:\n    temprature: 1", 3, "did you mean 'temperature'"),
        ("narrator:\n  adapter: bronte", 2, "adapter"),
        ("order: [Ego, Ego, Persona]", 1, "name each once"),
        ("order: [Ego]", 1, "the order leaves out Persona"),
        ("names: Ida\nvoices: {Ash: {role: A tree.}, Birch: {role: A tree.}}", 2, "give two others as `names`"),
        ("version: 2", 1, "upgrade Lanewright"),
    ],
)
def test_a_bad_cast_file_is_refused_at_its_line(tmp_path, text, line, message):
    with pytest.raises(LanewrightError) as error:
        cast_of(tmp_path, text)

    assert message in str(error.value)
    assert error.value.where.endswith(f"cast.yaml:{line}")


def test_the_small_lane_has_a_slot_for_every_mind():
    cast, _ = read_cast(None)

    knobs = small_lane(cast, lives=2)["knobs"]

    assert knobs["max_sequences"] == 2 * (len(texts.VOICES) + 1)
    assert context_needed(cast) <= knobs["max_context"] <= 4096


def test_a_budget_that_cannot_fit_is_refused_before_the_first_request_and_the_remedy_fits(house, stage):
    stage.models[0]["max_model_len"] = 2048

    message = house.refused("run", "--url", stage.url, "--budget-tokens", 2500)

    assert "and the lane has 2,048" in message
    assert stage.requests == []
    budget = message.partition("--budget-tokens ")[2].partition(",")[0]
    assert house.json("run", "--url", stage.url, "--epochs", 1, "--budget-tokens", budget)["epochs"] == 1


def test_a_budget_that_nobody_chose_fits_the_lane(house, stage):
    stage.models[0]["max_model_len"] = 2048
    options = house.cast(narrator={"budget_tokens": 400})

    done = house.call("run", "--epochs", 1, *options)

    cast = Cast(**house.json("show")["cast"])
    assert 2048 - 60 < context_needed(cast) <= 2048
    assert f"each journal holds {cast.voices[0].budget_tokens:,}" in done.stderr
    assert cast.narrator.budget_tokens == 400
    assert "the lane has 2,048" in house.refused("run", *house.cast(budget_tokens=2500))


@pytest.mark.parametrize(("busy", "threads"), [(0, None), (50, 2), (100, 1)])
def test_the_small_lane_takes_only_the_cores_that_are_free(monkeypatch, busy, threads):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 4)
    monkeypatch.setattr(psutil, "cpu_percent", lambda _: busy)

    assert small_lane(read_cast(None)[0], lives=1)["knobs"].get("threads") == threads


def test_a_budget_that_is_known_not_to_fit_leaves_no_run(house, stage, bench):
    lane = bench.scripted_lane(knobs={"max_context": 1024})

    assert "the lane has 1,024" in house.refused("run", "--lane", lane)
    assert "the lane has 8,192" in house.refused("run", "--budget-tokens", 9000)
    assert "the lane has 900" in house.refused("run", "--url", stage.url, "--max-context", 900)
    assert "cannot hold its role and one epoch" in house.refused("run", "--url", stage.url, "--budget-tokens", 200)
    assert (house.json("list"), bench.lines("events")) == ({"runs": []}, [])
