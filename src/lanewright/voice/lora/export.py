"""An adapter in the form that a lane's engine reads."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import gguf
import numpy as np

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.models.convert import interleaved
from lanewright.voice.lora.base import Base
from lanewright.voice.lora.weights import CONFIG, WEIGHTS, Adapter

# Whether llama.cpp orders the rows of q and k in its own way. Other architectures reshape more than that.
_INTERLEAVES = {"llama": True} | dict.fromkeys(("qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3"), False)
_HEADS = {"attn_q": "head_count", "attn_k": "head_count_kv"}


def write_gguf(adapter: Adapter, base: Base, target: Path) -> None:
    """It holds no name, so the same weights give the same digest under any."""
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


def export(adapter: Adapter, base: Base, folder: Path, name: str) -> Path:
    """NAME.gguf, or a folder NAME with peft's two files. Each file appears whole, or not at all."""
    target = folder / f"{name}.gguf" if base.is_gguf else folder / name
    paths.require_space(folder, 2 * (adapter.folder / WEIGHTS).stat().st_size, "the adapter")
    partial = folder / f".{os.getpid()}.partial"
    try:
        if base.is_gguf:
            write_gguf(adapter, base, partial)
            partial.replace(target)
        else:
            target.mkdir(exist_ok=True)
            for file in (CONFIG, WEIGHTS):
                shutil.copyfile(adapter.folder / file, partial)
                partial.replace(target / file)
    finally:
        partial.unlink(missing_ok=True)
    return target


def library() -> Path:
    """Production serves copies, so that training on, or tidying up, cannot change a lane."""
    return paths.private_folder("adapters")


def shelf_of(adapter: Adapter) -> Path:
    return library() / adapter.digest.removeprefix("sha256:")[:16]
