import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from lanewright import claims, paths
from lanewright.progress import Progress
from lanewright.psyche.birth import create_run
from lanewright.psyche.cast import read_cast
from lanewright.psyche.place import SMALL_MODEL, Place
from lanewright.serving.engines.llamacpp import conda
from lanewright.upkeep import disk
from tests.support.workbench import named, write_gguf

OLD, NEW, OTHER = (f"llama.cpp-{version}-cpu" for version in (9001, 9002, 9003))
Q4, Q8, F16 = (f"owner/ggufs m-{end}.gguf" for end in ("Q4_0", "Q8_0", "F16-00001-of-00002"))
UPGRADE = ("build.version=9002", "model=owner/ggufs:Q8_0")


def test_looking_makes_and_changes_nothing(world):
    assert world.disk()["items"] == world.disk("--free")["items"] == []
    assert world.tree() == {}

    world.declare()
    world.run(*UPGRADE, verdict="fail")
    before = world.tree()
    for words in ((), ("--free", "--dry-run")):
        items = named(world.disk(*words)["items"])
        assert [items[name]["state"] for name in (OLD, Q4, NEW, Q8)] == ["needed", "needed", "unneeded", "unneeded"]
        assert items[OLD]["needed_by"] == [f"lane file {world.folder / 'chat.yaml'}"]
    assert world.tree() == before
    assert "--free would free" in world.call("disk")[1]


def test_every_revision_comes_back_offline_after_freeing(world):
    world.declare(model="owner/weights")
    world.json("promote", world.run(*UPGRADE))
    world.run("build.version=9003", "model=owner/ggufs:F16", verdict="fail")

    assert world.freed() == {OTHER, F16}
    world.online = False
    assert world.json("rollback", "chat")["revision"] == 1
    assert world.freed() == set()
    assert world.json("rollback", "chat", "--to", "2")["revision"] == 2
    with pytest.raises(Exception, match="out of reach"):  # the control: what was freed is gone
        world.run("build.version=9003")


def test_bytes_that_a_kept_build_shares_with_the_package_cache_are_not_counted_as_freed(world):
    world.use(world.declare())
    assert world.disk()["unneeded_bytes"] < 100_000

    world.fetch(version="9002")
    before, after = world.disk(), world.disk("--free")
    assert 100_000 < before["unneeded_bytes"] == after["freed_bytes"] < 200_000
    assert after["size_bytes"] == before["size_bytes"] - after["freed_bytes"]


def test_a_passed_run_is_kept_until_production_has_moved_on(world):
    world.declare()
    waiting, chosen = world.run(*UPGRADE), world.run("build.version=9003")
    assert world.freed() == set()
    assert named(world.disk()["items"])[NEW]["needed_by"] == [f"passed run {waiting}"]

    world.json("promote", chosen)
    assert world.freed() == {NEW, Q8}
    assert "is not the baseline" in world.refused("promote", waiting)


def test_a_parked_change_is_kept_until_it_is_dropped(world):
    world.declare()
    run = world.run(*UPGRADE, verdict="fail")
    world.json("park", run, "--reason", "later", "--until", "build")
    assert world.freed() == set()

    world.json("parked", "--drop", run)
    assert world.freed() == {NEW, Q8}


def test_another_home_that_shares_the_cache_keeps_its_rollback(world, monkeypatch):
    file, theirs = world.declare(), paths.home()
    world.json("promote", world.run(*UPGRADE))
    monkeypatch.setenv("LANEWRIGHT_HOME", str(world.folder / "mine"))

    assert world.freed() == set()
    assert f"chat revision 1 in {theirs}" in named(world.disk()["items"])[OLD]["needed_by"]

    shutil.rmtree(theirs)
    assert world.freed() == {OLD, Q4}
    file.unlink()
    assert world.freed() == {NEW, Q8}
    assert not list(paths.cache().glob("models/owner--*"))


def test_a_home_on_a_disk_that_is_not_mounted_keeps_everything(world):
    world.fetch()
    claim = claims.claim_file("home", paths.home())
    claim.write_text(json.dumps({"version": 1, "path": f"{world.folder}/usb/home", "mount": f"{world.folder}/usb"}))

    assert world.freed(code=3) == set()
    assert "is not mounted" in world.disk(code=3)["warnings"][0]


