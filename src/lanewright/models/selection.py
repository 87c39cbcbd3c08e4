"""Choose, from the names in a repository or folder, the files that make one model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from lanewright.errors import LanewrightError

_PART = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_COMPANION = re.compile(r"mmproj|imatrix|(^|/)(mtp|eagle3|dflash|dspark)-", re.IGNORECASE)
_BITS = re.compile(r"[-_.](?:[IT]?Q|B?F|MXFP)(\d+)\w*(?=(-\d+-of-\d+)?\.gguf$)", re.IGNORECASE)
_USUAL_QUANTS = ("Q4_K_M", "Q8_0")
_MODULE_FILE = re.compile(r"\d+_\w+/(config\.json|model\.safetensors)")  # of sentence-transformers
_SUPPORT_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")


def split_parts(name: str) -> list[str]:
    """Return every part of the GGUF that this name is one part of, first part first."""
    match = _PART.search(name)
    if not match:
        return [name]
    return [_PART.sub(f"-{part:05}-of-{match[2]}", name) for part in range(1, max(1, int(match[2])) + 1)]


def gguf_files(names: Sequence[str], quant: str | None, source: str) -> list[str]:
    """Return the parts of the wanted GGUF, or nothing if there are no GGUFs here."""
    ggufs = [name for name in names if name.lower().endswith(".gguf")]
    models = sorted({split_parts(name)[0] for name in ggufs if not _COMPANION.search(name)})
    if not models:
        return []
    if len(models) == 1 and not quant:
        return split_parts(models[0])
    for wanted in [quant] if quant else _USUAL_QUANTS:
        # Q4_K is not Q4_K_M, and F16 is not BF16.
        tag = re.compile(rf"(^|[-_./]){re.escape(wanted)}($|[-./])", re.IGNORECASE)
        if matching := [name for name in models if tag.search(name)]:
            return split_parts(min(matching, key=len))
    raise LanewrightError(
        f"{source} has no {quant} GGUF" if quant else f"{source} has several GGUFs",
        remedy=f"write {source}:QUANT with one from {', '.join(models[:20])}",
    )


def companion_files(names: Sequence[str], model: str, keyword: str) -> list[str]:
    """Choose as llama.cpp does: the GGUF with this keyword in the nearest folder, and of the nearest precision."""

    def bits(name: str) -> int:
        return int(match[1]) if (match := _BITS.search(name)) else 0

    folders = PurePosixPath(model).parents
    found = [name for name in names if name.endswith(".gguf") and keyword in PurePosixPath(name).name and name != model]
    found = [name for name in found if PurePosixPath(name).parent in folders]
    ranked = sorted(found, key=lambda name: (-name.count("/"), abs(bits(name) - bits(model))))
    return split_parts(ranked[0]) if ranked else []


def safetensors_files(names: Sequence[str], source: str) -> list[str]:
    top = [name for name in names if "/" not in name]
    weights = [name for name in top if name.endswith(".safetensors")]
    # Some repositories hold the same weights twice, once in their maker's own layout.
    weights = [name for name in weights if not name.startswith("consolidated")] or weights
    if not weights:
        raise LanewrightError(f"{source} holds no weights that this engine can load", remedy="check the model's name")
    # Without its modules, an embedding model is silently served with the engine's default pooling.
    modules = sorted(name for name in names if _MODULE_FILE.fullmatch(name))
    return sorted(weights + [name for name in top if name.endswith(_SUPPORT_FILES)]) + modules
