"""Open a safetensors tree or a GGUF, reading only headers. Nothing is ever unpickled."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.models.gguf_metadata import LongList, read_header
from lanewright.models.safetensors import sized_tensors
from lanewright.models.selection import split_parts
from lanewright.progress import Progress
from lanewright.voice.checkpoint.model import Anomaly, Checkpoint
from lanewright.voice.checkpoint.sidecars import read_object, read_sidecars
from lanewright.voice.words import some

INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"(.*[-_])(\d{1,6})(-of-)(0{0,2}\d{1,4})(\.safetensors)", re.IGNORECASE)
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_AGAIN = "download it again"


def read_checkpoint(path: Path, progress: Progress) -> Checkpoint:
    if not path.exists():
        remedy = "give a local folder or file; `hf download REPO` fetches a model and prints where it is"
        raise LanewrightError("there is no such file or folder", where=str(path), remedy=remedy)
    if path.is_dir():
        return _read_folder(path, progress)
    if path.name == INDEX or _SHARD.fullmatch(path.name):
        return _read_folder(path.parent, progress)
    if path.suffix.lower() == ".safetensors":
        return _read_tree(path, path.parent, [path.name], progress)
    if path.suffix.lower() in _PICKLES and not _is_gguf(path):
        raise _pickled(path)
    if path.suffix.lower() == ".gguf" or _is_gguf(path):
        return _read_gguf(path, path, [], progress)
    raise LanewrightError("this is neither safetensors nor GGUF", where=str(path), remedy="give the model's folder")


def _is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(4) == b"GGUF"


def _pickled(path: Path) -> LanewrightError:
    what = "these weights are pickled, and a pickle can run code when it is read"
    return LanewrightError(what, where=str(path), remedy="convert them to safetensors")


def _read_folder(folder: Path, progress: Progress) -> Checkpoint:
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    weights = [name for name in names if name.lower().endswith(".safetensors")]
    if weights or INDEX in names:
        # Some repositories hold the same weights twice, once in their maker's own layout.
        return _read_tree(folder, folder, [n for n in weights if not n.startswith("consolidated")] or weights, progress)
    ggufs = [name for name in names if name.lower().endswith(".gguf")]
    projectors = [name for name in ggufs if "mmproj" in name.lower()]
    models = sorted({split_parts(name)[0] for name in ggufs if name not in projectors})
    if len(models) == 1:
        return _read_gguf(folder, folder / models[0], [folder / name for name in projectors[:1]], progress)
    if models:
        raise LanewrightError("this folder has several GGUFs", where=str(folder), remedy=f"name one: {some(models, 8)}")
    if any(name.lower().endswith(_PICKLES) for name in names):
        raise _pickled(folder)
    remedy = "give the folder that holds them" + (", under snapshots/" if "snapshots" in names else "")
    raise LanewrightError("this folder has no safetensors or GGUF files", where=str(folder), remedy=remedy)


def _read_tree(path: Path, folder: Path, names: list[str], progress: Progress) -> Checkpoint:
    checkpoint, index = Checkpoint(path, "safetensors"), _read_index(folder / INDEX) if path == folder else {}
    wanted = sorted(set(index.values()) or _with_siblings(names))
    checkpoint.missing_files = [name for name in wanted if not (folder / name).is_file()]
    absent = set(checkpoint.missing_files)
    checkpoint.unread = [name for name, file in index.items() if file in absent]
    checkpoint.files = [folder / name for name in wanted if name not in absent]
    for number, file in enumerate(checkpoint.files, 1):
        progress.step(f"reading the headers of {path.name}: {number} of {len(checkpoint.files)}")
        checkpoint.tensors += sized_tensors(file)
    held = Counter(tensor.name for tensor in checkpoint.tensors)
    if lacking := [name for name, file in index.items() if name not in held and file not in absent]:
        what = f"the index lists tensors that its shards do not hold: {some(lacking)}"
        checkpoint.faults.append(Anomaly("error", "index", what, "take shards and index from one revision", lacking))
    if twice := [name for name, count in held.items() if count > 1]:
        what = f"tensors are stored twice, so that the order of loading decides: {some(twice)}"
        checkpoint.faults.append(Anomaly("warning", "index", what, "remove the files of the other revision", twice))
    if unlisted := sorted(set(names) - set(wanted)):
        what = f"the index does not list {some(unlisted)}, so an engine may not load it; it is not compared"
        checkpoint.faults.append(Anomaly("warning", "index", what, "add it to the index, or remove it", unlisted))
    if not index and any(map(_SHARD.fullmatch, names)):
        what = f"the weights are in shards, but there is no {INDEX}"
        checkpoint.faults.append(Anomaly("warning", "index", what, "copy it from where the shards came from"))
    read_sidecars(folder, checkpoint)
    return checkpoint


def _read_index(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    index = read_object(path).get("weight_map")
    if not index or not isinstance(index, dict) or not all(isinstance(file, str) for file in index.values()):
        raise LanewrightError("this index does not map tensors to files", where=str(path), remedy=_AGAIN)
    for file in set(index.values()):
        if Path(file).is_absolute() or ".." in Path(file).parts or "\0" in file:
            raise LanewrightError(
                f"the index points out of its folder, to {file!r:.80}", where=str(path), remedy=_AGAIN
            )
    return index


def _with_siblings(names: list[str]) -> set[str]:
    """Add the shards that a shard's name implies, for a folder with no index. A few makers count from 0."""
    wanted, series = set(names), dict[tuple[str, ...], list[str]]()
    for match in filter(None, map(_SHARD.fullmatch, names)):
        series.setdefault((match[1], match[3], match[4], match[5]), []).append(match[2])
    for (stem, of, total, suffix), numbers in series.items():
        first = min(1, *map(int, numbers))
        wanted |= {f"{stem}{n:0{len(numbers[0])}}{of}{total}{suffix}" for n in range(first, first + int(total))}
    return wanted


def _read_gguf(path: Path, file: Path, projectors: list[Path], progress: Progress) -> Checkpoint:
    checkpoint, parts = Checkpoint(path, "gguf"), [file.with_name(name) for name in split_parts(file.name)]
    checkpoint.missing_files = [part.name for part in parts if not part.is_file()]
    checkpoint.files = [part for part in (*parts, *projectors) if part.is_file()]
    metadata: dict[str, Any] = {}
    for part in checkpoint.files:
        progress.step(f"reading the header of {part.name}")
        header = read_header(part)
        checkpoint.tensors += header.tensors
        metadata = metadata or header.metadata
    if isinstance(count := metadata.get("split.count"), int) and count > len(parts):  # a part that was renamed
        checkpoint.missing_files.append(f"{count - len(parts)} of the {count} parts that its header counts")
    for key, value in metadata.items():
        value = str(value) if isinstance(value, LongList) else value
        if key.startswith("tokenizer.chat_template") and isinstance(value, str):
            checkpoint.templates[key.removeprefix("tokenizer.chat_template").lstrip(".") or "default"] = value
        elif key.startswith("tokenizer."):
            checkpoint.tokenizer[key.removeprefix("tokenizer.").removeprefix("ggml.")] = value
        elif not key.startswith("split."):
            checkpoint.config[key] = value
    architecture = checkpoint.architecture = str(metadata.get("general.architecture", "")) or None
    blocks, draft = metadata.get(f"{architecture}.block_count"), metadata.get(f"{architecture}.nextn_predict_layers", 0)
    if isinstance(blocks, int) and isinstance(draft, int):
        checkpoint.layers = blocks - draft
        checkpoint.declares = {"draft"} if draft else set()
    return checkpoint
