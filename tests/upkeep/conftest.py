"""A cache that the product's own code fills, from a conda-forge and a hub that can be switched off."""

import json
import os
from functools import cache
from types import SimpleNamespace

import httpx2
import huggingface_hub
import pytest
from typer.main import get_command

from lanewright import claims, paths
from lanewright.config.load import load_lane
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.llamacpp import conda
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.models import convert, hub
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.production.rig import Rig
from tests.support.workbench import write_gguf, write_script

REPOS = {
    "owner/ggufs": ["m-Q4_0.gguf", "m-Q8_0.gguf", "F16/m-F16-00001-of-00002.gguf", "F16/m-F16-00002-of-00002.gguf"],
    "owner/weights": ["config.json", "model.safetensors"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["config.json", "model.safetensors"],
}
COMMIT = "a" * 40

_command = cache(get_command)  # building it is most of a call's time


class World(Rig):
    def __init__(self, bench, monkeypatch):
        super().__init__(bench)
        self.online = True
        monkeypatch.setattr("typer.testing._get_command", _command)
        monkeypatch.setattr("lanewright.servers.launch.builds.asked_dialect", lambda *_: SupportedFlags())
        monkeypatch.setattr("lanewright.engines.conda.install_package", self._install)
        monkeypatch.setattr(conda, "variants", lambda _: [conda.CPU])
        monkeypatch.setattr(huggingface_hub, "model_info", self._model_info)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(self.folder / "hf"))
        monkeypatch.setattr(hub, "_download", self._download)
        monkeypatch.setattr(convert, "convert", lambda source, target, *_: write_gguf(target))

    def _install(self, name, version, build, prefix, progress):
        if not self.online:
            raise LanewrightError("conda-forge is out of reach")
        package = paths.cache() / "conda" / "packages" / f"{name}-{version}"
        package.mkdir(parents=True, exist_ok=True)
        (package / "library").write_bytes(os.urandom(100_000))
        package.with_name(f"{package.name}.lock").touch()
        write_atomically(prefix / "conda-meta" / f"{name}.json", json.dumps({"files": ["bin/llama-server", "library"]}))
        write_script(prefix / "bin" / "llama-server", f'exec "{self.folder / "server"}" "$@"')
        (prefix / "library").hardlink_to(package / "library")
        return {"build": "cpu_0", "sha256": version.rjust(64, "0")}

    def _model_info(self, repo, **_):
        if not self.online:
            raise httpx2.ConnectError("the hub is out of reach")
        return SimpleNamespace(sha=COMMIT, siblings=[SimpleNamespace(rfilename=name) for name in REPOS[repo]])

    def _download(self, url, target, *_):
        write_gguf(target, len(url)) if target.suffix == ".gguf" else target.write_text("{}")

    def declare(self, file="chat.yaml", model="owner/ggufs:Q4_0", version="9001", **fields):
        lane = {"name": "chat", "engine": "llama.cpp", "model": model, "build": {"version": version}} | fields
        (self.folder / file).write_text(json.dumps(lane, indent=2))
        return self.folder / file

    def use(self, file, *changes):
        """As a command that stores no run, such as `bench`."""
        return prepare_launch(load_lane(file, changes), Progress())

    def fetch(self, **fields):
        """For a lane that is then given up."""
        launch = self.use(file := self.declare("once.yaml", **fields))
        file.unlink()
        return launch

    def exit(self):
        """What this process holds of the cache is let go, as when a command ends."""
        claims._until_exit.close()
        claims._held.clear()

    def disk(self, *words, code=0):
        self.exit()
        return self.json("disk", *words, code=code)

    def freed(self, *words, code=0):
        items = self.disk("--free", *words, code=code)["items"]
        return {item["name"] for item in items if item["state"] == "freed" and item["kind"] != "packages"}

    def tree(self):
        return {
            path: path.is_file() and not path.name.endswith("-shm") and path.read_bytes()
            for root in (paths.home(), paths.cache())
            for path in (*root.parent.glob(root.name), *root.rglob("*"))
        }


@pytest.fixture
def world(bench, monkeypatch):
    made = World(bench, monkeypatch)
    yield made
    made.exit()
    made.close()
