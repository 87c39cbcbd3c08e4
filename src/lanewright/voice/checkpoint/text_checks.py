"""What has changed in the config, the tokenizer and the chat template."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from lanewright.voice.checkpoint.model import Anomaly, Checkpoint, some

_VOCABULARIES = {"vocabulary", "tokens", "tokenizer.model", "tekken.json", "tiktoken.model"}
_TOKENISING = _VOCABULARIES | {"merges", "added tokens", "pre", "model", "token_type", "add_bos_token", "add_eos_token"}
_NOT_WORTH_SAYING = ("transformers_version", "_name_or_path", "_from_model_config")
_BEHAVIOUR = (
    "max_position_embeddings",
    "context_length",
    "rope",
    "sliding_window",
    "eos_token",
    "experts_per_tok",
    "expert_used",
)
_DIFF_LINES = 60
_LONGEST_TEMPLATE = 2000  # lines that are compared one by one


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[dict[str, Any]]:
    pairs = ((key, _plain(old.get(key)), _plain(new.get(key))) for key in sorted({*old, *new}))
    changed = ((key, a, b) for key, a, b in pairs if a != b and not key.endswith(_NOT_WORTH_SAYING))
    return [{"setting": key, "baseline": a, "candidate": b} for key, a, b in changed]


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def config(baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    if baseline.architecture and not candidate.architecture and not candidate.missing_files:
        yield Anomaly("error", "config", "the config is missing, or names no architecture", "copy the baseline's")
    told = [
        f"{each['setting']} {each['baseline']} → {each['candidate']}"
        for each in changes(baseline.config, candidate.config)
        if None not in each.values() and any(word in each["setting"] for word in _BEHAVIOUR)
    ]
    if told:
        yield Anomaly("warning", "config", f"settings that shape its answers have changed: {some(told)}", "check each")


def truncation(baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    old, new = baseline.tokenizer, candidate.tokenizer
    if cut := new.get("truncation"):
        same, length = cut == old.get("truncation"), cut.get("max_length") if isinstance(cut, dict) else cut
        yield Anomaly(
            "warning" if same else "error",
            "tokenizer-truncation",
            f"tokenizer.json has truncation baked in, at {length!s:.20} tokens" + (", as the baseline's has" * same),
            'calibration leaves it there, and longer prompts may be cut; set "truncation" to null',
        )
    if new.get("padding") and new["padding"] != old.get("padding"):
        yield Anomaly("warning", "tokenizer-padding", "tokenizer.json has padding baked in", 'set "padding" to null')
    for key in ("model_max_length", "max_length"):
        before, after = old.get(key, float("inf") if key == "max_length" else None), new.get(key)
        if isinstance(before, int | float) and isinstance(after, int | float) and after < before:
            what = f"tokenizer_config.json limits {key} to {after}, which the baseline's does not"
            yield Anomaly("warning", "tokenizer-truncation", what, "restore the baseline's value")


def tokenizer(baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    old, new = baseline.tokenizer, candidate.tokenizer
    if _VOCABULARIES & old.keys() and not _VOCABULARIES & new.keys():
        yield Anomaly("error", "tokenizer", "the tokenizer is missing", "copy the baseline's tokenizer files")
        return
    changed = [key for each in changes(old, new) if (key := each["setting"]) in old and key in new]
    if keys := [key for key in changed if key in _TOKENISING or key.startswith(("bos_", "eos_", "eot_"))]:
        what = f"the tokenizer differs in {some(keys, 6)}"
        yield Anomaly("warning", "tokenizer", what, "unless that was meant, copy the baseline's tokenizer", keys)


def templates(baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    for name, old in baseline.templates.items():
        label = "the chat template" if name == "default" else f"the chat template {name!r:.40}"
        if name not in candidate.templates:
            yield Anomaly("error", "template", f"{label} is lost", "copy the baseline's")
        elif _lines(old) != _lines(candidate.templates[name]):
            yield Anomaly(
                "warning", "template", f"{label} has changed", "read the difference, which changes every prompt"
            )


def template_diff(baseline: Checkpoint, candidate: Checkpoint) -> list[str]:
    lines: list[str] = []
    for name in sorted({*baseline.templates, *candidate.templates}):
        old, new = (_lines(side.templates.get(name, ""))[:_LONGEST_TEMPLATE] for side in (baseline, candidate))
        lines += difflib.unified_diff(old, new, f"baseline {name}", f"candidate {name}", n=0, lineterm="")
    return lines[:_DIFF_LINES]


def _lines(template: str) -> list[str]:
    return template.removesuffix("\n").split("\n") if template else []  # Jinja drops one last newline
