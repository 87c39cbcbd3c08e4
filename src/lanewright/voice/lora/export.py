"""Check that an adapter fits a lane's model, and write it in the form that the engine reads."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from lanewright import paths
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.files import replacing
from lanewright.models.convert import interleaved
from lanewright.models.digest import digest_of
from lanewright.models.gguf_metadata import read_header
from lanewright.models.resolve import installed_files, locate
from lanewright.models.safetensors import read_tensors
from lanewright.models.selection import split_parts
from lanewright.progress import Progress
from lanewright.voice.lora.weights import CONFIG, WEIGHTS, Adapter

Shape = tuple[int, ...]

# A module from its layer's number on, since libraries disagree about what stands before that.
_IN_LAYER = re.compile(r"(?<=\.)\d+\..+")
_UNPACKED = ("F32", "F16", "BF16", "F8_E4M3")

# Whether llama.cpp orders the rows of q and k in its own way. Other architectures reshape more than that.
_INTERLEAVES = {"llama": True} | dict.fromkeys(("qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3"), False)
_HEADS = {"attn_q": "head_count", "attn_k": "head_count_kv"}


@dataclass(frozen=True)
class LaneModel:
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


def base_of(described: Mapping[str, Any], folder: Path, progress: Progress) -> LaneModel:
    """Read a lane's model. `described` is as a run or a revision has it, and `folder` is its lane file's."""
    name, engine, path = described["model"]["name"], described["settings"]["engine"], Path(described["model"]["path"])
    if not described["model"]["digest"]:
        return LaneModel(name, engine, None, None)
    weights = weights_digest(installed_files(locate(name, ENGINES[engine].model_format, folder)) or [], progress)
    if ENGINES[engine].model_format != "gguf":
        return LaneModel(name, engine, path, weights)
    headers = [read_header(path.with_name(part)) for part in split_parts(path.name)]
    shapes = {tensor.name: tensor.shape for header in headers for tensor in header.tensors}
    return LaneModel(name, engine, path, weights, headers[0].metadata, shapes)


def _shapes(adapter: Adapter, base: LaneModel) -> tuple[dict[str, list[Shape | None]], bool]:
    """Return the shapes that each module may have in the base (None if packed), and whether any tensor is packed."""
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


def check_fits(adapter: Adapter, base: LaneModel, progress: Progress) -> None:
    """Refuse an adapter that is plainly for another model. Other weights of the same shape may be a requantisation."""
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


def write_gguf(adapter: Adapter, base: LaneModel, target: Path) -> None:
    """Write an adapter as a GGUF. It holds no name, so the same weights always give the same digest."""
    kind = base.architecture
    if kind not in _INTERLEAVES:
        what = f"its architecture is {kind}" if base.path else "it cannot be read here"
        remedy = "convert the adapter with llama.cpp's own script, and canary the knob `adapters`"
        raise LanewrightError(f"no GGUF adapter can be made for {base.name}: {what}", remedy=remedy)
    writer = gguf.GGUFWriter(target, kind)
    try:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, adapter.rank)  # the scale is in B: llama.cpp reads 0 as 1
        for module, name in sorted(base.gguf_names(list(adapter.modules)).items()):
            down, up = (tensor.rows(0, tensor.shape[0]) for tensor in adapter.modules[module])
            if _INTERLEAVES[kind] and (count := _HEADS.get(str(name).split(".")[-2])):
                heads = base.metadata.get(f"{kind}.attention.{count}") or base.metadata[f"{kind}.attention.head_count"]
                up = interleaved(up, len(up) // heads)
            writer.add_tensor(f"{name}.lora_a", down)
            writer.add_tensor(f"{name}.lora_b", up * np.float32(adapter.alpha / adapter.rank))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def export(adapter: Adapter, base: LaneModel, folder: Path, name: str) -> Path:
    """Write NAME.gguf, or a folder NAME with peft's two files. Each file appears whole, or not at all."""
    target = folder / f"{name}.gguf" if base.is_gguf else folder / name
    paths.require_space(folder, 2 * (adapter.folder / WEIGHTS).stat().st_size, "the adapter")
    if base.is_gguf:
        with replacing(target) as partial:
            write_gguf(adapter, base, partial)
    else:
        for file in (CONFIG, WEIGHTS):
            with replacing(target / file) as partial:
                shutil.copyfile(adapter.folder / file, partial)
    return target


def library() -> Path:
    """Return the folder of production's own copies, which further training or tidying up cannot change."""
    return paths.private_folder("adapters")


def shelf_of(adapter: Adapter) -> Path:
    return library() / adapter.digest.removeprefix("sha256:")[:16]
