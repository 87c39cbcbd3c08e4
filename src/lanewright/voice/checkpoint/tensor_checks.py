"""What the candidate's tensors have lost, or have had done to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from lanewright.voice.checkpoint.ignore import IgnoreList
from lanewright.voice.checkpoint.model import Anomaly, Checkpoint, Severity, some
from lanewright.voice.checkpoint.weights import Weight, experts_block, family_of

Weights = Mapping[str, Weight]
_PARTS = {"vision": "vision tower", "audio": "audio tower", "draft": "draft head"}
_COPY = "load the model with its full class before quantising, or copy these tensors from the baseline"
_HEADS = ("lm_head.weight", "output.weight")
_EMBEDDINGS = (*_HEADS, "embed_tokens.weight", "token_embd.weight")
_ALL_LINEAR = ("compressed-tensors", "modelopt")  # these quantise whatever their list does not name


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
    """What the config says was quantised, against what was."""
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
