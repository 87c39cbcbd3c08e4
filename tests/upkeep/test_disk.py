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
from lanewright.engines.llamacpp import conda
from lanewright.files import write_atomically
from lanewright.progress import Progress
from lanewright.psyche.cast import read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.place import SMALL_MODEL, Place
from lanewright.store.runs import open_store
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
    lane = world.declare("chat.lane", **{"model": "model.gguf"} | naming(model))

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
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("lanewright.compare.series.compare", interrupted)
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

    monkeypatch.setattr("lanewright.models.hub._download", download)
    assert Path(world.use(world.declare(model="model.gguf"), "model=owner/ggufs").model.argument).exists()


def test_a_claim_waits_while_a_removal_decides(world):
    with claims.gate(exclusive=True):
        claimer = threading.Thread(target=claims.hold, args=(paths.cache() / "engines" / OLD,))
        claimer.start()
        claimer.join(0.1)
        assert claimer.is_alive()
    claimer.join()


@pytest.mark.parametrize("naming", ["{model}", "{model.name}", "{folder}/link.gguf"])
def test_an_engine_that_was_started_by_hand_keeps_its_model(world, naming):
    model = Path(world.fetch().model.argument)
    (world.folder / "link.gguf").symlink_to(model)
    command = [sys.executable, "-Sc", "input()", "--model", naming.format(model=model, folder=world.folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=model.parent) as engine:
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
        lambda folder: sql("PRAGMA user_version = 0"),  # as SQLite's .dump leaves it
        lambda folder: sql("UPDATE runs SET record = '[]'"),
        lambda folder: (folder / "chat.yaml").write_text("model: ["),
        lambda folder: (folder / "chat.yaml").write_text(""),
        lambda folder: [index.write_text("{") for index in paths.cache().glob("models/index/*")],
        lambda folder: claims.claim_file("home", paths.home()).write_text('{"version": 2}'),
        broken_psyche,
        lambda folder: (store := paths.home() / "runs.sqlite").symlink_to(f"{store.rename(folder / 'away')}-gone"),
    ],
    ids=["store", "newer store", "dumped store", "run", "lane", "empty lane", "index", "newer claim", "psyche", "link"],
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


def test_an_old_revision_keeps_its_draft_its_projector_and_every_part_of_its_model(world):
    projector = world.fetch(model="owner/ggufs:Q4_0").model.argument
    knobs = {"speculation": "draft", "draft_model": "owner/weights"}
    world.declare(model="owner/ggufs:F16", knobs=knobs, args=["--mmproj", projector])
    plain = world.declare("plain.yaml", model="owner/ggufs:Q8_0")
    world.json("promote", world.run(candidate=plain))
    plain.unlink()

    assert world.freed() == set()
    world.online = False
    assert world.json("rollback", "chat")["revision"] == 1


def test_a_lane_file_that_was_renamed_or_has_never_run_is_found_nearby(world, monkeypatch):
    world.use(file := world.declare())
    file.rename(world.folder / "renamed.YML")
    (world.folder / "compose.yaml").write_text("engine: [")
    world.fetch(version="9002", model="owner/ggufs:Q8_0")
    (world.folder / "imported").mkdir()
    world.declare("imported/new.yaml", version="9002")
    monkeypatch.chdir(world.folder / "imported")

    assert world.freed() == {Q8}
    monkeypatch.chdir("/")
    assert world.freed() == {NEW}


@pytest.mark.parametrize(
    "place", [f"engines/{OLD}/bin/mine.gguf", "conda/packages/mine.gguf", "conda/repodata/mine/notes.txt"]
)
def test_a_folder_that_holds_a_file_of_the_user_stays_and_says_why(world, place):
    world.fetch()
    write_atomically(mine := paths.cache() / place, "mine")
    items = world.disk("--free")["items"]

    assert mine.exists()
    assert sum("which Lanewright did not put there" in (item["reason"] or "") for item in items) == 1
    assert named(items)[Q4]["state"] == "freed"


def test_a_copied_build_and_a_model_that_the_user_quantised_are_the_users(world):
    launch = world.fetch(model="owner/weights")
    copy = shutil.copytree(paths.cache() / "engines" / OLD, paths.cache() / "engines" / f"{OLD}-patched")
    mine = write_gguf(Path(launch.model.argument.replace("Q8_0", "Q4_K_M")))

    assert world.freed() == {OLD, "owner/weights", "weights:Q8_0"}
    assert [path for path in (copy / "library", mine) if not path.exists()] == []
    assert "delete that folder" not in world.call("doctor")[1]


def test_a_store_behind_a_link_is_read_with_its_latest_writes(world):
    world.declare()
    run = world.run(*UPGRADE, verdict="fail")
    store = paths.home() / "runs.sqlite"
    store.symlink_to(store.rename(world.folder / "elsewhere.sqlite"))
    with open_store(paths.home()):  # as `serve` does, so that writes stay in the log
        world.json("park", run, "--reason", "later", "--until", "build")
        assert world.freed() == set()


@pytest.mark.parametrize("target", ["unmounted/home", "link"])
def test_a_home_behind_a_link_that_leads_nowhere_stops_the_removal(world, monkeypatch, target):
    world.fetch()
    (world.folder / "link").symlink_to(target)
    monkeypatch.setenv("LANEWRIGHT_HOME", str(world.folder / "link"))

    assert "leads nowhere; mount its disk" in world.refused("disk", "--free")


def test_a_cache_that_is_itself_a_link_to_a_folder_with_spaces_is_freed_in_place(world):
    (real := world.folder / "big disk" / "my [cache]").mkdir(parents=True)
    paths.cache().parent.mkdir(parents=True, exist_ok=True)
    paths.cache().symlink_to(real)
    draft = Path(world.fetch(model="owner/ggufs:Q8_0").model.argument).resolve()
    world.use(world.declare(args=[f"--model-draft={draft}"]))
    world.fetch(version="9002", model="owner/ggufs:F16")

    assert world.freed() == {NEW, F16}
    assert paths.cache().is_symlink()


def test_without_free_the_other_flags_only_show(world):
    world.fetch()
    before = world.tree()

    assert world.disk("--dry-run")["unneeded_bytes"] > world.disk("--older-than", "1")["unneeded_bytes"] == 0
    assert world.tree() == before


def test_a_damaged_index_is_named_rather_than_the_lane(world):
    world.use(world.declare())
    (index := next(paths.cache().glob("models/index/*"))).write_text("")

    assert f"(the index {index} is damaged); delete it" in world.disk(code=3)["warnings"][0]
