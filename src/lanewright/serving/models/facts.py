"""What a model says about itself, read without loading it."""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from lanewright.errors import LanewrightError

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_ENTRIES = 10_000_000
MAX_LAYERS = 1024
_STATE_SPACE_HINTS = ("mamba", "ssm", "linear_attention", "linear_attn", "linear_conv", "hybrid", "conv_l_cache")


@dataclass(frozen=True)
class ModelFacts:
    context: int | None = None
    state_space: bool | None = None  # whether it has Mamba or linear-attention layers


def gguf_facts(path: Path) -> ModelFacts:
    status = path.stat()
    return _gguf_facts(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=16)
def _gguf_facts(path: Path, _stamp: tuple[int, ...]) -> ModelFacts:
    """Walking the vocabulary takes up to a second, and one canary asks several times."""
    with path.open("rb") as stream:
        metadata = gguf_metadata(stream, str(path))
    context = metadata.get(f"{metadata.get('general.architecture')}.context_length")
    return ModelFacts(context if isinstance(context, int) else None, any(".ssm." in key for key in metadata))


def config_facts(path: Path) -> ModelFacts:
    try:
        config = json.loads(path.read_bytes())
        text = config.get("text_config") or config
        context = text.get("max_position_embeddings")
    except (ValueError, AttributeError, RecursionError) as error:
        raise LanewrightError(f"{path} is not a model's config ({error})", remedy="download it again") from error
    spelt = json.dumps({key: value for key, value in text.items() if key != "cache_implementation"}).lower()
    return ModelFacts(context if isinstance(context, int) else None, any(hint in spelt for hint in _STATE_SPACE_HINTS))


def gguf_metadata(stream: BinaryIO, name: str) -> dict[str, Any]:
    # gguf.GGUFReader builds an array for every vocabulary entry, which takes seconds and hundreds of megabytes.
    if stream.read(4) != b"GGUF":
        raise LanewrightError(
            f"{name} is not a GGUF file",
            remedy="point at a GGUF or a folder of safetensors; a Git LFS pointer needs `git lfs pull`",
        )
    try:
        _version, _tensors, count = struct.unpack("<IQQ", stream.read(20))
        return {_value(stream, _STRING): _value(stream, _number(stream, "I")) for _ in range(_bounded(count))}
    except (struct.error, KeyError, ValueError, RecursionError) as error:
        raise LanewrightError(f"the header of {name} is cut short or damaged", remedy="fetch it again") from error


def _bounded(count: int) -> int:
    if count > _MAX_ENTRIES:
        raise ValueError(count)
    return count


def _number(stream: BinaryIO, form: str) -> Any:
    return struct.unpack(f"<{form}", stream.read(struct.calcsize(form)))[0]


def _value(stream: BinaryIO, kind: int) -> Any:
    """A scalar, a string, or a number for each layer. Other arrays are passed over."""
    if kind == _STRING:
        return stream.read(_bounded(_number(stream, "Q"))).decode(errors="replace")
    if kind != _ARRAY:
        return _number(stream, _SCALARS[kind])
    item, count = _number(stream, "I"), _bounded(_number(stream, "Q"))
    if item in _SCALARS and count <= MAX_LAYERS:
        return [_number(stream, _SCALARS[item]) for _ in range(count)]
    if item in _SCALARS:
        stream.read(count * struct.calcsize(_SCALARS[item]))  # a download cannot seek
    else:
        for _ in range(count):
            _value(stream, item)
    return None
