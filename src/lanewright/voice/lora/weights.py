"""Open a LoRA as peft saves it, without torch. Only safetensors are opened, so nothing is unpickled."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lanewright.errors import LanewrightError
from lanewright.models.digest import digest_of
from lanewright.models.safetensors import Tensor, sized_tensors
from lanewright.progress import Progress
from lanewright.voice.stored import read_json
from lanewright.voice.train.record import (
    RECORD,
    Training,
    checkpoint_name,
    checkpoints,
    read_checkpoint,
    read_training,
)

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_HALF = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])\.weight")
# With these a module's change is more than scale × B × A, which is all that both engines compute alike.
_NOT_PLAIN = ("use_dora", "lora_bias", "rank_pattern", "alpha_pattern", "modules_to_save", "alora_invocation_tokens")
_GIVE = "give a training folder, one of its checkpoints, or another folder that peft saved"


@dataclass(frozen=True)
class Adapter:
    """An opened LoRA: its tensors, its scale, and how it was trained if that is known."""

    folder: Path
    digest: str
    rank: int
    alpha: float  # its scale, times the rank
    base_name: str | None
    modules: Mapping[str, tuple[Tensor, Tensor]]  # A and B
    training: Training | None

    @property
    def _is_checkpoint(self) -> bool:
        return bool(self.training and self.folder.name == checkpoint_name(self.training.evaluations[-1].step))

    @property
    def name(self) -> str:
        folder = self.folder.parent if self._is_checkpoint else self.folder
        return re.sub(r"[^\w.-]+", "-", folder.name, flags=re.ASCII).strip("-.")[:64] or "voice"

    @property
    def label(self) -> str:
        return f"{self.name}/{self.folder.name}" if self._is_checkpoint else self.name


def _chosen(folder: Path, progress: Progress) -> Path:
    """Find the adapter that a path means. A training folder means its checkpoint with the lowest held-out loss."""
    if folder.name in (CONFIG, WEIGHTS):
        return folder.parent
    if (folder / CONFIG).exists() or not (folder / RECORD).exists():
        return folder
    if not (saved := checkpoints(folder)):
        raise LanewrightError("this training has no checkpoint yet", where=str(folder), remedy="resume it")
    best = checkpoint_name(read_checkpoint(saved[-1]).best.step)
    progress.note(f"{folder.name}: taking {best}, which has the lowest held-out loss")
    return folder / best


def _modules(file: Path, rank: int) -> dict[str, tuple[Tensor, Tensor]]:
    halves: dict[str, dict[str, Tensor]] = {}
    for tensor in sized_tensors(file):
        if not (match := _HALF.fullmatch(tensor.name)) or len(tensor.shape) != 2 or 0 in tensor.shape:
            what = f"tensor {tensor.name} is no part of a linear layer's LoRA"
            raise LanewrightError(what, where=str(file), remedy="merge this adapter into its base, and canary that")
        if not np.isfinite(tensor.rows(0, tensor.shape[0])).all():
            raise LanewrightError(f"tensor {tensor.name} is not finite", where=str(file), remedy="train it again")
        halves.setdefault(match[1], {})[match[2]] = tensor
    for name, pair in halves.items():
        if len(pair) != 2 or not pair["A"].shape[0] == pair["B"].shape[1] == rank:
            what = f"{name} lacks an A and a B of rank {rank}, which {CONFIG} gives"
            raise LanewrightError(what, where=str(file), remedy="save the adapter again")
    if not halves:
        raise LanewrightError("this file holds no tensors", where=str(file), remedy="save the adapter again")
    return {name: (pair["A"], pair["B"]) for name, pair in halves.items()}


def _is_number(value: Any, *kinds: type) -> bool:
    return type(value) in kinds and abs(value) < 1 << 31


def open_adapter(path: Path, progress: Progress) -> Adapter:
    folder = _chosen(path.resolve(), progress)
    config = read_json(folder / CONFIG, dict[str, Any], _GIVE)
    rank, alpha = config.get("r", 0), config.get("lora_alpha", "")
    if config.get("peft_type") != "LORA" or not (_is_number(rank, int) and _is_number(alpha, int, float) and rank > 0):
        raise LanewrightError("this is not a LoRA's config", where=str(folder / CONFIG), remedy=_GIVE)
    if extras := [key for key in _NOT_PLAIN if config.get(key)]:
        what = f"only a plain LoRA can be served, and this one uses {', '.join(extras)}"
        raise LanewrightError(what, where=str(folder / CONFIG), remedy="merge it into its base, and canary that")
    if not (folder / WEIGHTS).is_file():
        pickled = any((folder / f"adapter_model.{ending}").exists() for ending in ("bin", "pt"))
        what = "its weights are a pickle, which can run code and is never opened" if pickled else f"it has no {WEIGHTS}"
        raise LanewrightError(what, where=str(folder), remedy="save the adapter as safetensors")
    training = read_training(folder) if (folder / RECORD).exists() else None
    return Adapter(
        folder,
        digest_of([folder / CONFIG, folder / WEIGHTS], progress),
        rank,
        alpha * math.sqrt(rank) if config.get("use_rslora") else alpha,
        base if isinstance(base := config.get("base_model_name_or_path"), str) and base else None,
        _modules(folder / WEIGHTS, rank),
        training if training and len(training.evaluations) > 1 else None,
    )
