"""Ollama's knobs. Some are variables of the server, and the others parameters of the model."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from lanewright.engines import knob as shared
from lanewright.engines.knob import Count, Knob, Lower, table
from lanewright.engines.ollama import readers
from lanewright.engines.ollama.modelfile import typed_parameters
from lanewright.lane import Lane, Tokens

CACHE_TYPES = ("f16", "q8_0", "q4_0")

_Variable, _Parameter = partial(Knob, via="variable"), partial(Knob, via="parameter")


def _without_own_knob(parameters: dict[str, Any]) -> dict[str, Any]:
    for knob in KNOBS.values():
        if knob.flag in parameters:
            raise ValueError(f"{knob.flag} has a knob of its own, {knob.name}")
    return parameters


KNOBS: dict[str, Knob] = table(
    shared.MaxContext(("OLLAMA_CONTEXT_LENGTH",), readers.context, via="variable"),
    _Variable(
        "max_sequences", Count, "Requests served at once.", ("OLLAMA_NUM_PARALLEL",), readers.slots, also_called="slots"
    ),
    _Variable(
        "kv_cache_dtype",
        Annotated[Literal["f16", "q8_0", "q4_0"], Lower],
        "The type of the K and V caches.",
        ("OLLAMA_KV_CACHE_TYPE",),
        readers.cache_type,
        trades=True,
    ),
    _Variable("flash_attention", bool, "Use flash attention.", ("OLLAMA_FLASH_ATTENTION",), readers.flash_attention),
    shared.GpuLayers(("num_gpu",), readers.gpu_layers, via="parameter"),
    _Parameter("micro_batch_tokens", Tokens, "Tokens in one pass through the model.", ("num_batch",), readers.batch),
    _Parameter("threads", Annotated[int, Field(ge=1, le=512)], "CPU threads.", ("num_thread",), readers.threads),
    _Parameter(
        "parameters",
        Annotated[dict[str, Any], AfterValidator(typed_parameters), AfterValidator(_without_own_knob)],
        "Any other parameters of a Modelfile, such as temperature or num_ctx. They outrank the model's own.",
        ("PARAMETER",),
        readers.parameters,
        lambda parameters, _: [f"{name}={value}" for name, value in parameters.items()],
        free_form=True,
    ),
)


def harmless_changes(lane: Lane) -> list[str]:
    return [f"micro_batch_tokens={max(1, lane.knobs.get('micro_batch_tokens', 512) // 8)}"]
