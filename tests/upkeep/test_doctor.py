import os
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from lanewright import paths
from lanewright.progress import Progress
from lanewright.psyche.cast import read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.place import Place
from lanewright.psyche.record import open_record
from lanewright.store.runs import open_store
from tests.support.workbench import wait_until, write_script

CARD = """case "$1" in
*driver*) echo 580.65 ;;
*apps*) echo "GPU-1, 77, 9000, vllm" ;;
*) echo "0, Big Card, 9100, 24000, GPU-1"; echo "1, Shared Board, [N/A], [N/A], GPU-2" ;;
esac"""


@pytest.fixture(autouse=True)
def sound_machine(world, monkeypatch):
    write_script(world.folder / "bin" / "nvidia-smi", CARD.replace("9000", "9").replace("9100", "9"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**11))
    monkeypatch.setattr("lanewright.upkeep.doctor._LITTLE_MEMORY", 0)


def examined(world, *lanes, code=0):
    """Its findings too, as text. It must change nothing, and both of its forms must print."""
    before = world.tree()
    found = world.json("doctor", *lanes, code=code)
    assert world.call("doctor", *lanes)[0] == code
    assert world.tree() == before
    assert all(finding["remedy"] for finding in found["findings"])
    return found, "\n".join("{severity}: {cause}; {remedy}".format(**finding) for finding in found["findings"])


def sql(statement):
    with closing(sqlite3.connect(paths.home() / "runs.sqlite", isolation_level=None)) as store:
        store.execute(statement)


def test_a_fresh_machine_passes_and_gets_no_folder(world):
    found, _ = examined(world)

    assert (found["verdict"], found["store"]["state"], found["serve"]["state"]) == ("pass", "absent", "stopped")
    assert found["default_builds"][0]["state"] == "to fetch"
    assert world.tree() == {}


def test_a_sound_home_has_no_finding(world):
    lane = world.declare()
    world.json("promote", world.run("build.version=9002"))
    found, text = examined(world, lane)

    assert text == ""
    assert [found["store"][key] for key in ("state", "runs", "lanes")] == ["sound", 1, ["chat"]]
    assert [build["version"] for build in found["builds"] if build["source"] != "PATH"] == ["9001", "9002"]
    assert [found["lanes"][0][part]["state"] for part in ("build", "model")] == ["present", "present"]


def overwrite_a_page():
    with (paths.home() / "runs.sqlite").open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)


def in_place_of(path):
    shutil.rmtree(path)
    return path


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: (paths.home() / "runs.sqlite").write_text("text" * 999), "error: .*not a database; restore"),
        (overwrite_a_page, "error: .*(damaged|malformed)"),
        (lambda: sql("PRAGMA user_version = 99"), "error: .*format 99.*upgrade Lanewright"),
        (lambda: sql("UPDATE runs SET record = '{'"), "error: .*the record of run .* is damaged"),
        (lambda: sql("PRAGMA user_version = 0"), "error: .*table runs is not that of format 0"),
        (lambda: sql("ALTER TABLE runs RENAME started TO begun"), "error: .*table runs is not that of format"),
        (lambda: sql("INSERT INTO parked VALUES ('run', '{')"), "error: .*table parked is damaged"),
        (lambda: next(paths.cache().glob("models/index/*")).write_text(""), "error: .*index .* is damaged; delete"),
        (lambda: sql("DROP TABLE lane_files"), "error: .*no such table"),
        (lambda: sql("UPDATE runs SET state = 'running'"), "warning: run .* its process has gone"),
        (lambda: in_place_of(paths.home()).touch(), "error: .*not a folder; move it aside, or set LANEWRIGHT_HOME"),
        (lambda: in_place_of(paths.cache()).symlink_to("nowhere"), "error: .*leads nowhere.*XDG_CACHE_HOME"),
        (lambda: in_place_of(paths.home()).symlink_to(paths.home()), "error: .*symbolic links"),
        (lambda: in_place_of(paths.cache()).symlink_to(paths.cache()), "error: .*symbolic links"),
        (lambda: sql("UPDATE runs SET record = '[]'"), "error: .*the record of run .* is damaged"),
        (lambda: next(paths.cache().glob("engines/*/bin/*")).unlink(), "error: .*has no llama-server"),
        (lambda: next(paths.cache().glob("engines/*/lanewright.json")).write_text(""), "error: .*delete that folder"),
        (lambda: (paths.home() / "production").chmod(0o755), "warning: other users can enter.*chmod 700"),
        (lambda: (paths.home().parent / "chat.yaml").unlink(), "warning: the lane file of chat"),
    ],
)
def test_damage_is_reported_and_left_alone(world, damage, said):
    world.declare()
    world.json("promote", world.run("threads=2"))
    damage()

    assert re.search(said, examined(world, code=int(said.startswith("error")))[1])


