"""Parked changes, and what makes them due."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from lanewright import paths
from lanewright.cli.extras import read_plan
from lanewright.compare import canary as canaries
from lanewright.compare.run import load_run
from lanewright.errors import LanewrightError
from lanewright.models import hub
from lanewright.store.runs import open_store
from tests.production.rig import stored_run
from tests.support.workbench import write_gguf

GAINS = [
    {"name": "decode", "ratio": 1.5, "low": 1.2, "high": 1.9},
    {"name": "turn", "ratio": 1, "low": 0.9, "high": 1.1},
]


@pytest.fixture
def tried(monkeypatch):
    """The knobs of each canary that `parked` asks for."""
    asked = []

    def canary(baseline, candidate, _, plan):
        asked.append((baseline.knobs, candidate.knobs))
        return load_run(stored_run(baseline, candidate, plan=plan))

    monkeypatch.setattr(canaries, "run_canary", canary)
    return asked


def due(rig):
    return [entry["due"] for entry in rig.json("parked")["parked"]]


def new_build(rig):
    (rig.folder / "server").write_text((rig.folder / "server").read_text() + "# newer\n")


def test_a_new_build_makes_a_change_due_once_and_it_is_never_promoted(rig, tried):
    file = rig.lane()
    run = rig.run("threads=2", verdict="fail", gains=GAINS)
    entry = rig.json("park", "last", "--reason", "the kernel garbles long replies")
    assert ([gain["name"] for gain in entry["gains"]], entry["until"]) == (["decode"], ["build"])
    write_gguf(rig.folder / "model.gguf", 4096)
    assert (due(rig), rig.call("parked", "--canary"), tried) == ([[]], (0, ""), [])

    new_build(rig)
    file.write_text(file.read_text() + "    max_context: 512\n")
    before = file.read_text()
    assert due(rig)[0][0].startswith("the build is now")
    shown = rig.call("parked", "--canary")[1]

    assert tried == [({"threads": 1, "max_context": 512}, {"threads": 2, "max_context": 512})]
    assert shown.startswith(f"DUE  {run}") and "decode ×1.50" in shown and "lanewright promote" in shown
    assert (due(rig), file.read_text(), rig.json("status")["lanes"]) == ([[]], before, [])
    rig.json("promote", "last")
    assert due(rig) == []


def test_a_model_or_a_date_is_a_trigger_too(rig, tried):
    rig.lane()
    past, future = (str(date.today() + timedelta(days)) for days in (-2, 2))
    runs = [rig.run(f"threads={count}") for count in (2, 3, 4)]
    for run, until in zip(runs, ("model", past, future), strict=True):
        rig.json("park", run, "--reason", "later", "--until", until)
    new_build(rig)
    assert due(rig) == [[], [f"{past} has come"], []]

    write_gguf(rig.folder / "model.gguf", 4096)
    assert len(rig.json("parked", "--canary")["parked"]) == len(tried) == 2
    rig.json("parked", "--drop", runs[0])

    assert due(rig) == [[], []]


def test_a_new_revision_on_the_hub_is_tried_together_with_the_change(rig, tried, monkeypatch):
    commits = ["aaa"]
    monkeypatch.setattr(hub, "newest_commit", lambda *_: commits[-1])
    monkeypatch.setattr(
        hub, "fetch", lambda _, revision, *__: [write_gguf(rig.folder / f"{revision}.gguf", len(revision or ""))]
    )
    file = rig.lane()
    file.write_text(file.read_text().replace("model.gguf", "owner/repo:Q8_0"))
    assert rig.json("park", rig.run("threads=2"), "--reason", "its template is broken", "--until", "model")["due"] == []

    commits.append("bbb")
    assert rig.json("parked", "--canary")["parked"][0]["due"] == ["the hub now has owner/repo:Q8_0@bbb"]
    assert due(rig) == [[]]

    rig.json("promote", "last")
    assert "model: owner/repo:Q8_0@bbb\n" in file.read_text()


def test_a_retry_that_cannot_run_stays_due_and_is_an_error(rig, monkeypatch):
    def busy(*_):
        raise LanewrightError("GPU 0 is in use")

    monkeypatch.setattr(canaries, "run_canary", busy)
    rig.lane()
    rig.json("park", rig.run("threads=2"), "--reason", "later")
    new_build(rig)

    assert rig.json("parked", "--canary", code=2)["parked"][0]["error"] == "GPU 0 is in use"
    assert due(rig) != [[]]


def test_a_retry_repeats_the_plan_and_needs_its_files(rig, tried):
    rig.lane()
    book, requests = rig.folder / "book.txt", rig.folder / "requests.jsonl"
    book.write_text("The tide is out.")
    requests.write_text('{"prompt": "Hello"}')
    run = rig.run(
        "threads=2",
        plan=replace(read_plan([book], 512, "question", str(requests), "1,3", "2", 5), quick=True, time_limit=90),
    )
    rig.json("park", run, "--reason", "later")
    new_build(rig)

    away = book.rename(rig.folder / "away")
    assert "book.txt" in rig.json("parked", "--canary", code=2)["parked"][0]["error"]
    away.rename(book)
    [retry] = rig.json("parked", "--canary")["parked"][0]["retries"]

    with open_store(paths.home()) as store:
        assert store.find(retry["run"])["plan"] == store.find(run)["plan"]


def test_parking_needs_a_change_a_reason_and_a_known_trigger(rig):
    rig.lane()
    run = rig.run("threads=2")

    assert "needs a reason" in rig.refused("park", run)
    assert "YYYY-MM-DD" in rig.refused("park", run, "--reason", "x", "--until", "1/2/2030")
    assert "tried no change" in rig.refused("park", rig.run(), "--reason", "x")
    assert "is not parked" in rig.refused("parked", "--drop", run)
