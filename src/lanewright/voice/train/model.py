"""Load the base model, put a LoRA on its text layers, and compute its loss."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from lanewright.errors import LanewrightError
from lanewright.voice.train.examples import Example
from lanewright.voice.train.record import TrainingSettings

# Engines take no LoRA on routers or draft heads, and one on experts only in layouts of their own.
_LEFT_ALONE = re.compile(r"(^|\.)(gate|router|\w*experts?(_gate)?|mtp|cross_attn\w*)(\.|$)")
_IN_A_LAYER = re.compile(r"\.\d+\.")
_IGNORED = -100


def choose_device(asked: str) -> tuple[str, Any]:
    """Return the device and the dtype. bfloat16 is only for a GPU: on most CPUs it is twenty times slower."""
    found = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = found if asked == "auto" else f"cuda:{asked}" if asked.isdecimal() else asked
    if not re.fullmatch(r"auto|cpu|\d+", asked) or (asked.isdecimal() and int(asked) >= torch.cuda.device_count()):
        remedy = f"give auto, cpu, or a GPU's number; torch sees {torch.cuda.device_count()}"
        raise LanewrightError(f"there is no device {asked!r}", where="--device", remedy=remedy)
    native = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return device, torch.bfloat16 if native else torch.float32


def text_modules(model: Any) -> list[str]:
    """List the linear text modules by their whole names, since a vision tower has a `q_proj` too."""
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    decoder = set(model.get_decoder().modules())
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, linear)
        and module in decoder
        and _IN_A_LAYER.search(name)
        and not _LEFT_ALONE.search(name)
    ]


def load_base(folder: Path, dtype: Any) -> tuple[Any, Any]:
    """Load the model, as the class that its config names. A text-only class would name modules as no engine does."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    careful = {"trust_remote_code": False, "local_files_only": True}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **careful)
        if getattr(config, "quantization_config", None) or config.is_encoder_decoder:
            raise ValueError("it is quantised, or is not a decoder")
        kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModelForCausalLM)
        model = kind.from_pretrained(folder, dtype=dtype, use_safetensors=True, **careful)
        return model, transformers.AutoTokenizer.from_pretrained(folder, **careful)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        what = f"transformers cannot train this model ({str(error).splitlines()[0][:200]})"
        raise LanewrightError(what, where=str(folder), remedy="give an unquantised text model's safetensors") from error


def adapted(model: Any, modules: list[str], settings: TrainingSettings, base_name: str) -> Any:
    torch.manual_seed(settings.seed)
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=modules,
        task_type="CAUSAL_LM",
    )
    model = peft.get_peft_model(model, config)
    model.peft_config["default"].base_model_name_or_path = base_name
    return model


def summed_loss(model: Any, examples: Sequence[Example], device: str) -> Any:
    """Sum the loss over the examples' answers. Padding goes after each text, where a causal model never reads it."""
    longest = max(len(example.tokens) for example in examples)
    tokens = torch.zeros((len(examples), longest), dtype=torch.long)
    labels = torch.full_like(tokens, _IGNORED)
    for row, example in enumerate(examples):
        end = len(example.tokens)
        tokens[row, :end] = torch.tensor(example.tokens)
        labels[row, example.start : end] = tokens[row, example.start : end]
    first = min(example.start for example in examples)
    # A prompt's logits are never needed. Given a count in place of positions, torch copies the whole output head.
    kept = torch.arange(first - 1, longest, device=device)
    logits = model(input_ids=tokens.to(device), use_cache=False, logits_to_keep=kept).logits[:, -len(kept) : -1]
    return torch.nn.functional.cross_entropy(
        logits.float().flatten(0, 1), labels[:, first:].flatten().to(device), ignore_index=_IGNORED, reduction="sum"
    )
