"""Ollama's store: a manifest for each name, which lists blobs. A user's store is only ever read."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.files import replacing

_LAYER = "application/vnd.ollama.image."
_CONFIG = "application/vnd.docker.container.image.v1+json"
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_REGISTRY = "registry.ollama.ai"
_PART = r"\w[\w.-]{0,79}"
_NAME = re.compile(rf"(?:https?://)?(?:(?:(\w[\w.:-]{{0,349}})/)?({_PART})/)?({_PART})(?::({_PART}))?", re.ASCII)
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MOST_BYTES = 16 << 20  # a model in safetensors has a layer for each tensor

Name = tuple[str, str, str, str]  # the registry, the namespace, the model and the tag


def parse_name(text: str) -> Name | None:
    if (match := _NAME.fullmatch(text)) is None:
        return None
    host = _REGISTRY if (match[1] or "ollama.com").lower() == "ollama.com" else match[1]
    return host, match[2] or "library", match[3], match[4] or "latest"


@dataclass(frozen=True)
class Layer:
    """One blob of a model: a file that stays where it is, or a few bytes."""

    entry: dict[str, Any]  # as a manifest lists it
    source: Path | bytes

    @property
    def kind(self) -> str:
        return str(self.entry["mediaType"]).removeprefix(_LAYER)

    @classmethod
    def of_file(cls, kind: str, path: Path, digest: str | None, size: int) -> Layer:
        return cls({"mediaType": _LAYER + kind, "digest": digest, "size": size}, path)

    @classmethod
    def of_text(cls, kind: str, text: str) -> Layer:
        raw = text.encode(errors="replace")
        digest = f"sha256:{hashlib.sha256(raw).hexdigest()}"
        return cls({"mediaType": kind if "/" in kind else _LAYER + kind, "digest": digest, "size": len(raw)}, raw)


@dataclass(frozen=True)
class StoredModel:
    """All that a store holds of one model. Its parameters are not among its layers."""

    layers: tuple[Layer, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    manifest: dict[str, Any] = field(default_factory=dict)  # for any other fields that it has

    def with_layers(self, *layers: Layer) -> StoredModel:
        """Return it with these layers in the place of any of their kinds."""
        kinds = {layer.kind for layer in layers}
        return replace(self, layers=(*(layer for layer in self.layers if layer.kind not in kinds), *layers))


def _blob(store: Path, digest: str) -> Path:
    if not _DIGEST.fullmatch(digest):
        raise ValueError("a digest is damaged")
    return store / "blobs" / digest.replace(":", "-")


def read_here(path: Path) -> str | None:
    """Read a small file of a store. As in Ollama, a name's case does not matter."""
    found = Path(*path.parts[:-4])
    for part in path.parts[-4:]:
        if not (found / part).exists() and found.is_dir():
            part = next((each.name for each in found.iterdir() if each.name.lower() == part.lower()), part)
        found /= part
    if not found.is_file():
        return None
    with found.open("rb") as stream:
        return stream.read(_MOST_BYTES).decode(errors="replace")


def read_model(store: Path, name: Name, read: Callable[[Path], str | None] = read_here) -> StoredModel | None:
    host, *rest = name
    newer = store.joinpath("manifests-v2", "ollama.com" if host == _REGISTRY else host.replace(":", "%3A"), *rest)
    text = read(newer)
    if text is None and (text := read(store.joinpath("manifests", *name))) is None:
        return None

    def load(entry: dict[str, Any]) -> dict[str, Any]:
        return dict(json.loads(read(_blob(store, entry["digest"])) or ""))

    try:
        manifest = json.loads(text)
        if listed := manifest.get("manifests"):  # one for each runner, of which only some were pulled
            by_format = sorted(listed, key=lambda entry: entry.get("format") != "gguf")
            manifest = load(next(entry for entry in by_format if read(_blob(store, entry["digest"]))))
        layers = [Layer(entry, _blob(store, entry["digest"])) for entry in manifest["layers"] or ()]
        parameters = next((load(layer.entry) for layer in layers if layer.kind == "params"), {})
        others = tuple(layer for layer in layers if layer.kind != "params" and int(layer.entry["size"]) >= 0)
        return StoredModel(others, load(manifest["config"]), parameters, manifest)
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError):
        what = f"the manifest of {rest[1]}:{rest[2]} in {store} is damaged, or a blob is missing"
        raise LanewrightError(what, remedy="pull or create the model again") from None


def write_model(store: Path, name: Name, model: StoredModel) -> None:
    """Make a store that holds this model. Its files are links, so nothing large is copied."""
    if model.parameters:
        model = model.with_layers(Layer.of_text("params", json.dumps(model.parameters, sort_keys=True)))
    config = Layer.of_text(_CONFIG, json.dumps(model.config, sort_keys=True))
    listed = {"config": config.entry, "layers": [layer.entry for layer in model.layers]}
    manifest = Layer.of_text(
        _MANIFEST, json.dumps(model.manifest | {"schemaVersion": 2, "mediaType": _MANIFEST} | listed)
    )
    for layer in (*model.layers, config, manifest):
        _put(_blob(store, layer.entry["digest"]), layer.source)
    _put(store.joinpath("manifests", *name), manifest.source)


def _put(path: Path, source: Path | bytes) -> None:
    """Leave alone what is already right, since another engine may be using this store."""
    if isinstance(source, bytes):
        if path.is_symlink() or not path.is_file() or path.read_bytes() != source:
            with replacing(path) as partial:
                partial.write_bytes(source)
    elif not path.is_symlink() or os.readlink(path) != str(source):  # noqa: PTH115
        with replacing(path) as partial:
            partial.symlink_to(source)
