"""What is known of a checkpoint without reading its weights, whatever its format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lanewright.models.safetensors import Tensor

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Anomaly:
    severity: Severity
    kind: str
    cause: str
    remedy: str | None = None
    names: Sequence[str] = ()  # of the tensors or files
    blinds: bool = False  # it keeps the comparison from showing a fault, so that nothing can pass


@dataclass
class Checkpoint:
    path: Path
    format: Literal["safetensors", "gguf"]
    files: list[Path] = field(default_factory=list)
    tensors: list[Tensor] = field(default_factory=list)
    missing_files: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # tensors that the index puts in a missing file
    faults: list[Anomaly] = field(default_factory=list)  # of how it is laid out
    architecture: str | None = None
    layers: int | None = None  # of the text model, without a draft head's
    declares: set[str] = field(default_factory=set)  # the parts that its config promises
    config: dict[str, Any] = field(default_factory=dict)  # nested keys are joined with dots
    method: str | None = None  # of quantisation
    ignore: list[str] = field(default_factory=list)
    tokenizer: dict[str, Any] = field(default_factory=dict)
    templates: dict[str, str] = field(default_factory=dict)


def some(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(name[:120] for name in names[:shown]) + (
        f" and {len(names) - shown:,} more" if len(names) > shown else ""
    )
