"""Read a safetensors header, and check that each tensor has the bytes that its shape needs."""

from __future__ import annotations

import math
import re
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.models.safetensors import Tensor, read_tensors

_BITS = re.compile(r"(?:B?F|[IUC])(\d{1,3})(?:_\w+)?")


def sized_tensors(file: Path) -> list[Tensor]:
    for tensor in (tensors := read_tensors(file)):
        if (bits := _BITS.fullmatch(tensor.dtype)) and math.prod(tensor.shape) * int(bits[1]) != 8 * tensor.size:
            what = f"{tensor.name:.120} has {tensor.size:,} bytes, which do not fit its shape and type"
            raise LanewrightError(what, where=str(file), remedy="download it again")
    return tensors
