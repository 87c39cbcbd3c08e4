"""Read the files beside a safetensors model: its config, quantisation, tokenizer and chat template."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.files import decode
from lanewright.models.facts import MAX_JSON_BYTES, parse_json
from lanewright.voice.checkpoint.model import Checkpoint

MAX_DEPTH = 32
# What compressed-tensors, AWQ, FP8, bitsandbytes, ModelOpt and Quark call the modules that they left alone.
_IGNORE_KEYS = (
    "ignore",
    "modules_to_not_convert",
    "ignored_layers",
    "llm_int8_skip_modules",
    "exclude_modules",
    "exclude",
)
_DRAFT_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", "mtp_num_layers")
_OTHER_CONFIGS = ("generation_config", "preprocessor_config", "adapter_config")
_TOKENIZER_SETTINGS = """bos_token eos_token pad_token unk_token add_bos_token add_eos_token model_max_length max_length
tokenizer_class""".split()


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise LanewrightError(f"the file is larger than {MAX_JSON_BYTES >> 20} MiB", where=str(path), remedy="check it")
    return path.read_bytes()


def read_object(path: Path) -> dict[str, Any]:
    """Read a JSON object, which is empty if there is no such file."""
    if not path.is_file():
        return {}
    raw = read_bytes(path)
    if raw.startswith(b"version https://git-lfs"):
        raise LanewrightError("this is a Git LFS pointer", where=str(path), remedy="run `git lfs pull`")
    try:
        value = parse_json(raw, parse_constant=str)  # configs do hold Infinity, which JSON output cannot
    except (ValueError, RecursionError) as error:
        what = f"this JSON is cut short or damaged ({error!s:.80})"
        raise LanewrightError(what, where=str(path), remedy="download it again") from error
    if not isinstance(value, dict):
        raise LanewrightError("this is not a JSON object", where=str(path), remedy="download it again")
    return value


def read_sidecars(folder: Path, checkpoint: Checkpoint) -> None:
    try:
        _read_config(folder, checkpoint)
        _read_tokenizer(folder, checkpoint)
    except (TypeError, AttributeError, LookupError, RecursionError) as error:
        what = f"its config or tokenizer is not laid out as transformers writes them ({error!r:.80})"
        raise LanewrightError(what, where=str(folder), remedy="download it again") from error


def _read_config(folder: Path, checkpoint: Checkpoint) -> None:
    config = read_object(folder / "config.json")
    text = config.get("text_config") or config.get("llm_config") or {}
    quantisation = (
        config.pop("quantization_config", None)
        or text.pop("quantization_config", None)
        or config.pop("compression_config", None)
        or read_object(folder / "quantize_config.json")
    )
    if optimised := read_object(folder / "hf_quant_config.json").get("quantization"):
        quantisation = {"quant_method": "modelopt"} | optimised | quantisation
    ignore = {str(name) for key in _IGNORE_KEYS for name in _listed(quantisation.pop(key, None))}
    if isinstance(rules := quantisation.get("dynamic"), dict):  # GPTQModel's
        ignore |= {f"re:{rule[2:]}" for rule in rules if rule.startswith("-:")}
    checkpoint.ignore = sorted(ignore)
    checkpoint.method = str(quantisation.get("quant_method", "unnamed")) if quantisation or ignore else None

    own = config | text
    checkpoint.architecture = (
        ", ".join(map(str, _listed(config.get("architectures") or config.get("model_type")))) or None
    )
    checkpoint.layers = layers if isinstance(layers := own.get("num_hidden_layers"), int) else None
    if config.get("vision_config") and not config.get("language_model_only"):
        checkpoint.declares.add("vision")
    if any(own.get(key) for key in _DRAFT_KEYS):
        checkpoint.declares.add("draft")
    if "torch_dtype" in config:  # transformers has renamed it
        config.setdefault("dtype", config.pop("torch_dtype"))
    others = {name: read_object(folder / f"{name}.json") for name in _OTHER_CONFIGS}
    checkpoint.config = dict(_flat(config | {"quantization_config": quantisation} | others, "", folder))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _flat(value: Any, key: str, folder: Path, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise LanewrightError(f"its config is nested more than {MAX_DEPTH} deep", where=str(folder), remedy="check it")
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else name, folder, depth + 1)
    elif value is not None:
        yield key, value


def _read_tokenizer(folder: Path, checkpoint: Checkpoint) -> None:
    fast, settings = read_object(folder / "tokenizer.json"), read_object(folder / "tokenizer_config.json")
    model = fast.get("model") or {}
    vocabulary = model.get("vocab") or read_object(folder / "vocab.json")
    # The same merges are saved as "a b" or as ["a", "b"], by the library's version.
    merges = [" ".join(pair) if isinstance(pair, list) else pair for pair in model.get("merges") or []]
    facts = {
        "vocabulary": _summary(vocabulary),
        "merges": _summary(merges),
        "added tokens": _summary({each.get("content"): each.get("id") for each in fast.get("added_tokens") or []}),
        **{key: fast.get(key) for key in ("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor")},
    }
    for key in _TOKENIZER_SETTINGS:
        facts[key] = value.get("content") if isinstance(value := settings.get(key), dict) else value
    for name in ("tokenizer.model", "tekken.json", "tiktoken.model"):
        if (folder / name).is_file():
            facts[name] = hashlib.sha256(read_bytes(folder / name)).hexdigest()[:12]
    checkpoint.tokenizer = {key: value for key, value in facts.items() if value is not None}

    given = settings.get("chat_template") or read_object(folder / "chat_template.json").get("chat_template") or []
    named = [{"name": "default", "template": given}] if isinstance(given, str) else given
    checkpoint.templates = {str(each["name"]): str(each["template"]) for each in named}
    for file in (folder / "chat_template.jinja", *sorted(folder.glob("additional_chat_templates/*.jinja"))):
        if file.is_file():
            raw = read_bytes(file)
            text = (decode(raw) or raw.decode(errors="replace")).replace("\r\n", "\n")
            checkpoint.templates["default" if file.parent == folder else file.stem] = text


def _summary(items: Any) -> str | None:
    digest = hashlib.sha256(json.dumps(items, sort_keys=True).encode()).hexdigest()
    return f"{len(items):,} items, {digest[:12]}" if items else None
