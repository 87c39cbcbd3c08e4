"""Read safetensors files a few rows at a time, so that memory does not grow with the model."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewright.errors import LanewrightError
from lanewright.models.facts import parse_json

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MAX_DIMENSIONS = 32
_BITS = re.compile(r"(?:B?F|[IUC])(\d{1,3})(?:_\w+)?")
# numpy has no bfloat16, which is the upper half of a float32.
_STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    """Where one tensor lies in a file, with its type and shape."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path
    offset: int
    size: int = 0  # in bytes

    def rows(self, start: int, stop: int) -> NDArray[np.float32]:
        if self.dtype not in _STORAGE:
            raise LanewrightError(
                f"tensor {self.name} is stored as {self.dtype}, which cannot be converted",
                remedy="use the unquantised model, or a ready GGUF",
            )
        storage = np.dtype(_STORAGE[self.dtype])
        width = math.prod(self.shape[1:])
        count = (min(stop, self.shape[0]) - start) * width
        raw = np.fromfile(self.file, storage, count, offset=self.offset + start * width * storage.itemsize)
        values = (raw.astype(np.uint32) << 16).view(np.float32) if self.dtype == "BF16" else raw
        return values.astype(np.float32, copy=False).reshape(-1, *self.shape[1:])


def read_tensors(file: Path) -> list[Tensor]:
    size = file.stat().st_size
    try:
        with file.open("rb", buffering=0) as stream:  # unbuffered, so that not a byte of the weights is read
            start = stream.read(8)
            length = int.from_bytes(start, "little")
            if start == b"version ":
                raise LanewrightError(f"{file} is a Git LFS pointer, not the weights", remedy="run `git lfs pull`")
            if 8 + length > size:
                raise ValueError("it is cut short, or its header is damaged")
            if length > MAX_HEADER_BYTES:
                raise ValueError(f"its header is longer than {MAX_HEADER_BYTES // 10**6} MB")
            header = parse_json(stream.read(length))
        header.pop("__metadata__", None)
        tensors = [_tensor(name, entry, file, 8 + length) for name, entry in header.items()]
        check_whole(tensors, file)
        return tensors
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise LanewrightError(
            f"{file} is not a whole safetensors file ({error!s:.200})", remedy="download it again"
        ) from error


def check_whole(tensors: list[Tensor], file: Path) -> None:
    size, needed = file.stat().st_size, max((tensor.offset + tensor.size for tensor in tensors), default=0)
    if needed > size:
        raise ValueError(f"it is cut short: {size:,} of {needed:,} bytes")


def _tensor(name: str, entry: dict[str, Any], file: Path, data: int) -> Tensor:
    (start, stop), shape = entry["data_offsets"], tuple(entry["shape"])
    counts = all(type(number) is int and 0 <= number < 1 << 63 for number in (start, stop, *shape))
    if not counts or stop < start or len(shape) > _MAX_DIMENSIONS or not isinstance(entry["dtype"], str):
        raise ValueError(f"the entry of {name} is damaged")
    return Tensor(name, entry["dtype"], shape, file, data + start, stop - start)


def sized_tensors(file: Path) -> list[Tensor]:
    """Read a file's tensors, and check that each has the bytes that its shape needs."""
    for tensor in (tensors := read_tensors(file)):
        if (bits := _BITS.fullmatch(tensor.dtype)) and math.prod(tensor.shape) * int(bits[1]) != 8 * tensor.size:
            what = f"{tensor.name:.120} has {tensor.size:,} bytes, which do not fit its shape and type"
            raise LanewrightError(what, where=str(file), remedy="download it again")
    return tensors
