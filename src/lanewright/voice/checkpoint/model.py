"""What is known of a checkpoint from its headers. A quantised weight is one thing, however many tensors store it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from lanewright.models.safetensors import Tensor

Severity = Literal["error", "warning", "info"]

FLOATS = ("F64", "F32", "F16", "BF16")
_PACKED_TYPES = ("U8", "I32", "U32", "I16", "U16")  # several values to an element, so the shape is not the weight's
# How GPTQ, AWQ, compressed-tensors, FP8, ModelOpt, bitsandbytes, MLX, EXL and MXFP4 name a weight's pieces.
_PIECE = re.compile(
    r"(?P<module>.+?)(?:\.(?P<values>weight|qweight|weight_packed|q_weight|trellis|W_q)"
    r"|\.(?:qzeros|scales|biases|g_idx|SCB|su[hv]|sv[h]?|q_(?:scale|scale_max|groups|invperm)|scale_weight"
    r"|weight_(?:scale|scale_inv|scale_2|global_scale|shape|zero_point|g_idx|format)"
    r"|weight\.(?:absmax|quant_map|nested_\w+|quant_state\.\w+)))"
)
_FUSED_PIECE = re.compile(r"(?P<module>.+_proj)_(?:(?P<values>blocks)|scales?|scale_inv|weight_scale(?:_2)?)")
_NOT_A_WEIGHT = re.compile(
    r"[._](?:(?:input|output)_(?:scale|global_scale|zero_point)|[kvq]_scale|kv_scale|pre_quant_scale"
    r"|inv_freq|position_ids)$"
)
_WRAPPERS = re.compile(r"^(?:(?:model|language_model|thinker)\.)+")
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_LAYER = re.compile(r"(?:layers|blk|h)\.(\d+)\.")
_PARTS = {
    "vision": re.compile(
        r"^(?:v|mm|mlp1|resampler|vpm|aligner)\.|(?:^|\.)(?:visual|vision\w*|\w+_vision|multi_?modal_projector"
        r"|mm_projector|image_(?:encoder|newline|embed\w*)|vit)(?:\.|$)"
    ),
    "audio": re.compile(r"^a\.|(?:^|\.)(?:audio\w*|\w+_audio)\."),
    "draft": re.compile(r"(?:^|\.)(?:mtp\w*|nextn|medusa\w*|eagle\w*|draft\w*)\.|\.(?:eh_proj|enorm|hnorm)\."),
}
# A dense MLP's `gate_proj`, and GGUF's `ffn_gate`, are not routers.
_ROUTER = re.compile(
    r"(?:^|\.)(?:(?:primary_)?router(?:\.(?:layer|gate|proj|classifier))?|(?P<plain>gate(?:\.wg)?)|shared_expert_gate"
    r"|ffn_gate_inp(?:_shexp)?)\.weight$"
)
_EXPERTS = re.compile(r"(?:^|\.)experts\.|_exps\.|\.switch_mlp\.|\.(?:block_sparse_moe|moe)\.(?!gate\.)")


@dataclass(frozen=True)
class Anomaly:
    """Something wrong or notable that the diff reports."""

    severity: Severity
    kind: str
    cause: str
    remedy: str | None = None
    names: Sequence[str] = ()  # of the tensors or files
    blinds: bool = False  # it keeps the comparison from showing a fault, so that nothing can pass


@dataclass
class Checkpoint:
    """A model's tensors, config, tokenizer and templates, whatever its format."""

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


@dataclass(frozen=True)
class Weight:
    """One weight of the model, with the tensors that store it."""

    name: str  # as stored, up to the piece
    part: str  # text, vision, audio or draft
    pieces: tuple[Tensor, ...]  # its values first; none if it is in a missing shard
    is_router: bool

    @property
    def module(self) -> str:
        return self.name.removesuffix(".weight")

    @property
    def dtype(self) -> str:
        return self.pieces[0].dtype

    @property
    def quantised(self) -> bool:
        return bool(self.pieces) and (self.dtype not in FLOATS or self.pieces[0].name != self.name)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Return the shape, or None if packing hides it."""
        if not self.pieces or self.pieces[0].name != self.name or (self.dtype in _PACKED_TYPES and self.pieces[1:]):
            return None
        return self.pieces[0].shape


def weights_of(checkpoint: Checkpoint) -> dict[str, Weight]:
    """Group tensors into weights, under names that are the same whichever class wrapped the text model."""
    pieces: dict[str, list[Tensor]] = {
        _owner(name)[0]: [] for name in checkpoint.unread if not _NOT_A_WEIGHT.search(name)
    }
    for tensor in checkpoint.tensors:
        if not _NOT_A_WEIGHT.search(tensor.name):
            name, holds_values = _owner(tensor.name)
            held = pieces.setdefault(name, [])
            held.insert(0 if holds_values else len(held), tensor)
    unread = {name for name, holds_values in map(_owner, checkpoint.unread) if holds_values}
    has_experts = any(_EXPERTS.search(name) for name in pieces) or any("experts" in key for key in checkpoint.config)
    weights: dict[str, Weight] = {}
    for name, held in pieces.items():
        router = _ROUTER.search(name[-40:]) if "gate" in name or "router" in name else None
        is_router = bool(router) and not re.search(r"experts?\.(?:\d+\.)?gate\.|attn\.gate\.", name)
        is_router = is_router and (has_experts or not (router and router["plain"]) or "moe" in name)
        key = _WRAPPERS.sub("", name)
        weight = Weight(name, _part(name, checkpoint.layers), () if name in unread else tuple(held), is_router)
        weights[name if key in weights else key] = weight
    return weights


def _owner(name: str) -> tuple[str, bool]:
    """Return the weight that a tensor is a piece of, and whether it holds the values."""
    if name.endswith((".weight", ".bias")) or len(name) > 500:
        return name, True
    if piece := _PIECE.fullmatch(name):
        return f"{piece['module']}.weight", bool(piece["values"])
    if piece := _FUSED_PIECE.fullmatch(name):
        return piece["module"], bool(piece["values"])
    return name, True


def _part(name: str, layers: int | None) -> str:
    if part := _named_part(family_of(name)):
        return part
    # DeepSeek and GLM keep their draft head as one more layer.
    layer = _LAYER.search(name)
    return "draft" if layer and layers and len(layer[1]) < 9 and int(layer[1]) >= layers else "text"


@lru_cache(maxsize=4096)
def _named_part(family: str) -> str | None:
    return next((part for part, pattern in _PARTS.items() if pattern.search(family[:500])), None)


def family_of(name: str) -> str:
    return _NUMBER.sub("*", name)


def experts_block(name: str) -> str | None:
    """Return the block that an expert's tensor is in. Libraries save experts one by one, or fused."""
    match = _EXPERTS.search(name)
    return name[: match.start()] if match else None
