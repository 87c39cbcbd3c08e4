"""What a model says about itself, read without loading it."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from lanewright.errors import LanewrightError
from lanewright.models.gguf_metadata import gguf_metadata

MAX_JSON_BYTES = 128 << 20
MAX_BRACKETS = 4_000_000  # a tokenizer has one for each merge, and a header three for each tensor
_ENCODERS = re.compile(r".*bert.*|mpnet|gte|new")  # the last is what the GTE models call themselves
_STATE_SPACE_HINTS = ("mamba", "ssm", "linear_attention", "linear_attn", "linear_conv", "hybrid", "conv_l_cache")


@dataclass(frozen=True)
class ModelFacts:
    """What a model's header or config says that can predict a failed boot."""

    context: int | None = None
    state_space: bool | None = None  # whether it has Mamba or linear-attention layers
    encoder: bool = False  # its config says that it reads a text in both directions, and so keeps no KV cache


def gguf_facts(path: Path) -> ModelFacts:
    status = path.stat()
    return _gguf_facts(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=16)
def _gguf_facts(path: Path, _stamp: tuple[int, ...]) -> ModelFacts:
    """Read the facts once for each version of a file: walking the vocabulary takes up to a second."""
    with path.open("rb") as stream:
        metadata = gguf_metadata(stream, str(path))
    context = metadata.get(f"{metadata.get('general.architecture')}.context_length")
    return ModelFacts(context if isinstance(context, int) else None, any(".ssm." in key for key in metadata))


def parse_json(raw: bytes, **options: Any) -> Any:
    """Parse JSON after counting its lists and objects, since an empty one takes 24 times its bytes in memory."""
    if raw.count(b"[") + raw.count(b"{") > MAX_BRACKETS:
        raise ValueError(f"it opens more than {MAX_BRACKETS:,} brackets")
    return json.loads(raw, **options)


def read_json(stream: BinaryIO, name: str) -> Any:
    """Read one of a model's JSON files. Raises ValueError if it is not JSON."""
    if len(raw := stream.read(MAX_JSON_BYTES + 1)) > MAX_JSON_BYTES:
        raise LanewrightError(f"the file is larger than {MAX_JSON_BYTES >> 20} MiB", where=name, remedy="check it")
    return parse_json(raw)


def json_file(path: Path) -> Any:
    with path.open("rb") as stream:
        return read_json(stream, str(path))


def config_facts(path: Path) -> ModelFacts:
    try:
        config = json_file(path)
        text = config.get("text_config") or config
        context = text.get("max_position_embeddings")
    except (ValueError, AttributeError, RecursionError) as error:
        raise LanewrightError(
            f"{path} is not a model's config ({error})", remedy="mend it, or download it again"
        ) from error
    spelt = json.dumps({key: value for key, value in text.items() if key != "cache_implementation"}).lower()
    state_space = any(hint in spelt for hint in _STATE_SPACE_HINTS)
    both_ways = text.get("is_causal") is False or text.get("use_bidirectional_attention") is True
    encoder = both_ways or bool(_ENCODERS.fullmatch(str(text.get("model_type"))))
    return ModelFacts(context if isinstance(context, int) else None, state_space, encoder)
