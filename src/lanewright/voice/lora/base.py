"""Is this the model that an adapter was made for?"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf

from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.models.digest import digest_of
from lanewright.models.gguf_header import read_header
from lanewright.models.resolve import files_at_hand, locate
from lanewright.models.safetensors import read_tensors
from lanewright.models.selection import split_parts
from lanewright.progress import Progress
from lanewright.voice.lora.weights import Adapter

Shape = tuple[int, ...]

# A module from its layer's number on, since libraries disagree about what stands before that.
_IN_LAYER = re.compile(r"(?<=\.)\d+\..+")
_UNPACKED = ("F32", "F16", "BF16", "F8_E4M3")


@dataclass(frozen=True)
class Base:
    """A lane's model, as far as this machine can see it."""

    name: str
    engine: str
    path: Path | None
    weights: str | None  # the digest of the safetensors that it is, or was converted from
    metadata: Mapping[str, Any] = field(default_factory=dict)  # a GGUF's
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # a GGUF's

    @property
    def is_gguf(self) -> bool:
        return ENGINES[self.engine].model_format == "gguf"

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    def gguf_names(self, modules: Sequence[str]) -> dict[str, str | None]:
        kind = next((kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == self.architecture), None)
        if kind is None:
            return dict.fromkeys(modules)
        names = gguf.get_tensor_name_map(kind, self.metadata.get(f"{self.architecture}.block_count", 0))
        plain = {
            module: re.sub(r"^(model\.language_model|language_model\.model)\.", "model.", module) for module in modules
        }
        return {module: names.get_name(f"{plain[module]}.weight", try_suffixes=(".weight",)) for module in modules}


def weights_digest(files: Sequence[Path], progress: Progress) -> str | None:
    weights = sorted(file for file in files if file.suffix == ".safetensors")
    weights = [file for file in weights if not file.name.startswith("consolidated")] or weights
    return digest_of(weights, progress) if weights else None


def base_of(described: Mapping[str, Any], folder: Path, progress: Progress) -> Base:
    """`described` is as a run or a revision has it, and `folder` is its lane file's."""
    name, engine, path = described["model"]["name"], described["settings"]["engine"], Path(described["model"]["path"])
    if not described["model"]["digest"]:
        return Base(name, engine, None, None)
    weights = weights_digest(files_at_hand(locate(name, ENGINES[engine].model_format, folder)) or [], progress)
    if ENGINES[engine].model_format != "gguf":
        return Base(name, engine, path, weights)
    headers = [read_header(path.with_name(part)) for part in split_parts(path.name)]
    shapes = {tensor.name: tensor.shape for header in headers for tensor in header.tensors}
    return Base(name, engine, path, weights, headers[0].metadata, shapes)


def _shapes(adapter: Adapter, base: Base) -> tuple[dict[str, list[Shape | None]], bool]:
    """For each module, those of the base's that it may mean, with None for a packed one; and whether any is packed."""
    if base.is_gguf:
        names = base.gguf_names(list(adapter.modules))
        return {
            module: [base.shapes[name]] if name and name in base.shapes else [] for module, name in names.items()
        }, False
    assert base.path
    known: dict[str, list[Shape | None]] = {}
    packed = False
    for tensor in (tensor for file in base.path.glob("*.safetensors") for tensor in read_tensors(file)):
        packed |= tensor.dtype not in _UNPACKED[:3]
        module, _, kind = tensor.name.rpartition(".")
        if (place := _IN_LAYER.search(module)) and kind in ("weight", "qweight", "weight_packed"):
            plain = kind == "weight" and tensor.dtype in _UNPACKED
            known.setdefault(place[0], []).append(tensor.shape if plain else None)
    places = {module: _IN_LAYER.search(module) for module in adapter.modules}
    return {module: known.get(place[0], []) for module, place in places.items() if place}, packed


def check_fits(adapter: Adapter, base: Base, progress: Progress) -> None:
    """Raises where it is plainly for another model. Other weights of the same shape may be a requantisation."""
    made_for = f" ({adapter.base_name})" if adapter.base_name else ""

    def other(why: str) -> LanewrightError:
        what = f"this adapter is for another base{made_for}: {why}"
        return LanewrightError(what, where=str(adapter.folder), remedy=f"train it on {base.name}, or use another lane")

    if base.path is None:
        progress.warn(f"{base.name} cannot be read here, so nothing shows that it is the adapter's base{made_for}")
        return
    shapes, packed = _shapes(adapter, base)
    for module, found in shapes.items():
        down, up = adapter.modules[module]
        shape = (up.shape[0], down.shape[1])
        if not found:
            raise other(f"{base.name} has no {module}")
        if not {None, shape, shape[::-1]} & set(found):  # GPT-2 stores its weights transposed
            raise other(f"it takes {module} to be {shape[0]}×{shape[1]}, and in {base.name} that is {found[0]}")
    trained_on = adapter.training.base.digest if adapter.training else None
    if trained_on and base.weights and not packed:
        if trained_on != base.weights:
            raise other(f"{base.name} has the same shapes, but other weights")
    elif adapter.base_name != base.name.partition(":")[0]:
        progress.warn(f"{adapter.label} fits the shapes of {base.name}; nothing shows that it is its base{made_for}")
