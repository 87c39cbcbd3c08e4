"""Look for NaN and infinity, a few megabytes at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from gguf import quants
from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType
from numpy.typing import NDArray

from lanewright.models.safetensors import Tensor
from lanewright.progress import Progress
from lanewright.voice.checkpoint.model import Anomaly, Checkpoint, Severity
from lanewright.voice.words import some

CHUNK_BYTES = 1 << 20  # small enough to stay in the processor's cache
# For each type: its storage, the bits that matter, and the least value of those that is infinity, then NaN.
_FLOATS = {
    "F64": ("<u8", (1 << 63) - 1, 0x7FF << 52, (0x7FF << 52) + 1),
    "F32": ("<u4", 0x7FFFFFFF, 0x7F800000, 0x7F800001),
    "C64": ("<u4", 0x7FFFFFFF, 0x7F800000, 0x7F800001),
    "F16": ("<u2", 0x7FFF, 0x7C00, 0x7C01),
    "BF16": ("<u2", 0x7FFF, 0x7F80, 0x7F81),
    "F8_E5M2": ("u1", 0x7F, 0x7C, 0x7D),
    "F8_E4M3": ("u1", 0x7F, 0x7F, 0x7F),
    "F8_E8M0": ("u1", 0xFF, 0xFF, 0xFF),
}
_CANNOT_BE_NAN = "BOOL I8 I16 I32 I64 U8 U16 U32 U64 F4 F6_E2M3 F6_E3M2".split()
# In a GGUF block only the half-precision scales can be NaN. Other types are decoded whole, which is slower.
SCALE_OFFSETS = {
    **dict.fromkeys(("Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"), (0,)),
    **dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


def scan_weights(checkpoint: Checkpoint, progress: Progress) -> tuple[int, list[Anomaly]]:
    """Read every weight that could be NaN. Return the bytes read, and what was found."""
    nan, infinite, unknown, done = Counter[str](), Counter[str](), list[str](), 0
    tensors = [tensor for tensor in checkpoint.tensors if tensor.dtype not in _CANNOT_BE_NAN]
    total = sum(tensor.size for tensor in tensors)
    for tensor in sorted(tensors, key=lambda tensor: (tensor.file, tensor.offset)):
        try:
            for chunk in _chunks(tensor):
                nans, infinities = _count(tensor.dtype, chunk)
                nan[tensor.name] += nans
                infinite[tensor.name] += infinities
                done += chunk.size
                if done % (64 * CHUNK_BYTES) < chunk.size:
                    progress.step(f"looking for NaN: {done / total:.0%} of {total / 1e9:,.1f} GB")
        except NotImplementedError:
            unknown.append(tensor.name)
    return done, list(_anomalies(checkpoint, +nan, +infinite, unknown))  # the plus drops counts of 0


def _chunks(tensor: Tensor) -> Iterator[NDArray[np.uint8]]:
    """Read a tensor a chunk at a time, as rows of whole blocks."""
    if tensor.dtype in _FLOATS:
        block = np.dtype(_FLOATS[tensor.dtype][0]).itemsize
    elif tensor.dtype in GGMLQuantizationType.__members__:
        block = GGML_QUANT_SIZES[GGMLQuantizationType[tensor.dtype]][1]
    else:
        raise NotImplementedError
    if tensor.size % block:  # safetensors may give a type of its own the name of a GGUF's
        raise NotImplementedError
    step = CHUNK_BYTES // block * block
    with tensor.file.open("rb") as stream:
        stream.seek(tensor.offset)
        for start in range(0, tensor.size, step):
            yield np.frombuffer(stream.read(min(step, tensor.size - start)), np.uint8).reshape(-1, block)


def _count(dtype: str, blocks: NDArray[np.uint8]) -> tuple[int, int]:
    if dtype in SCALE_OFFSETS:
        columns = [offset + byte for offset in SCALE_OFFSETS[dtype] for byte in (0, 1)]
        return _count("F16", np.ascontiguousarray(blocks[:, columns]))
    if dtype not in _FLOATS:
        with np.errstate(all="ignore"):
            values = quants.dequantize(blocks, GGMLQuantizationType[dtype])
        return int(np.isnan(values).sum()), int(np.isinf(values).sum())
    storage, mask, infinity, nan = _FLOATS[dtype]
    bits = blocks.reshape(-1).view(storage) & mask
    if bits.max() < infinity:
        return 0, 0
    nans = int(np.count_nonzero(bits >= nan))
    return nans, int(np.count_nonzero(bits >= infinity)) - nans


def _anomalies(
    checkpoint: Checkpoint, nan: Counter[str], infinite: Counter[str], unknown: list[str]
) -> Iterator[Anomaly]:
    # A single number may be a bound that is meant to be infinite.
    bounds = {tensor.name for tensor in checkpoint.tensors if tensor.shape in ((), (1,))}
    groups: list[tuple[Severity, str, str, dict[str, int]]] = [
        ("error", "nan", "NaN", nan),
        ("warning" if bounds.issuperset(infinite) else "error", "infinity", "infinity", infinite),
    ]
    for severity, kind, label, counts in groups:
        if counts:
            what = f"{len(counts):,} tensors hold {label}: {some([f'{name} ({n:,})' for name, n in counts.items()])}"
            yield Anomaly(severity, kind, what, "export or quantise it again", list(counts))
    if unknown:
        what = f"{len(unknown):,} tensors are of a type that cannot be scanned: {some(unknown)}"
        yield Anomaly("warning", "not-scanned", what, "upgrade Lanewright and the gguf package", unknown, blinds=True)
