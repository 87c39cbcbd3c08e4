"""Read safetensors files a few rows at a time, so that memory does not grow with the model."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lanewright.errors import LanewrightError

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
# numpy has no bfloat16, which is the upper half of a float32.
_STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path
    offset: int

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
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            if length > min(size, MAX_HEADER_BYTES):
                raise ValueError("its header is longer than the file")
            header = json.loads(stream.read(length))
        header.pop("__metadata__", None)
        if any(8 + length + entry["data_offsets"][1] > size for entry in header.values()):
            raise ValueError("it is cut short")
        return [
            Tensor(name, entry["dtype"], tuple(entry["shape"]), file, 8 + length + entry["data_offsets"][0])
            for name, entry in header.items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LanewrightError(
            f"{file} is not a whole safetensors file ({error})", remedy="download it again"
        ) from error
