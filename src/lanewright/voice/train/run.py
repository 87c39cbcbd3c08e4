"""`adapter train`: check what can be checked, then start or resume, and plot the loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lanewright.compare.report import svg
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.files import try_lock, write_atomically
from lanewright.models.resolve import locate, resolve_model
from lanewright.models.safetensors import read_tensors
from lanewright.progress import Progress
from lanewright.voice.lora.card import write_card
from lanewright.voice.lora.export import weights_digest
from lanewright.voice.lora.weights import CONFIG, open_adapter
from lanewright.voice.pairs.folder import Pairs
from lanewright.voice.pairs.make import require_clean
from lanewright.voice.stored import as_document, read_json, require_own_folder, write_record
from lanewright.voice.train import record as stored
from lanewright.voice.train.record import (
    Evaluation,
    TrainedBase,
    TrainedOn,
    Training,
    TrainingSettings,
    checkpoint_name,
    checkpoints,
)

_EXTRA = ("torch", "transformers", "peft")
_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class _Pointers:
    """The keys of a config or an index that send transformers to a file of weights."""

    transformers_weights: str | None = None
    weight_map: dict[str, str] = field(default_factory=dict)


def require_extra() -> None:
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        remedy = "run `pip install '.[train]'` in Lanewright's folder"
        raise LanewrightError(f"training needs the train extra, and lacks {', '.join(missing)}", remedy=remedy)


def check_weights(folder: Path) -> None:
    """Refuse weights that are not safetensors: transformers unpickles any other file that a folder points it to."""
    remedy = "give a whole model, saved as safetensors"
    if (folder / CONFIG).exists():
        raise LanewrightError("this folder holds an adapter", where=str(folder), remedy=remedy)
    named = [read_json(folder / "config.json", _Pointers, remedy).transformers_weights or _INDEX]
    if named[0].endswith(".safetensors.index.json"):
        index = folder / named[0]
        named = list(read_json(index, _Pointers, remedy).weight_map.values()) if index.exists() else []
    if other := [name for name in named if not name.endswith(".safetensors")]:
        what = f"it keeps weights in {other[0]!r:.80}, which may be a pickle and is never opened"
        raise LanewrightError(what, where=str(folder), remedy=remedy)
    for file in folder.glob("[!.]*.safetensors"):
        read_tensors(file)  # for a plain message, if it is cut short


def _base(name: str, progress: Progress) -> tuple[Path, TrainedBase]:
    """Fetch and check the base model. `name` may be a lane file, which stands for its model."""
    lane = load_lane(Path(name)) if name.lower().endswith((".yaml", ".yml")) else None
    source = locate(lane.model if lane else name, "safetensors", lane.folder if lane else Path.cwd())
    if source.quant:  # a GGUF that is converted from these weights
        source = locate(source.name.replace(f":{source.quant}", ""), "safetensors", lane.folder if lane else Path.cwd())
    folder = Path(resolve_model(source, lane.env if lane else {}, progress).argument)
    if not folder.is_dir():
        remedy = "give the hub id or the folder of the safetensors that it was made from"
        raise LanewrightError("one file, such as a GGUF, cannot be trained", where=str(folder), remedy=remedy)
    check_weights(folder)
    return folder, TrainedBase(source.name, weights_digest(list(folder.iterdir()), progress))


def _decisive(record: Training) -> dict[str, Any]:
    settings = {f"--{name.replace('_', '-')}": value for name, value in as_document(record.settings).items()}
    return {"the base": record.base.digest, "the pairs": record.pairs.digest, **settings}


def _so_far(out: Path, wanted: Training) -> Training:
    if not (saved := checkpoints(out)):
        return wanted
    record = stored.read_checkpoint(saved[-1])
    was, now = _decisive(record), _decisive(wanted)
    if other := [f"{name} {was[name]}" if name[0] == "-" else name for name in was if was[name] != now[name]]:
        what = f"this folder holds a training that differs in {', '.join(other)}"
        raise LanewrightError(what, where=str(out), remedy="repeat its command to resume it, or give another --out")
    return record


def train(
    pairs: Pairs, base: str, out: Path, settings: TrainingSettings, device: str, corpus: Path | None, progress: Progress
) -> dict[str, Any]:
    require_own_folder(out, stored.RECORD)
    if (out / CONFIG).exists():
        raise LanewrightError("this folder is an adapter", where=str(out), remedy="to resume, give the one above it")
    progress.step("running the leak gate")
    require_clean(pairs, corpus)
    require_extra()
    folder, described = _base(base, progress)
    manifest = pairs.manifest
    data = TrainedOn(
        str(pairs.path.absolute()), manifest.digest, len(pairs.train), manifest.labelled_by, manifest.settings
    )

    def saved(record: Training) -> None:
        write_record(out / stored.RECORD, record)
        write_atomically(out / stored.PLOT, loss_plot(record.evaluations))
        write_card(open_adapter(out / checkpoint_name(record.evaluations[-1].step), progress), progress)

    out.mkdir(parents=True, exist_ok=True)
    with try_lock(out) as lock:
        if lock is None:
            raise LanewrightError("another command is training here", where=str(out), remedy="wait for it")
        record = _so_far(out, Training(stored.FORMAT_VERSION, described, manifest.corpus, data, settings))
        done = record.evaluations[-1].step if record.evaluations else 0
        if done:
            progress.note(f"resuming after step {done}" if done < settings.steps else "this training has finished")
            saved(record)
        else:
            write_record(out / stored.RECORD, record)
        if done < settings.steps:
            progress.step("importing torch")
            import torch

            from lanewright.voice.train.loop import Trainer

            try:
                Trainer(folder, record, device, progress).train(pairs, out, saved)
            except torch.OutOfMemoryError:
                remedy = "stop what else uses it, or lower --batch or --max-tokens"
                raise LanewrightError("the GPU ran out of memory", remedy=remedy) from None
    record = stored.read_training(out)
    return as_document(record) | {
        "path": str(out.absolute()),
        "resumed_after_step": done or None,
        "checkpoints": [str(path.absolute()) for path in checkpoints(out)],
        "best": str(out.absolute() / checkpoint_name(record.best.step)),
        "plot": str(out.absolute() / stored.PLOT),
    }


def loss_plot(evaluations: Sequence[Evaluation]) -> str:
    held_out = [svg.Point(each.step, each.held_out_loss) for each in evaluations]
    base = [svg.Point(each.step, evaluations[0].held_out_loss) for each in evaluations]
    training = [svg.Point(each.step, each.training_loss) for each in evaluations]
    series = [
        svg.Series("held out", held_out),
        svg.Series("training", training, svg.GREY),
        svg.Series("held out, base model", base, svg.GREY, dashed=True),
    ]
    return str(svg.lines(svg.Axis("loss, nats per token", zero=False), svg.Axis("step", whole=True), series))
