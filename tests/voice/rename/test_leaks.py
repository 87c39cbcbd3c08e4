import json

import pytest

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import read_manifest
from lanewright.voice.rename import run
from lanewright.voice.rename.leaks import LeakGate, open_gate, require_no_leaks, search
from lanewright.voice.verify import verify_corpus
from tests.voice.rename.cast import NAMES, Renamed


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return Renamed(tmp_path_factory.mktemp("cast"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Trelask leaves.", ["Trelask"]),
        ("She finds TRELASK\u2019S hat, and *wenna*.", ["Trelask", "Wenna"]),
        ("The Quayles dine with Zoe.", ["Quayle", "Zoë"]),
        ("A Polvarthian, Jory-like, meets O\u2019Keel.", ["Polvarth", "Jory", "O'Keel"]),
        ("Tre\u00adlask stays at Heron House.", ["Trelask", "Heron House"]),
        ("She greets Miss _Marsh_.", ["Marsh"]),
        ("A heron, a house, a long marsh. Long ago, in England.", []),
    ],
)
def test_a_name_that_a_model_puts_back_is_caught_in_any_form(done, text, names):
    report = open_gate(done.corpus).check([("beat 7", text, None)])

    assert [(leak.name, leak.where) for leak in report.leaks] == [(name, "beat 7") for name in names]
    assert report.passed == (not names)


def test_a_pass_comes_with_its_control_and_its_blind_spots(done):
    report = require_no_leaks(done.corpus)

    assert report.caught == report.planted > 3 * len(NAMES)
    assert any("start of a sentence" in spot for spot in report.blind_spots)
    assert any("Marsh" in spot for spot in report.blind_spots) and any("England" in spot for spot in report.blind_spots)


def test_a_gate_that_sees_nothing_fails_its_control(done, monkeypatch):
    monkeypatch.setattr(LeakGate, "sightings", lambda *_: iter(()))

    with pytest.raises(LanewrightError, match="names that it planted"):
        require_no_leaks(done.corpus)


def test_the_gate_finds_by_itself_what_the_renamer_missed_and_blocks_training(tmp_path, monkeypatch):
    detect, missed = run.detect_names, {"Polvarth", "Hobnell", "Kittow", "Marsh"}
    monkeypatch.setattr(run, "detect_names", lambda survey: [e for e in detect(survey) if e.name not in missed])

    result = Renamed(tmp_path)

    assert {leak.name for leak in result.outcome.report.leaks} == {"Polvarth", "Hobnell", "KITTOW", "Miss Marsh"}
    with pytest.raises(LanewrightError, match=r"survive in .*Polvarth"):
        require_no_leaks(result.corpus)
    for name in missed:
        result.edit(name, f"  {name}: surname")
    assert require_no_leaks(result.again().corpus).passed


def test_the_gate_refuses_a_corpus_that_is_not_renamed_or_whose_map_or_record_has_changed(tmp_path):
    result = Renamed(tmp_path)

    with pytest.raises(LanewrightError, match="has not been renamed"):
        require_no_leaks(result.source)
    with pytest.raises(LanewrightError, match="map was edited"):
        require_no_leaks(result.edit("Wenna", "  Wenna: female").corpus)
    (result.again().out / "renaming.json").write_text('{"version": 1, "watched": [], "kept": [], "copies": []}')
    with pytest.raises(LanewrightError, match="has changed"):
        require_no_leaks(result.corpus)


def test_names_are_found_behind_the_escapes_of_json(done, tmp_path):
    (tmp_path / "beats.jsonl").write_text('{"beat": "Rain."}\n' + json.dumps({"beat": "Rain.\nJory meets Zoë."}))

    leaks = search(done.out, [tmp_path / "beats.jsonl"], Progress()).leaks

    assert [(leak.name, leak.where[-7:]) for leak in leaks] == [("Jory", "jsonl:2"), ("Zoë", "jsonl:2")]


def test_verify_runs_the_gate_on_a_renamed_corpus(tmp_path):
    out = Renamed(tmp_path).out

    def failed():
        return [
            each.name for each in verify_corpus(out, read_manifest(out), None, Progress()) if each.verdict != "pass"
        ]

    assert failed() == []
    (out / "works/book-0/copy-1/001.txt").write_text("It was Jory.\n")
    assert {"chapters", "leaks"} <= set(failed())