def test_a_locked_store_is_not_called_damaged(world, monkeypatch):
    monkeypatch.setattr("lanewright.upkeep.reading._LOCK_SECONDS", 0)
    with open_store(paths.home()):
        pass
    with closing(sqlite3.connect(paths.home() / "runs.sqlite", isolation_level=None)) as browser:
        browser.execute("PRAGMA locking_mode = EXCLUSIVE")
        browser.execute("INSERT INTO residency VALUES ('key', '{}')")
        [finding] = world.json("doctor", code=1)["findings"]

    assert finding["remedy"].startswith("close the program")


def test_a_home_of_a_user_who_does_not_exist_is_named(world, monkeypatch):
    monkeypatch.setenv("LANEWRIGHT_HOME", "~nobody-at-all/home")
    assert world.refused("doctor").startswith("LANEWRIGHT_HOME: ~nobody-at-all/home starts with")


def test_a_store_that_may_not_be_written_and_a_full_disk_are_errors(world, monkeypatch):
    with open_store(paths.home()):
        monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)  # root may write anything
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    text = examined(world, code=1)[1]

    assert "runs.sqlite: you may not read and write it" in text
    assert f"error: {paths.home()} has only 1 kB free" in text


def test_a_run_that_is_running_is_no_finding_and_a_store_too_large_to_check_is_unknown(world, monkeypatch):
    with open_store(paths.home()) as store, store.recording("chat", {}) as run:
        for trial in range(500):
            run.add_sample("turn", trial, "baseline", {})
        assert examined(world)[0]["findings"] == []

    monkeypatch.setattr("lanewright.upkeep.doctor._CHECK_SECONDS", 0)
    assert examined(world)[0]["store"]["state"] == "unknown"


def test_psyches_that_were_killed_or_are_damaged_are_named(world):
    killed, damaged = (
        create_run(read_cast(None)[0], ["Ada"], Place(), Progress(), shared=False, pasts={}) for _ in "ab"
    )
    assert examined(world)[0]["findings"] == []
    with open_record(killed) as run:
        run.set(living=True)
    (damaged / "life.sqlite").write_text("text" * 999)
    text = examined(world)[1]

    assert f"psyche resume {killed.name}" in text
    assert f"warning: {damaged / 'life.sqlite'}: file is not a database" in text


@pytest.mark.parametrize(
    ("script", "gpus", "said"),
    [
        (CARD, [("580.65", 9100 << 20), ("580.65", None)], "info: GPU 0 is in use by vllm (pid 77)"),
        ("exit 9", [], "warning: nvidia-smi is installed and reaches no GPU"),
        ("exit 255", None, "warning: the GPUs: nvidia-smi failed"),
    ],
)
def test_gpus_are_shown_or_unknown(world, monkeypatch, script, gpus, said):
    monkeypatch.setattr("lanewright.servers.gpus._DRM", world.folder)
    write_script(world.folder / "bin" / "nvidia-smi", script)
    found, text = examined(world)

    assert (found["gpus"] and [(gpu["driver"], gpu["used_bytes"]) for gpu in found["gpus"]]) == gpus
    assert said in text


def test_engines_on_the_path_are_shown_with_their_versions(world):
    write_script(world.folder / "bin" / "llama-server", "echo 'version: 7880 (abc)' >&2")
    write_script(world.folder / "bin" / "vllm", "exit 1")
    (world.folder / "lib/python3.12/site-packages/vllm-0.32.0.dist-info").mkdir(parents=True)

    assert [build["version"] for build in examined(world)[0]["builds"]] == ["7880", "0.32.0"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "info: chat: owner/ggufs:Q4_0 is not downloaded"),
        ({"model": "absent.gguf"}, "error: .*chat.yaml:4: there is no model at"),
        ({"build": {"executable": "./absent"}}, "error: .*there is no executable"),
        ({"build": {"launcher": {"start": "absent {port} {args}", "stop": "true"}}}, "error: .*no executable absent"),
        (
            {"build": {"launcher": {"start": "env {port} {args}", "stop": "true"}}, "model": "/m.gguf"},
            "info: .*unknown",
        ),
        ({"knobs": {"thread": 1}}, "error: .*did you mean 'threads'"),
        ({"twin": {"device": "5"}}, "error: .*no GPU 5 can be seen; choose from 0, 1, cpu"),
    ],
)
def test_what_a_lane_lacks_is_found(world, fields, said):
    assert re.search(said, examined(world, world.declare(**fields), code=int(said.startswith("error")))[1])


def test_serve_is_shown_and_so_is_the_engine_that_it_leaves_when_killed(world):
    world.lane()
    world.serve()
    found = world.json("doctor")
    assert (found["serve"]["pid"], found["findings"]) == (world.process.pid, [])
    assert "chat: ready" in world.call("doctor")[1]

    world.kill()
    [finding] = world.json("doctor")["findings"]
    assert finding["cause"] == "an engine of chat is running, and no `serve` answers for it"
    os.kill(int(re.search(r"kill (\d+)", finding["remedy"])[1]), signal.SIGTERM)
    wait_until(lambda: not world.bench.survivors())
    assert world.json("doctor")["findings"] == []
