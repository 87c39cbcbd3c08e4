"""Names that are titles, buildings, countries or plurals as well."""

from lanewright.voice.rename import run
from lanewright.voice.rename.leaks import open_gate
from tests.voice.rename.cast import Renamed, story

KINGS = "We met Miss King and Mrs. King, who had seen the King. Then came Mrs. Colonel Trelask."


def test_a_surname_that_is_a_title_too_is_replaced_and_the_title_stays(tmp_path):
    result = Renamed(tmp_path, story(KINGS))

    new = result.copies[0]["Miss King"]
    assert f"We met Miss {new} and Mrs. {new}, who had seen the King. Then came Mrs. Colonel " in result.text()


def test_the_gate_sees_such_a_surname_by_itself(tmp_path, monkeypatch):
    detect = run.detect_names
    monkeypatch.setattr(run, "detect_names", lambda survey: [e for e in detect(survey) if "King" not in e.name])

    assert {leak.name for leak in Renamed(tmp_path, story(KINGS)).outcome.report.leaks} == {"Miss King", "Mrs. King"}


def test_a_surname_that_is_a_building_too_is_replaced_without_its_title_and_in_the_plural(tmp_path):
    lines = "We met Mr. Hall in the hall. I gave Hall his hat, and told Hall that the Halls had sent for Hall's dog."

    result = Renamed(tmp_path, story(lines))

    assert lines.replace("Hall", result.copies[0]["Hall"]) in result.text()
    assert open_gate(result.corpus).names_in("She visits the Halls. Halls are cold.") == ["Hall"]


def test_a_name_in_one_work_does_not_hide_its_plural_in_another(tmp_path):
    first = story("We met Mr. England and Mr. Stone. I gave Mr. England a stone, and Mr. Stone a stone.")
    second = story("There are two Englands, said Stones, and he threw a stone.")

    result = Renamed(tmp_path, first, second)

    assert result.outcome.report.passed
    assert "Englands" not in result.text() and "Stones" not in result.text()
