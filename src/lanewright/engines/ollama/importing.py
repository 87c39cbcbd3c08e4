"""How people start Ollama, and the knobs in a model's parameters. `Engine.take_variables` finds those in variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewright.engines.ollama.knobs import KNOBS

PROGRAM = r"(\S*/)?ollama(\.exe)? (serve|start)"
IMAGE = r"(^|/)ollama(?![\w./-])"


def knobs_of_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a Modelfile's parameters as knobs. Those without a knob of their own go under `parameters`."""
    knobs, rest = {}, dict(parameters)
    for name, knob in KNOBS.items():
        value = knob.typed_or_none([rest[knob.flag]]) if knob.via == "parameter" and knob.flag in rest else None
        if value is not None:
            knobs[name] = value
            del rest[knob.flag]
    return knobs | ({"parameters": rest} if rest else {})
