"""What Lanewright stores is its owner's alone, and it changes the mode of nobody else's folder."""

import os
import stat

import pytest

from lanewright import paths
from lanewright.files import write_atomically
from lanewright.progress import Progress
from lanewright.psyche import runs
from lanewright.psyche.cast import read_cast
from lanewright.psyche.create import create_run
from lanewright.psyche.place import Place
from lanewright.store.runs import open_store


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_others(folder):
    """The files that another user could read, once inside the folder's parent."""
    if not mode(folder) & 0o011:
        return []
    files = [path for path in folder.iterdir() if path.is_file() and mode(path) & 0o044]
    return files + [file for path in folder.iterdir() if path.is_dir() for file in readable_by_others(path)]


def begin_a_psyche():
    cast, _ = read_cast(None, order=["Persona"])
    create_run(cast, ["Ash"], Place(url="unused"), Progress(), shared=False, pasts={})


def open_the_store():
    with open_store(paths.home()):
        pass


@pytest.mark.parametrize("first_use", [open_the_store, begin_a_psyche])
def test_a_new_home_is_private(first_use):
    first_use()

    assert mode(paths.home()) == 0o700


@pytest.mark.parametrize("next_use", [open_the_store, runs.folders])
def test_an_existing_home_becomes_private_and_its_adapters_can_still_be_mounted(next_use):
    open_the_store()
    begin_a_psyche()
    home = paths.home()
    (shelf := home / "adapters" / "0123456789abcdef").mkdir(parents=True)
    (shelf / "voice.gguf").touch()
    for path, loose in ((home, 0o755), (home / "psyches", 0o755), (home / "runs.sqlite", 0o644)):
        path.chmod(loose)

    next_use()

    assert [mode(home / name) for name in (".", "psyches", "adapters", "runs.sqlite")] == [0o700, 0o700, 0o700, 0o600]
    assert (mode(shelf), mode(shelf / "voice.gguf")) == (0o755, 0o644)


@pytest.mark.parametrize("kind", ["the user's home", "like /tmp", "a project", "around the cache"])
def test_a_folder_with_other_uses_keeps_its_mode_and_what_is_stored_in_it_is_private(kind, monkeypatch):
    (home := paths.home()).mkdir()
    theirs = []
    if kind == "the user's home":
        monkeypatch.setenv("HOME", str(home))
    elif kind == "like /tmp":
        home.chmod(0o1777)
    elif kind == "around the cache":
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    else:
        (home / "logs").mkdir()
        theirs = [home / "chat.yaml", home / "logs" / "nginx.log"]
        for file in theirs:
            file.touch()
    before = mode(home)

    begin_a_psyche()
    with open_store(home) as store, store.recording("chat", {}) as run:
        (run.folder / "baseline.log").touch()
        open_the_store()

        assert (home / "runs.sqlite-wal").exists()
        assert readable_by_others(home) == theirs
    assert mode(home) == before


def test_the_cache_stays_readable_for_containers():
    open_the_store()
    write_atomically(model := paths.cache() / "models" / "model.gguf", "")

    assert readable_by_others(paths.cache()) == [model]
