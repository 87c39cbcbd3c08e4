"""A local GGUF's whole header: its metadata, with long lists as digests, and its table of tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT

from lanewright.models.gguf_metadata import LongList as LongList
from lanewright.models.gguf_metadata import Reader, reading
from lanewright.models.safetensors import Tensor, check_whole

_TYPES = {kind.value: (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[Tensor]  # shapes are in numpy's order, the reverse of the file's


def read_header(file: Path) -> Header:
    with file.open("rb") as stream, reading(stream, str(file)) as reader:
        header = _read(reader, file)
        check_whole(header.tensors, file)
    return header


def _read(reader: Reader, file: Path) -> Header:
    metadata, tensors = reader.metadata()
    rows = []
    for _ in range(tensors):
        name, dimensions = reader.text(), reader.number("I")
        if dimensions > 8:
            raise ValueError("its header is damaged")
        shape = tuple(reversed([reader.number("Q") for _ in range(dimensions)]))
        rows.append((name, shape, reader.number("I"), reader.number("Q")))
    alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment < 1:
        raise ValueError("its alignment is damaged")
    data, table = -(-reader.position // alignment) * alignment, []
    for name, shape, kind, offset in rows:
        # A type newer than the gguf package has no known size.
        dtype, block, block_bytes = _TYPES.get(kind, (f"type {kind}", 1, 0))
        table.append(Tensor(name, dtype, shape, file, data + offset, math.prod(shape) // block * block_bytes))
    return Header(metadata, table)
