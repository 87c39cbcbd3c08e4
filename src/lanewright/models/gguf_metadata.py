"""The metadata at the start of a GGUF, from a file or a download, with long lists as digests.

gguf.GGUFReader builds an array for every vocabulary entry, which takes seconds and hundreds of megabytes.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from lanewright.errors import LanewrightError

MAX_LAYERS = 1024  # a longer list is not a value for each layer
MAX_HEADER_BYTES = 100_000_000
MAX_ENTRIES = 100_000  # of metadata, and of tensors
MAX_ITEMS = 4_000_000  # in all the lists of text together; the largest vocabularies with their merges have a million
_FORMS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAGIC = b"GGUF"


@dataclass(frozen=True)
class LongList:
    count: int
    digest: str

    def __str__(self) -> str:
        return f"{self.count:,} items, {self.digest[:12]}"


class Reader:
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
        """And the number of tensors in the table that follows it."""
        version, tensors, entries = struct.unpack("<IQQ", self.take(20))
        if version not in (2, 3):
            raise ValueError("only little-endian files of versions 2 and 3 are read")
        if max(tensors, entries) > MAX_ENTRIES:
            raise ValueError(f"its header claims more than {MAX_ENTRIES:,} entries")
        return {self.text(): self.value(self.number("I")) for _ in range(entries)}, tensors


@contextmanager
def reading(stream: BinaryIO, name: str) -> Iterator[Reader]:
    """A ValueError inside says what is wrong with the file."""
    if stream.read(len(_MAGIC)) != _MAGIC:
        remedy = "point at a GGUF or a folder of safetensors; a Git LFS pointer needs `git lfs pull`"
        raise LanewrightError(f"{name} is not a GGUF file", remedy=remedy)
    try:
        yield Reader(stream)
    except (ValueError, KeyError, RecursionError) as error:
        why = str(error) if isinstance(error, ValueError) else "its header is damaged"
        raise LanewrightError(f"{name} is not a whole GGUF file ({why})", remedy="download it again") from error


def gguf_metadata(stream: BinaryIO, name: str) -> dict[str, Any]:
    with reading(stream, name) as reader:
        return reader.metadata()[0]