@pytest.mark.parametrize(
    "naming",
    [
        lambda model: {"model": str(model)},
        lambda model: {"model": "link.gguf"},
        lambda model: {"args": [f"--model-draft={model}"]},
        lambda model: {"knobs": {"speculation": "draft", "draft_model": "owner/ggufs:Q8_0"}},
        lambda model: {"env": {"TOKEN": "${NOT_SET_HERE}", "DRAFT": str(model)}},
        lambda model: {"build": {"launcher": {"start": f"run -v {model.parent}:/m {{port}} {{args}}", "stop": "true"}}},
    ],
    ids=["path", "link", "args", "draft", "env", "volume"],
)
def test_a_lane_keeps_a_model_however_it_names_it(world, naming):
    model = Path(world.fetch(model="owner/ggufs:Q8_0").model.argument)
    (world.folder / "link.gguf").symlink_to(model)
    lane = world.declare(**{"model": "model.gguf"} | naming(model))

    assert Q8 not in world.freed("--keep", lane)
    assert Q8 in world.freed()


def test_a_lane_keeps_a_lesser_variant_of_its_build_and_half_a_download(world, monkeypatch):
    model = Path(world.use(world.declare()).model.argument)
    model.rename(f"{model}.partial")
    monkeypatch.setattr(conda, "variants", lambda _: [conda.CUDA, conda.CPU])
    assert world.freed() == set()

    (world.folder / "chat.yaml").unlink()
    assert world.freed() == {OLD, f"{Q4} (unfinished)"}


def test_a_psyche_keeps_the_small_lane_that_it_would_resume_on(world):
    world.fetch(model=SMALL_MODEL, build={})
    folder = create_run(read_cast(None)[0], ["Ada"], Place(), Progress(), shared=False, pasts={})
    assert world.freed() == set()

    shutil.rmtree(folder)
    assert len(world.freed()) == 3


def test_a_series_that_was_cut_short_keeps_what_its_later_cells_need(world, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lanewright.canary.series.run_prepared", interrupted)
    world.call("canary", world.declare(), "--matrix", "build.version=9002,9003", "--quick")
    assert {OLD, NEW, OTHER} <= named(world.disk()["items"]).keys()
    assert world.freed() == set()

    shutil.rmtree(paths.home() / claims.UNFINISHED)
    assert world.freed() == {NEW, OTHER}


def test_what_a_living_process_has_prepared_is_kept_though_nothing_records_it(world):
    world.fetch(model="owner/weights")
    world.fetch()
    world.exit()
    world.fetch(model="owner/weights")

    items = named(world.json("disk", "--free")["items"])
    assert [items[name]["needed_by"] for name in (OLD, "owner/weights", "weights:Q8_0")] == [["a running command"]] * 3
    assert items[Q4]["state"] == "freed"
    assert world.freed() == {OLD, "owner/weights", "weights:Q8_0"}


def test_a_download_in_progress_is_kept(world, monkeypatch):
    def download(url, target, *_):
        partial = write_gguf(target.with_name(f"{target.name}.partial"))
        world.json("disk", "--free")
        partial.rename(target)

    monkeypatch.setattr("lanewright.serving.models.hub._download", download)
    assert Path(world.use(world.declare(model="model.gguf"), "model=owner/ggufs").model.argument).exists()


def test_a_claim_waits_while_a_removal_decides(world):
    with claims.gate(exclusive=True):
        claimer = threading.Thread(target=claims.hold, args=(paths.cache() / "engines" / OLD,))
        claimer.start()
        claimer.join(0.1)
        assert claimer.is_alive()
    claimer.join()


def test_an_engine_that_was_started_by_hand_keeps_its_model(world):
    model = world.fetch().model.argument
    with subprocess.Popen([sys.executable, "-Sc", "input()", "--model", model], stdin=subprocess.PIPE) as engine:
        assert world.freed() == {OLD}
        engine.communicate(b"\n")
    assert world.freed() == {Q4}


def sql(statement):
    with closing(sqlite3.connect(paths.home() / "runs.sqlite", isolation_level=None)) as store:
        store.execute(statement)


def broken_psyche(_):
    (paths.home() / "psyches" / "2026").mkdir(parents=True)
    (paths.home() / "psyches" / "2026" / "life.sqlite").write_text("no database")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (paths.home() / "runs.sqlite").write_text("no database" * 100),
        lambda folder: sql("PRAGMA user_version = 99"),
        lambda folder: sql("UPDATE runs SET record = '[]'"),
        lambda folder: (folder / "chat.yaml").write_text("model: ["),
        lambda folder: (folder / "chat.yaml").write_text(""),
        lambda folder: [index.write_text("{") for index in paths.cache().glob("models/index/*")],
        lambda folder: claims.claim_file("home", paths.home()).write_text('{"version": 2}'),
        broken_psyche,
    ],
    ids=["store", "newer store", "run", "lane", "empty lane", "index", "newer claim", "psyche"],
)
def test_nothing_is_removed_while_a_record_cannot_be_read(world, damage):
    world.declare()
    world.run(*UPGRADE, verdict="fail")
    damage(world.folder)
    before = world.tree()

    assert "cannot tell what" in world.disk("--free", code=3)["warnings"][0]
    assert world.tree() == before


