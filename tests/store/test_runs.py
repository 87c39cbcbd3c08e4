import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from lanewright.errors import LanewrightError
from lanewright.store import database
from lanewright.store.runs import open_store

WRITER = """
import sys
from pathlib import Path
from lanewright.store.runs import open_store

for _ in range(5):
    with open_store(Path(sys.argv[1])) as store, store.recording("chat", {}) as run:
        for trial in range(40):
            run.add_sample("probe", trial, "baseline", {"value": trial})
            run.update({"done": trial + 1})
"""


def test_writers_that_start_together_on_a_new_store_lose_nothing(tmp_path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path]) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4

    with open_store(tmp_path) as store:
        runs = store.recent(100)
        assert [(run["state"], run["done"], len(store.samples(run["id"]))) for run in runs] == [
            ("finished", 40, 40)
        ] * 20


def test_a_run_is_found_by_part_of_its_id(tmp_path):
    with open_store(tmp_path) as store:
        for lane in ("a", "b"):
            with store.recording(lane, {}) as run:
                (run.folder / "candidate-1.log").write_text("booted\n")

        assert store.find(run.id[-8:])["lane"] == "b"
        assert store.log(run.id, "candidate") == "booted\n"
        assert [found["lane"] for found in store.recent(9, "a")] == ["a"]
        with pytest.raises(LanewrightError, match="more than one"):
            store.find("-")


def test_a_later_migration_keeps_runs_and_an_older_program_then_refuses(tmp_path, monkeypatch):
    with open_store(tmp_path) as store, store.recording("chat", {"verdict": "pass"}):
        pass
    later = [*database.migrations(), "ALTER TABLE runs ADD COLUMN note TEXT"]
    with monkeypatch.context() as patch:
        patch.setattr(database, "migrations", lambda _: later)
        with open_store(tmp_path) as store:
            assert store.find("last")["verdict"] == "pass"

    with pytest.raises(LanewrightError, match="upgrade Lanewright"), open_store(tmp_path):
        pass


def test_a_migration_that_fails_changes_nothing(tmp_path, monkeypatch):
    later = [*database.migrations(), "DROP TABLE samples; NOT SQL"]
    monkeypatch.setattr(database, "migrations", lambda _: later)
    with pytest.raises(LanewrightError), open_store(tmp_path):
        pass

    connection = sqlite3.connect(tmp_path / "runs.sqlite")
    assert connection.execute("SELECT count(*) FROM samples").fetchone() == (0,)
    assert connection.execute("PRAGMA user_version").fetchone() == (len(later) - 1,)
    connection.close()


def test_a_damaged_store_is_named_and_left_alone(tmp_path):
    (tmp_path / "runs.sqlite").write_text("not a database" * 100)

    with pytest.raises(LanewrightError, match="move it aside"), open_store(tmp_path):
        pass
    assert (tmp_path / "runs.sqlite").read_text() == "not a database" * 100


def one_run(home):
    with open_store(home) as store, store.recording("chat", {"verdict": "pass", "_note": 1}) as run:
        (run.folder / "baseline-1.log").write_text("booted\n")
    return home / "runs.sqlite"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'{"verdict"', b'{"verdict?'),
        (b'"pass"', b'"\xff\xffss"'),
        (b"TABLE logs", b"TAB\xff\xff logs"),
        (b"\x1f\x8b", b"no"),
    ],
    ids=["record", "text", "schema", "log"],
)
def test_damage_inside_a_store_is_named_and_left_alone(tmp_path, old, new):
    file = one_run(tmp_path)
    file.write_bytes(damaged := file.read_bytes().replace(old, new))

    with pytest.raises(LanewrightError, match="restore it from a backup"), open_store(tmp_path) as store:
        store.log(store.find("last")["id"], "baseline")
    assert file.read_bytes() == damaged


def test_a_store_that_another_program_has_locked_can_be_read_and_says_why_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 0)
    with closing(sqlite3.connect(one_run(tmp_path))) as other:
        other.execute("BEGIN EXCLUSIVE")
        with open_store(tmp_path) as store:
            assert store.find("last")["verdict"] == "pass"
        with pytest.raises(LanewrightError, match="close the program that holds it locked"):
            one_run(tmp_path)

    assert list((tmp_path / "live").iterdir()) == []


def test_a_run_is_shown_without_its_notes_and_an_empty_id_finds_none(tmp_path):
    one_run(tmp_path)

    with open_store(tmp_path) as store:
        assert store.recent(1)[0].keys() == {"id", "lane", "started", "state", "verdict", "logs"}
        with pytest.raises(LanewrightError, match="no run matches"):
            store.find("")


@pytest.mark.parametrize(
    "damage", ["runs RENAME started TO begun", "runs DROP started", "samples ADD note", "history RENAME at TO time"]
)
def test_a_store_whose_columns_have_changed_is_called_damaged(tmp_path, damage):
    with closing(sqlite3.connect(one_run(tmp_path))) as other:
        other.execute(f"ALTER TABLE {damage}")

    with pytest.raises(LanewrightError, match=f"table {damage.split()[0]} .*restore it"), open_store(tmp_path):
        pass


def test_a_table_or_an_index_that_the_user_has_added_does_no_harm(tmp_path):
    with closing(sqlite3.connect(one_run(tmp_path))) as other:
        other.executescript("CREATE TABLE mine (note); CREATE INDEX by_lane ON runs (lane); ANALYZE")

    with open_store(tmp_path) as store:
        assert store.find("last")["verdict"] == "pass"
