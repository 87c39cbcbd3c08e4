"""How a knob is declared, and the knobs and value types that engines share."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, WithJsonSchema

from lanewright.engines.evidence import Reader
from lanewright.engines.flags import SupportedFlags
from lanewright.lane import Text, Tokens

NEVER = "(?!)"  # a pattern that matches nothing

Count = Annotated[int, Field(ge=1, le=65_536)]
Layers = Annotated[int, Field(ge=0, le=9999)]
SmallCount = Annotated[int, Field(ge=1, le=1024)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OffIsNone = BeforeValidator(lambda value: "none" if str(value).lower() in ("off", "false", "no") else value)
CommaList = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)


@dataclass(frozen=True)
class KnobContext:
    """What a knob may look at while it spells its flags."""

    knobs: Mapping[str, Any]
    args: Sequence[str]
    dialect: SupportedFlags


GivenFlags = Mapping[str, tuple[str, ...]]  # a command line's flags, by their usual spellings
ProposedKnobs = tuple[dict[str, Any], tuple[str, ...]]  # knobs, and the flags that they would stand for
Emitter = Callable[[Any, KnobContext], list[str]]


@dataclass(frozen=True)
class Choices:
    """The values of a knob that names one of several things. A build's --help outranks the known ones."""

    flag: str  # under which the help lists them
    known: tuple[str, ...]
    word: Callable[[str, SupportedFlags], str | None] = lambda value, _: (
        value
    )  # as the help has it; None if it needs none
    also_known: str = NEVER  # a pattern for names too many to list
    foreign: tuple[str, ...] = ()  # the other engine's names, which advice written for it brings along
    paired: bool = False  # the value may also be two names, as in q8_0/q4_0

    @property
    def type(self) -> Any:
        other: dict[str, Any] = {"type": "string", "title": "another that the build lists"}
        other |= {"not": {"enum": list(self.foreign)}} if self.foreign else {}
        schema = WithJsonSchema({"anyOf": [{"enum": list(self.known)}, other]})
        return Annotated[str, AfterValidator(self._checked), schema, Lower]

    def _checked(self, value: str) -> str:
        for name in self.names(value):
            if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
                raise ValueError(f"{value!r:.60} is not one name of letters, digits, hyphens and underscores")
            if name in self.foreign:
                raise ValueError(f"this engine has no {name!r}")
        return "/".join(self.names(value))

    def names(self, value: str) -> list[str]:
        """Return the different names in a value."""
        return list(dict.fromkeys(value.split("/", 1))) if self.paired else [value]

    def knows(self, value: str) -> bool:
        return value in self.known or re.fullmatch(self.also_known, value) is not None


@dataclass(frozen=True)
class Knob:
    """A setting that Lanewright both passes to an engine and reads back from it."""

    name: str
    type: Any
    summary: str
    flags: tuple[str, ...]  # each entry is one flag's spellings, the usual one last
    read: Reader
    emit: Emitter | None = None  # by default the first flag and the value
    if_unknown: str = "check that the engine's whole log reaches its standard output or error"
    part_of: str | None = None  # a knob that must be on for this one to mean anything
    refers_to: Literal["model", "file"] | None = None
    changes_model: bool = False
    trades: bool = False  # it is known to trade quality for something else
    also_called: str | None = None  # only for suggestions
    choices: Choices | None = None
    if_lacking: str = "use another build, or remove the knob"
    free_form: bool = False  # like args, its value can name anything that the engine takes
    # `flags` may instead name a variable, or a parameter that is stored with the model. Its words are NAME=value.
    via: Literal["flag", "variable", "parameter"] = "flag"

    @property
    def flag(self) -> str:
        return self.flags[0].split()[-1]

    @property
    def spellings(self) -> dict[str, str]:
        return {spelling: group.split()[-1] for group in self.flags for spelling in group.split()}

    def typed(self, value: Any) -> Any:
        """Return the value in the knob's type, as JSON. Raises pydantic's ValidationError."""
        adapter = TypeAdapter(self.type)
        return adapter.dump_python(adapter.validate_python(value), mode="json")

    def typed_or_none(self, values: Sequence[str]) -> Any:
        """Return a flag's one value in the knob's type, if it has that type."""
        try:
            return self.typed(values[0]) if len(values) == 1 else None
        except ValidationError:
            return None

    def words(self, value: Any, request: KnobContext) -> list[str]:
        if self.emit:
            return self.emit(value, request)
        return [self.flag, str(value)] if self.via == "flag" else [f"{self.flag}={as_variable(value)}"]


def as_variable(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)


# Knobs that mean the same on every engine. Each still takes the engine's flags and its reader.
MaxContext = partial(Knob, "max_context", Tokens, "Tokens per request.")
MaxBatchTokens = partial(Knob, "max_batch_tokens", Tokens, "Tokens in one scheduling step.")
PrefixCaching = partial(Knob, "prefix_caching", bool, "Reuse the KV cache of a prompt's shared start.")
_AllLayers = BeforeValidator(
    lambda value: 999 if str(value).lower() == "all" else value, json_schema_input_type=Layers | Literal["all"]
)
GpuLayers = partial(Knob, "gpu_layers", Annotated[Layers, _AllLayers], "Layers on the GPU: a number, or all.")
_Drafting = partial(Knob, part_of="speculation")
SpeculativeTokens = partial(_Drafting, "speculative_tokens", SmallCount, "Tokens in one draft.")
DraftModel = partial(
    _Drafting, "draft_model", Text, "The model that drafts, named like the lane's own.", refers_to="model"
)


def table(*knobs: Knob) -> dict[str, Knob]:
    return {knob.name: knob for knob in knobs}
