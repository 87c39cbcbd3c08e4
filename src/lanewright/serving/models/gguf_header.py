"""A local GGUF's whole header: its metadata, with long lists as digests, and its table of tensors."""

from __future__ import annotations

import hashlib
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT

from lanewright.errors import LanewrightError
from lanewright.serving.models.facts import MAX_LAYERS
from lanewright.serving.models.safetensors import Tensor

MAX_HEADER_BYTES = 100_000_000
MAX_ENTRIES = 100_000  # of metadata, and of tensors
MAX_ITEMS = 4_000_000  # in all the lists of text together; the largest vocabularies with their merges have a million
_FORMS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_TYPES = {kind.value: (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}


@dataclass(frozen=True)
class LongList:
    count: int
    digest: str

    def __str__(self) -> str:
        return f"{self.count:,} items, {self.digest[:12]}"


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[Tensor]  # shapes are in numpy's order, the reverse of the file's


class _Reader:
    def __init__(self, stream: BinaryIO, size: int) -> None:
        self.stream, self.size, self.position, self.items = stream, size, 0, 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > self.size:
            raise ValueError("its header is cut short")
        if self.position > MAX_HEADER_BYTES:
            raise ValueError(f"its header is longer than {MAX_HEADER_BYTES // 10**6} MB")
        return self.stream.read(count)

    def number(self, form: str) -> Any:
        return struct.unpack(f"<{form}", self.take(struct.calcsize(form)))[0]

    def string(self) -> bytes:
        return self.take(int.from_bytes(self.take(8), "little"))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string().decode(errors="replace")
        if kind != _ARRAY:
            return self.number(_FORMS[kind])
        item, count = self.number("I"), self.number("Q")
        if item not in _FORMS or count <= MAX_LAYERS:
            self.items += count
            if self.items > MAX_ITEMS:
                raise ValueError(f"its lists have more than {MAX_ITEMS:,} items")
        if count <= MAX_LAYERS:
            return [self.value(item) for _ in range(count)]
        digest = hashlib.sha256()
        if item == _STRING:
            for _ in range(count):
                digest.update(self.string() + b"\0")
        else:
            digest.update(self.take(count * struct.calcsize(_FORMS[item])))
        return LongList(count, digest.hexdigest())


def read_header(file: Path) -> Header:
    size = file.stat().st_size
    with file.open("rb") as stream:
        if stream.read(4) != b"GGUF":
            remedy = "download it again; a Git LFS pointer needs `git lfs pull`"
            raise LanewrightError("this is not a GGUF file", where=str(file), remedy=remedy)
        stream.seek(0)
        try:
            header = _read(_Reader(stream, size), file)
            if (needed := max((tensor.offset + tensor.size for tensor in header.tensors), default=0)) > size:
                raise ValueError(f"it is cut short: {size:,} of {needed:,} bytes")
        except (ValueError, KeyError, RecursionError, struct.error) as error:
            why = str(error) if isinstance(error, ValueError) else "its header is damaged"
            raise LanewrightError(f"{file} is not a whole GGUF file ({why})", remedy="download it again") from error
    return header


def _read(reader: _Reader, file: Path) -> Header:
    _, version, tensors, entries = struct.unpack("<4sIQQ", reader.take(24))
    if version not in (2, 3):
        raise ValueError("only little-endian files of versions 2 and 3 are read")
    if max(tensors, entries) > MAX_ENTRIES:
        raise ValueError(f"its header claims more than {MAX_ENTRIES:,} entries")
    metadata = {reader.value(_STRING): reader.value(reader.number("I")) for _ in range(entries)}
    rows = []
    for _ in range(tensors):
        name, dimensions = reader.value(_STRING), reader.number("I")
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
