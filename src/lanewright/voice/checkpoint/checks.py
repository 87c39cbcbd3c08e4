"""What a candidate has lost or had done to it: in its tensors, its config, its tokenizer and its chat template."""

from __future__ import annotations

import difflib
import fnmatch
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from lanewright.config.diff import diff
from lanewright.voice.checkpoint.model import Anomaly, Checkpoint, Severity, Weight, experts_block, family_of
from lanewright.voice.words import some

MAX_PATTERNS = 2000
_LONGEST_PATTERN = 300  # of a pattern, and of a name that one is tried on
# A repeated group, or many repeats in a row, can take for ever to fail.
_MAY_NOT_END = re.compile(r"\)[*+{]|(?:\.[*+].*){4}|(?:[*+?{].*){9}")

Weights = Mapping[str, Weight]
_PARTS = {"vision": "vision tower", "audio": "audio tower", "draft": "draft head"}
_COPY = "load the model with its full class before quantising, or copy these tensors from the baseline"
_HEADS = ("lm_head.weight", "output.weight")
_EMBEDDINGS = (*_HEADS, "embed_tokens.weight", "token_embd.weight")
_ALL_LINEAR = ("compressed-tensors", "modelopt")  # these quantise whatever their list does not name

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


class IgnoreList:
    """The names and patterns of the modules that a quantisation says it left alone."""

    def __init__(self, entries: list[str], method: str | None) -> None:
        # compressed-tensors matches whole names. The others also match a part of one.
        self._whole = method == "compressed-tensors"
        self._names = {entry for entry in entries if not entry.startswith("re:") and "*" not in entry}
        self._patterns: list[re.Pattern[str]] = []
        self.untried: list[str] = []
        for entry in entries:
            if entry not in self._names:
                self._add(entry)

    def _add(self, entry: str) -> None:
        is_regex = entry.startswith("re:")
        if (
            len(self._patterns) >= MAX_PATTERNS
            or len(entry) > _LONGEST_PATTERN
            or (is_regex and _MAY_NOT_END.search(entry))
        ):
            self.untried.append(entry)
            return
        try:
            with warnings.catch_warnings(action="ignore"):  # of what a later Python may make of "[["
                self._patterns.append(re.compile(entry[3:] if is_regex else fnmatch.translate(entry)))
        except (re.error, ValueError, OverflowError):
            self.untried.append(entry)

    def names(self, module: str) -> bool:
        return module in self._names

    def covers(self, module: str) -> bool:
        module = module[:_LONGEST_PATTERN]
        if self.names(module) or any(pattern.match(module) for pattern in self._patterns):
            return True
        words = [] if self._whole else module.split(".")
        return any(".".join(words[a:b]) in self._names for a in range(len(words)) for b in range(a + 1, len(words) + 1))


def routers(a: Weights, b: Weights) -> Iterator[Anomaly]:
    found = [weight for weight in b.values() if weight.is_router]
    if quantised := [weight for weight in found if weight.quantised]:
        names, types = [weight.module for weight in quantised], ", ".join(sorted({w.dtype for w in quantised}))
        also = " (so are the baseline's)" if any(w.is_router and w.quantised for w in a.values()) else ""
        families = some(sorted({family_of(name) for name in names}))
        yield Anomaly(
            "error",
            "quantised-router",
            f"{len(names)} of {len(found)} MoE routers are quantised, as {types}{also}: {some(names)}",
            f"a small error there sends tokens to other experts; quantise again, leaving out {families}",
            names,
        )


def quantisation(b: Weights, candidate: Checkpoint) -> Iterator[Anomaly]:
    """Compare what the config says was quantised with what was."""
    found = [weight for weight in b.values() if weight.is_router]
    scaled = any(weight.quantised and weight.pieces[1:] for weight in b.values())
    if scaled and not candidate.method:
        what = "weights are stored quantised, but the config does not say how"
        yield Anomaly("warning", "config", what, "restore its quantization_config, or an engine will misread them")
    ignore = IgnoreList(candidate.ignore, candidate.method)
    if ignore.untried:
        what = f"these patterns of the ignore list are invalid or too involved to try: {some(ignore.untried)}"
        yield Anomaly("warning", "ignore-list", what, "check them by eye", ignore.untried)
    elif candidate.method in _ALL_LINEAR and (
        unlisted := [w.module for w in found if w.pieces and not w.quantised and not ignore.covers(w.module)]
    ):
        what = f"{len(unlisted)} MoE routers are not quantised, but the ignore list leaves them out: {some(unlisted)}"
        yield Anomaly("warning", "router-not-ignored", what, "add them, or an engine may expect them packed", unlisted)
    if listed := [w.module for w in b.values() if w.quantised and ignore.names(w.module)]:
        what = f"the ignore list names {len(listed)} modules that are stored quantised: {some(listed)}"
        yield Anomaly("error", "ignore-list", what, "take the config and the weights from the same run", listed)


