"""Read a GGUF's header: its metadata, with long lists as digests, and its table of tensors.

gguf.GGUFReader builds an array for every vocabulary entry, which takes seconds and hundreds of megabytes.
"""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lanewright.errors import LanewrightError

if TYPE_CHECKING:
    from lanewright.models.safetensors import Tensor

MAX_LAYERS = 1024  # a longer list is not a value for each layer
MAX_HEADER_BYTES = 100_000_000
MAX_ENTRIES = 100_000  # of metadata, and of tensors
MAX_ITEMS = 4_000_000  # in all the lists of text together; the largest vocabularies with their merges have a million
_FORMS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAGIC = b"GGUF"


@dataclass(frozen=True)
class LongList:
    """A list too long to keep, such as a vocabulary, as its length and digest."""

    count: int
    digest: str

    def __str__(self) -> str:
        return f"{self.count:,} items, {self.digest[:12]}"


@dataclass(frozen=True)
class GgufHeader:
    """All that a GGUF holds before its weights."""

    metadata: dict[str, Any]
    tensors: list[Tensor]  # shapes are in numpy's order, the reverse of the file's


class _Reader:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.position, self.items = stream, len(_MAGIC), 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > MAX_HEADER_BYTES:
            raise ValueError(f"its header is longer than {MAX_HEADER_BYTES // 10**6} MB")
        if len(data := self.stream.read(count)) < count:
            raise ValueError("its header is cut short")
        return data

    def number(self, form: str) -> Any:
        return struct.unpack(f"<{form}", self.take(struct.calcsize(form)))[0]

    def text(self) -> str:
        return self.string().decode(errors="replace")

    def string(self) -> bytes:
        return self.take(int.from_bytes(self.take(8), "little"))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.text()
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

    def metadata(self) -> tuple[dict[str, Any], int]:
        """Return the metadata, and the number of tensors in the table that follows it."""
        version, tensors, entries = struct.unpack("<IQQ", self.take(20))
        if version not in (2, 3):
            raise ValueError("only little-endian files of versions 2 and 3 are read")
        if max(tensors, entries) > MAX_ENTRIES:
            raise ValueError(f"its header claims more than {MAX_ENTRIES:,} entries")
        return {self.text(): self.value(self.number("I")) for _ in range(entries)}, tensors

    def tensor(self) -> tuple[str, tuple[int, ...], int, int]:
        """Return the next tensor's name, shape, type and offset."""
        name, dimensions = self.text(), self.number("I")
        if dimensions > 8:
            raise ValueError("its header is damaged")
        shape = tuple(reversed([self.number("Q") for _ in range(dimensions)]))
        return name, shape, self.number("I"), self.number("Q")


@contextmanager
def _reading(stream: BinaryIO, name: str) -> Iterator[_Reader]:
    """Yield a reader, and turn a ValueError inside into an error that names the file."""
    if stream.read(len(_MAGIC)) != _MAGIC:
        remedy = "point at a GGUF or a folder of safetensors; a Git LFS pointer needs `git lfs pull`"
        raise LanewrightError(f"{name} is not a GGUF file", remedy=remedy)
    try:
        yield _Reader(stream)
    except (ValueError, KeyError, RecursionError) as error:
        why = str(error) if isinstance(error, ValueError) else "its header is damaged"
        raise LanewrightError(f"{name} is not a whole GGUF file ({why})", remedy="download it again") from error


def gguf_metadata(stream: BinaryIO, name: str) -> dict[str, Any]:
    """Read only the metadata, from a file or a download."""
    with _reading(stream, name) as reader:
        return reader.metadata()[0]


def read_header(file: Path) -> GgufHeader:
    """Read a file's metadata and its table of tensors, and check that the file holds them all."""
    # Both import NumPy, which a canary's start should not wait for.
    from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT

    from lanewright.models.safetensors import Tensor, check_whole

    types = {kind.value: (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    with file.open("rb") as stream, _reading(stream, str(file)) as reader:
        metadata, count = reader.metadata()
        rows = [reader.tensor() for _ in range(count)]
        alignment = metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError("its alignment is damaged")
        data, tensors = -(-reader.position // alignment) * alignment, []
        for name, shape, kind, offset in rows:
            dtype, block, block_bytes = types.get(kind, (f"type {kind}", 1, 0))  # newer than the gguf package
            tensors.append(Tensor(name, dtype, shape, file, data + offset, math.prod(shape) // block * block_bytes))
        check_whole(tensors, file)
    return GgufHeader(metadata, tensors)
