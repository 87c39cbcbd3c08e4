"""A model's size and geometry, from the disk or from the hub, without fetching or converting its weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lanewright.errors import LanewrightError
from lanewright.models.facts import read_json
from lanewright.models.geometry import Geometry, from_config, from_gguf
from lanewright.models.gguf_metadata import gguf_metadata
from lanewright.models.resolve import Source, expected_model, installed_files, quant_of

_CONVERTED_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "Q8_0": 34 / 32, "Q4_0": 18 / 32}


@dataclass(frozen=True)
class Outline:
    """The bytes of a model's weights, and its geometry."""

    weights: int
    geometry: Geometry


def outline(source: Source, env: Mapping[str, str]) -> Outline:
    files = installed_files(source)
    if files is None:
        from lanewright.models import hub

        with hub.peek(str(source.repo), source.revision, source.choose, env) as (sizes, stream):
            return _read(source, sizes, stream)
    if (converted := Path(expected_model(source).argument)).is_file() and converted != files[0]:
        files = [converted]
    sizes = {file.name: file.stat().st_size for file in files}
    with (files[0].with_name("config.json") if _safetensors(sizes) else files[0]).open("rb") as stream:
        return _read(source, sizes, stream)


def _safetensors(sizes: Mapping[str, int]) -> int:
    return sum(size for name, size in sizes.items() if name.endswith(".safetensors"))


def _read(source: Source, sizes: Mapping[str, int], stream: BinaryIO) -> Outline:
    try:
        if not (weights := _safetensors(sizes)):
            return Outline(sum(sizes.values()), from_gguf(gguf_metadata(stream, source.name)))
        geometry = from_config(read_json(stream, f"{source.name}/config.json"))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise LanewrightError(
            f"{source.name} does not describe its layers in a way that is known ({error!r:.80})",
            remedy="serve it once; plan then uses what was measured",
        ) from error
    if source.form == "gguf":
        weights = int(weights / geometry.value_bytes * _CONVERTED_BYTES.get(quant_of(source), 2))
    return Outline(weights, geometry)