def lost_parts(a: Weights, b: Weights, baseline: Checkpoint, candidate: Checkpoint) -> Iterator[Anomaly]:
    for part, label in _PARTS.items():
        theirs, kind = [weight.name for weight in a.values() if weight.part == part], f"lost-{label.replace(' ', '-')}"
        if any(weight.part == part for weight in b.values()):
            blocks = _expert_blocks(b)
            lost = [
                w.name for key, w in a.items() if w.part == part and key not in b and experts_block(key) not in blocks
            ]
            if lost and baseline.format == candidate.format:
                what = f"{len(lost):,} of the {label}'s {len(theirs):,} tensors are lost: {some(lost)}"
                yield Anomaly("error", kind, what, _COPY, lost)
        elif theirs and part != "draft" and candidate.format != baseline.format == "safetensors":
            what = f"the {label} is not in this GGUF; llama.cpp keeps it in an mmproj file"
            yield Anomaly("warning", kind, what, "give a folder that holds both files", theirs)
        elif theirs:
            what = f"the {label} is lost: the baseline has {len(theirs):,} tensors of it, such as {theirs[0]:.120}"
            yield Anomaly("error", kind, what, _COPY, theirs)
        elif part in candidate.declares:
            # A model runs without its draft head, and some are published so.
            severity: Severity = "warning" if part == "draft" else "error"
            what = f"the config declares a {label}, but no tensor belongs to one; the baseline has none either"
            yield Anomaly(severity, kind, what, "compare with the original model")


def _expert_blocks(weights: Weights) -> set[str]:
    return {block for key in weights if (block := experts_block(key)) is not None}


def lost_tensors(a: Weights, b: Weights, candidate: Checkpoint, severity: Severity) -> Iterator[Anomaly]:
    missing = [key for key, weight in a.items() if weight.part == "text" and key not in b]
    extra = [key for key in b if key not in a]
    refitted = {experts_block(key) for key in missing} & {experts_block(key) for key in extra} - {None}
    if refitted:
        yield Anomaly("info", "experts", f"the experts of {len(refitted)} layers are stored in another layout")
    tied = candidate.format == "gguf" or any(
        k.endswith("tie_word_embeddings") and v for k, v in candidate.config.items()
    )
    if heads := [key for key in missing if key in _HEADS and tied]:
        what = f"{a[heads[0]].name} is gone, so the embedding serves as the output layer"
        yield Anomaly("warning", "tied-head", what, "that is right only if the baseline's two are equal")
    if lost := [a[key].name for key in missing if experts_block(key) not in refitted and key not in heads]:
        what = f"{len(lost):,} tensors of the baseline are missing: {some(lost)}"
        yield Anomaly(severity, "missing-tensors", what, "export it again", lost)
    if new := [b[key].name for key in extra if experts_block(key) not in refitted]:
        yield Anomaly("info", "new-tensors", f"{len(new):,} tensors are not in the baseline: {some(new)}", None, new)
    if moved := [key for key in a if key in b and a[key].name != b[key].name]:
        what = f"{len(moved):,} tensors have another prefix: {a[moved[0]].name:.120} is {b[moved[0]].name:.120}"
        yield Anomaly("warning", "prefix", what, "an adapter made for one may bind to nothing in the other")


def shapes(a: Weights, b: Weights, severity: Severity) -> Iterator[Anomaly]:
    pairs = ((key, a[key].shape, b[key].shape) for key in a if key in b)
    changed = [(key, old, new) for key, old, new in pairs if old is not None and new is not None and old != new]
    grown = [each for each in changed if each[0] in _EMBEDDINGS and each[1][1:] == each[2][1:] and each[2] > each[1]]
    groups: list[tuple[Severity, list[tuple[str, tuple[int, ...], tuple[int, ...]]], str]] = [
        (severity, [each for each in changed if each not in grown], "check that both come from the same model"),
        ("warning", grown, "the vocabulary has grown or been padded; check that the config says so"),
    ]
    for level, group, remedy in groups:
        if group:
            told = [f"{b[key].name} {list(old)} → {list(new)}" for key, old, new in group]
            what = f"{len(group):,} tensors have another shape: {some(told)}"
            yield Anomaly(level, "shape", what, remedy, [b[key].name for key, _, _ in group])


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[dict[str, Any]]:
    changed = sorted(diff(_plain(old), _plain(new)), key=lambda change: change.setting)
    return [change.model_dump() for change in changed if not change.setting.endswith(_NOT_WORTH_SAYING)]


def _plain(value: Any) -> Any:
    """Convert a value to what strict JSON can hold."""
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
