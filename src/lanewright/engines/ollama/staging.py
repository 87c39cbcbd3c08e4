"""Give each engine a store of its own, in the cache, that holds only the lane's model.

Ollama prunes and migrates a store as it starts, and touches the blobs that a new model reuses, so it is never shown the
user's. The weights are links to where they already are.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewright import files, paths
from lanewright.engines.ollama.gguf_import import chosen_by_ollama, config_of
from lanewright.engines.ollama.modelfile import MAX_BYTES, Modelfile, parse_modelfile
from lanewright.engines.ollama.store import Layer, Name, StoredModel, parse_name, read_model, write_model
from lanewright.engines.staging import Site, Staged
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import text_digest
from lanewright.models.facts import ModelFacts, gguf_facts
from lanewright.models.gguf_metadata import gguf_metadata, read_header
from lanewright.models.resolve import HUB_NAME, Model
from lanewright.models.selection import split_parts

_USUAL_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models", "/var/lib/ollama")
_STORE_OF_THE_IMAGE = "/root/.ollama/models"
_OWN_STORE_INSIDE = Path("/lanewright/models")
_TEN_YEARS = "87600h"  # and not -1, which a user may want to try as a change


def own_env(lane: Lane) -> dict[str, str]:
    """Return the variables that keep it out of ~/.ollama and off the network, and its model loaded."""
    home = "/tmp" if lane.build.container else str(paths.cache() / "stores" / "home")
    return {"HOME": home, "OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": _TEN_YEARS}


def stage(site: Site, parameters: Mapping[str, Any]) -> Staged:
    lane, finder = site.lane, _Finder(site)
    model, stored = finder.model()
    on_cpu = {"num_gpu": 0} if lane.twin.device == "cpu" else {}  # no variable hides a Mac's GPU
    stored = replace(stored, parameters=stored.parameters | on_cpu | dict(parameters))
    # Whatever else is in the store follows from these.
    sources = [_stamp(layer.source) for layer in stored.layers]
    key = json.dumps([finder.name, sources, stored.config, stored.parameters, lane.build.model_dump()], sort_keys=True)
    folder = paths.cache() / "stores" / text_digest(key)[:16]
    if site.progress:
        write_model(folder, finder.name, finder.imported(stored))
    if not lane.build.container:
        return Staged(model, {"OLLAMA_MODELS": str(folder), "OLLAMA_NOPRUNE": "1"})
    mounts = {folder / part: _OWN_STORE_INSIDE / part for part in ("blobs", "manifests")}
    return Staged(model, {"OLLAMA_MODELS": str(_OWN_STORE_INSIDE), "OLLAMA_NOPRUNE": "1"}, mounts)


def _stamp(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return source.decode()
    with suppress(OSError):
        return f"{source} {source.stat().st_size} {source.stat().st_mtime_ns}"
    return str(source)


class _Finder:
    """Finds a lane's model: a Modelfile, a GGUF, a name in the user's store, or else a hub id."""

    def __init__(self, site: Site) -> None:
        self._site, self._lane = site, site.lane
        self.name: Name = parse_name(re.sub(r"[^\w.-]", "_", site.lane.name, flags=re.ASCII)[:80]) or ("", "", "", "")
        self._gguf: Model | None = None  # if the model starts from one, and not from a store
        self._facts = ModelFacts()

    def model(self) -> tuple[Model, StoredModel]:
        written = self._lane.model
        path = self._file(written, self._lane.folder)
        if path and _is_modelfile(path):
            stored, written = self._of_modelfile(path), str(path)
        else:
            stored = self._base(written, self._lane.folder)
            if self._gguf:
                return self._gguf, stored
            self.name = parse_name(written) or self.name  # which some of Ollama's rules look at
        digests = [layer.entry["digest"] for layer in stored.layers if layer.kind != "license"]
        said = [digests, stored.parameters, stored.config.get("renderer"), stored.config.get("parser")]
        digest = f"sha256:{text_digest(json.dumps(said, sort_keys=True))}" if digests and all(digests) else None
        return Model(written, digest, sum(layer.entry["size"] for layer in stored.layers), self._facts), stored

    def imported(self, stored: StoredModel) -> StoredModel:
        """Add what Ollama gives a GGUF that it imports, where the Modelfile has nothing else."""
        if self._gguf is None:
            return stored
        header = read_header(Path(self._gguf.argument))
        chosen = _changed(StoredModel(), chosen_by_ollama(self._site, header, own_env(self._lane)))
        layers = chosen.with_layers(*stored.layers).layers
        config = config_of(header) | chosen.config | stored.config
        return StoredModel(layers, config, chosen.parameters | stored.parameters)

    def _file(self, name: str, folder: Path) -> Path | None:
        here = self._site.on_host(name)
        path = folder / os.path.expanduser(here or "")  # noqa: PTH111 - Path.expanduser raises for ~nobody
        return path if here and os.path.exists(path) else None  # noqa: PTH110 - Path.exists can raise

    def _of_modelfile(self, path: Path) -> StoredModel:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES or (text := files.decode(raw)) is None:
            what = f"{path} is neither a GGUF nor a Modelfile of at most {MAX_BYTES >> 20} MiB"
            raise LanewrightError(what, remedy="check the file")
        said = parse_modelfile(text, str(path))
        found = {name: self._file(name, path.parent) for name in said.sources}
        projectors = [name for name, file in found.items() if file and _is_projector(file)]
        bases = [name for name in found if name not in projectors]
        if len(bases) != 1 or any(file and file.is_dir() for file in found.values()) or "draft" in said.texts:
            what = "Lanewright reads a Modelfile with one FROM, which is a GGUF or a model's name, and no DRAFT"
            raise LanewrightError(what, where=str(path), remedy="run `ollama create NAME` on it, and give that name")
        others = [("projector", name) for name in projectors] + [("adapter", name) for name in said.adapters]
        layers = [
            self._layer(kind, str(self._file(name, path.parent) or path.parent / name))[0] for kind, name in others
        ]
        return _changed(self._base(bases[0], path.parent).with_layers(*layers), said)

    def _base(self, written: str, folder: Path) -> StoredModel:
        path, name = self._file(written, folder), parse_name(written)
        is_a_name = name is not None and not written.lower().endswith((".gguf", "modelfile"))
        # A folder beside the lane may well be called after the model.
        if name and is_a_name and (path is None or path.is_dir()):
            if stored := self._from_a_store(name):
                return stored
            if not (path or HUB_NAME.fullmatch(written) or self._file(written.rpartition(":")[0], folder)):
                if self._lane.build.container and not self._site.progress:
                    return StoredModel()  # only the container can tell
                looked = ", ".join(map(str, self._stores())) or "the container"
                remedy = f"`ollama pull {written}` fetches it; if your store is elsewhere, give OLLAMA_MODELS under env"
                raise LanewrightError(f"there is no model {written} in {looked}", remedy=remedy)
        is_beside_a_modelfile = folder != self._lane.folder and not (is_a_name and HUB_NAME.fullmatch(written))
        layer, self._gguf = self._layer("model", str(path or (folder / written if is_beside_a_modelfile else written)))
        self._facts = self._gguf.facts
        return StoredModel((layer,))

    def _layer(self, kind: str, name: str) -> tuple[Layer, Model]:
        model = self._site.model(name)
        path = Path(model.argument)
        if len(split_parts(path.name)) > 1:
            raise LanewrightError(f"{path.name} is split", remedy="merge it with llama-gguf-split, for Ollama")
        shown = Path(self._site.shown(path.absolute())) if path.is_file() else path
        return Layer.of_file(kind, shown, model.digest, model.size), model

    def _stores(self) -> list[Path]:
        """List the stores on this machine that the lane may mean."""
        given = self._lane.env.get("OLLAMA_MODELS")
        if self._lane.build.container:
            inside = given or _STORE_OF_THE_IMAGE
            if (here := self._site.on_host(inside)) != inside:  # a mount shows it
                return [Path(here)] if here else []
        chosen = given or os.environ.get("OLLAMA_MODELS")
        return [self._lane.folder / os.path.expanduser(each) for each in ([chosen] if chosen else _USUAL_STORES)]  # noqa: PTH111

    def _from_a_store(self, name: Name) -> StoredModel | None:
        closed = None
        for store in self._stores():
            try:
                if stored := read_model(store, name):
                    return self._here(stored, store)
            except PermissionError:
                closed = store
        if self._lane.build.container and self._site.progress:
            inside = Path(self._lane.env.get("OLLAMA_MODELS") or _STORE_OF_THE_IMAGE)
            return read_model(inside, name, lambda path: self._site.read(str(path)))
        if closed and not self._lane.build.container and name[1] == "library":
            raise LanewrightError(f"this user may not read {closed}", remedy="join the group that owns it")
        return None

    def _here(self, stored: StoredModel, store: Path) -> StoredModel:
        """Check a model of this machine's store, and name its blobs as the engine will see them."""
        if stored.config.get("remote_host"):
            raise LanewrightError("this model runs in Ollama's cloud", remedy="compare it by URL")
        blobs, layers = Path(self._site.shown(store / "blobs")), []
        for layer in stored.layers:
            assert isinstance(layer.source, Path)
            if not layer.source.is_file():
                raise LanewrightError(f"the blob {layer.source} is missing", remedy="pull or create the model again")
            if layer.kind == "model":
                self._facts = gguf_facts(layer.source)
            layers.append(replace(layer, source=blobs / layer.source.name))
        return replace(stored, layers=tuple(layers))


def _is_modelfile(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() == ".gguf":
        return False
    with path.open("rb") as stream:
        return stream.read(4) != b"GGUF"


def _is_projector(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        metadata = gguf_metadata(stream, str(path))
    return metadata.get("general.type") in ("mmproj", "projector") or metadata.get("general.architecture") == "clip"


def _changed(stored: StoredModel, said: Modelfile) -> StoredModel:
    layers = [Layer.of_text(kind, said.texts[kind]) for kind in ("template", "system") if said.texts.get(kind)]
    layers += [Layer.of_text("messages", json.dumps(said.messages))] if said.messages else []
    config = stored.config | {key: said.texts[key] for key in ("renderer", "parser") if said.texts.get(key)}
    return replace(stored.with_layers(*layers), config=config, parameters=stored.parameters | said.parameters)
