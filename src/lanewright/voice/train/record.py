"""What a training folder and each of its checkpoints say of how they were made."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.voice.pairs.folder import BeatWriter, Origin, PairSettings
from lanewright.voice.stored import Versioned, read_record

FORMAT_VERSION = 1
RECORD, OPTIMISER, PLOT = "training.json", "optimiser.safetensors", "loss.svg"


@dataclass(frozen=True)
class TrainingSettings:
    """The options and constants of a training. They must be the same to resume it."""

    steps: int
    save_every: int
    batch: int
    learning_rate: float
    rank: int
    alpha: float
    dropout: float
    max_tokens: int
    eval_examples: int
    seed: int
    # Not options, but part of what was done.
    optimiser: str = "AdamW"
    schedule: str = "linear warm-up, then cosine to a tenth"
    warm_up_share: float = 0.05
    weight_decay: float = 0.0
    gradient_clip: float = 1.0


@dataclass(frozen=True)
class Evaluation:
    """The losses at one step, in nats per token of the author's text. Step 0 is the base model."""

    step: int
    held_out_loss: float
    training_loss: float | None
    training_tokens: int  # so far
    training_seconds: float


@dataclass(frozen=True)
class TrainedBase:
    """The model that an adapter was trained on."""

    name: str
    digest: str | None  # of its weights


@dataclass(frozen=True)
class TrainedOn:
    """The pairs that an adapter was trained on."""

    path: str
    digest: str
    examples: int
    labelled_by: BeatWriter | None
    settings: PairSettings


@dataclass(frozen=True)
class Training(Versioned):
    """The contents of `training.json`: what was trained, how, and the losses so far."""

    base: TrainedBase
    corpus: Origin
    pairs: TrainedOn
    settings: TrainingSettings
    machine: dict[str, str] | None = None  # device, dtype, and the libraries' versions
    modules: list[str] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)

    @property
    def best(self) -> Evaluation:
        return min(self.evaluations[1:], key=lambda each: each.held_out_loss)


def read_training(folder: Path) -> Training:
    return read_record(folder / RECORD, Training, FORMAT_VERSION, "`lanewright adapter train` writes it")


def read_checkpoint(folder: Path) -> Training:
    """Read a checkpoint's record, which must hold the base model's loss and its own."""
    if len((record := read_training(folder)).evaluations) < 2:
        remedy = "delete this checkpoint, or give another"
        raise LanewrightError("this record lacks its losses", where=str(folder / RECORD), remedy=remedy)
    return record


def checkpoint_name(step: int) -> str:
    return f"step-{step:06}"


def checkpoints(folder: Path) -> list[Path]:
    """List a training's checkpoints, oldest first. One is whole from the moment that it has its name."""
    return sorted((path for path in folder.glob("step-*") if path.name[5:].isdecimal()), key=lambda p: int(p.name[5:]))
