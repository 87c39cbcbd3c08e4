"""Run the training steps, and save checkpoints. Not with transformers' Trainer, which resumes from pickles."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.files import replacing
from lanewright.models.safetensors import read_tensors
from lanewright.progress import Progress
from lanewright.voice.lora.weights import WEIGHTS
from lanewright.voice.pairs.folder import Pairs
from lanewright.voice.stored import write_record
from lanewright.voice.train.examples import Example, batch_at, encode, passes
from lanewright.voice.train.model import adapted, choose_device, load_base, summed_loss, text_modules
from lanewright.voice.train.record import OPTIMISER, RECORD, Evaluation, Training, TrainingSettings, checkpoint_name

_GPU_PASS_TOKENS = 4096  # a CPU gains nothing from a batch, and would pay for its padding


def rate_at(step: int, settings: TrainingSettings) -> float:
    warm = max(1, round(settings.warm_up_share * settings.steps))
    if step <= warm:
        return settings.learning_rate * step / warm
    return settings.learning_rate * (0.55 + 0.45 * math.cos(math.pi * (step - warm) / (settings.steps - warm)))


class Trainer:
    """Trains one LoRA, from the start or from a checkpoint."""

    def __init__(self, base: Path, record: Training, device: str, progress: Progress) -> None:
        self.settings, self._progress = record.settings, progress
        self._device, dtype = choose_device(device)
        self._room = 0 if self._device == "cpu" else _GPU_PASS_TOKENS
        progress.step(f"loading {record.base.name}")
        model, self._tokenizer = load_base(base, dtype)
        if not (modules := text_modules(model)):
            raise LanewrightError("this model has no text layers that a LoRA can adapt", where=str(base))
        if self._room and model.supports_gradient_checkpointing:
            model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        self._model = adapted(model, modules, self.settings, record.base.name).to(self._device)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=self.settings.weight_decay)
        machine = {"device": self._device, "dtype": str(dtype).removeprefix("torch.")}
        machine |= {library.__name__: str(library.__version__) for library in (torch, transformers, peft)}
        self.record = replace(record, machine=machine, modules=modules)
        progress.note(f"adapting {len(modules)} modules on {self._device}, in {machine['dtype']}")

    def _resume(self, checkpoint: Path) -> None:
        for name in (WEIGHTS, OPTIMISER):
            read_tensors(checkpoint / name)  # for a plain message, if it is cut short
        peft.set_peft_model_state_dict(self._model, load_file(checkpoint / WEIGHTS))
        state: dict[int, dict[str, Any]] = {}
        for key, tensor in load_file(checkpoint / OPTIMISER).items():
            number, _, name = key.partition(".")
            state.setdefault(int(number), {})[name] = tensor
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})

    def _save(self, out: Path, step: int) -> None:
        state = self._optimiser.state_dict()["state"]
        tensors = {f"{number}.{name}": tensor for number, each in state.items() for name, tensor in each.items()}
        paths.require_space(out, 2 * sum(tensor.nbytes for tensor in tensors.values()), "a checkpoint")
        for stale in out.glob("step-*.partial"):  # left by a kill
            shutil.rmtree(stale)
        with replacing(saved := out / checkpoint_name(step)) as partial:
            self._model.save_pretrained(partial, save_embedding_layers=False)
            (partial / "README.md").unlink(missing_ok=True)  # peft's blank form
            save_file(tensors, partial / OPTIMISER)
            write_record(partial / RECORD, self.record)
        for old in set(out.glob(f"step-*/{OPTIMISER}")) - {saved / OPTIMISER}:
            old.unlink()

    def _held_out_loss(self, examples: Sequence[Example]) -> float:
        self._model.eval()
        total, done = 0.0, 0
        with torch.no_grad():
            for group in passes(examples, self._room):
                self._progress.step(f"held-out loss: {done} of {len(examples)} passages")
                total, done = total + summed_loss(self._model, group, self._device).item(), done + len(group)
        return _finite(total / sum(example.learnt for example in examples))

    def _step(self, batch: Sequence[Example], step: int) -> float:
        self._model.train()
        torch.manual_seed(self.settings.seed * 1_000_003 + step)  # for dropout
        learnt, total = sum(example.learnt for example in batch), 0.0
        for group in passes(batch, self._room):
            loss = summed_loss(self._model, group, self._device) / learnt
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(self._weights, self.settings.gradient_clip)
        self._optimiser.param_groups[0]["lr"] = rate_at(step, self.settings)
        self._optimiser.step()
        self._optimiser.zero_grad()
        return _finite(total)

    def _examples(self, pairs: Pairs) -> tuple[list[Example], list[Example]]:
        most = self.settings.max_tokens
        self._progress.step("tokenising the pairs")
        examples = encode(pairs.train, self._tokenizer, most)
        held_out = encode(pairs.prompts[: self.settings.eval_examples], self._tokenizer, most)
        if not (examples and held_out):
            raise LanewrightError(f"no example fits in {most} tokens", remedy="raise --max-tokens")
        if left_out := len(pairs.train) - len(examples):
            self._progress.warn(f"{left_out:,} of {len(pairs.train):,} examples exceed --max-tokens, and are left out")
        return examples, held_out

    def train(self, pairs: Pairs, out: Path, saved: Callable[[Training], None]) -> None:
        settings, (examples, held_out) = self.settings, self._examples(pairs)
        if self.record.evaluations:
            self._resume(out / checkpoint_name(self.record.evaluations[-1].step))
        else:  # a new LoRA adds nothing, so this is the base model's loss
            self.record = replace(self.record, evaluations=[Evaluation(0, self._held_out_loss(held_out), None, 0, 0)])
            self._progress.note(f"step 0: held-out loss {self.record.evaluations[0].held_out_loss:.4f}")
        last, started, losses = self.record.evaluations[-1], time.monotonic(), list[float]()
        tokens = last.training_tokens
        for step in range(last.step + 1, settings.steps + 1):
            batch = batch_at(examples, step, settings.batch, settings.seed)
            losses.append(self._step(batch, step))
            tokens, seconds = tokens + sum(len(example.tokens) for example in batch), time.monotonic() - started
            left = seconds / (step - last.step) * (settings.steps - step) / 60
            rate = (tokens - last.training_tokens) / seconds
            self._progress.step(
                f"step {step} of {settings.steps}: loss {losses[-1]:.3f}, {rate:,.0f} tokens/s, {left:.0f} min left"
            )
            if step % settings.save_every == 0 or step == settings.steps:
                loss = self._held_out_loss(held_out)
                spent = round(last.training_seconds + seconds, 1)
                found = Evaluation(step, loss, sum(losses) / len(losses), tokens, spent)
                self.record, losses = replace(self.record, evaluations=[*self.record.evaluations, found]), []
                self._save(out, step)
                saved(self.record)
                self._progress.note(f"step {step}: held-out loss {loss:.4f}")


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise LanewrightError("the loss is not finite", remedy="lower --learning-rate; the checkpoints so far are kept")
    return loss