def test_files_of_the_user_and_of_other_programs_and_behind_links_stay(world):
    snapshot = world.folder / "hf" / "models--owner--ggufs" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    theirs = write_gguf(snapshot / "m-Q4_0.gguf")
    model, cache = Path(world.fetch().model.argument), paths.cache()
    assert model.resolve() == theirs
    outside = world.folder / "outside"
    own = [model.with_name("mine.gguf"), cache / "models/converted/mine.gguf", cache / "engines/mine/llama-server"]
    own += [cache / "conda/mine", outside / "lanewright.json", paths.home() / "adapters/0123/voice.gguf"]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    for link in (f"engines/{NEW}", f"engines/{OLD}/link", "models/some--repo", "engines/.removing-0"):
        (cache / link).symlink_to(outside)

    assert named(world.disk()["items"], "kind")["hub cache"]["state"] == "kept"
    assert world.freed() == {OLD, Q4}
    assert [file for file in (*own, theirs, cache / "engines" / NEW) if not file.exists()] == []


def test_a_cache_that_is_reached_through_a_link_is_understood(world, monkeypatch):
    world.use(world.declare(model="owner/weights"))
    world.fetch(version="9002")
    (world.folder / "alias").symlink_to(paths.cache().parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(world.folder / "alias"))

    assert world.freed() == {NEW, Q4}


def test_an_interrupted_removal_leaves_nothing_that_looks_installed(world, monkeypatch):
    def interrupted(folder):
        for file in folder.glob("bin/*"):
            file.unlink()
            raise KeyboardInterrupt

    world.fetch()
    world.exit()
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", interrupted)
        disk.survey(Progress(), free=True)

    assert world.json("doctor")["builds"] == []
    assert Path(world.use(world.declare()).build.command[0]).exists()
    assert world.freed() == {"of an interrupted removal"}
    assert not list(paths.cache().glob("*/.removing*"))


def test_a_removal_that_is_refused_is_reported(world, monkeypatch):
    def refused(*_):
        raise PermissionError(13, "Permission denied")

    world.fetch()
    monkeypatch.setattr(Path, "rename", refused)
    assert world.freed(code=1) == {Q4}
    assert "Permission denied" in world.disk("--free", code=1)["warnings"][0]


def test_age_counts_from_the_last_use(world):
    world.fetch()
    world.fetch(version="9002", model="owner/ggufs:Q8_0")
    for path in paths.cache().rglob("*"):
        os.utime(path, (time.time() - 40 * 86_400,) * 2)
    world.fetch()

    assert world.freed("--older-than", "50") == set()
    assert world.freed("--older-than", "30") == {NEW, Q8}


def test_a_lane_to_keep_that_cannot_be_read_stops_the_removal(world):
    world.fetch()
    world.exit()
    before = world.tree()

    assert "cannot read this file" in world.refused("disk", "--free", "--keep", "absent.yaml")
    assert world.tree() == before
