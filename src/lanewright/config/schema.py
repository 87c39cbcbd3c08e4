"""The JSON Schema of a lane file, for editors."""

from __future__ import annotations

from typing import Any

from pydantic import TypeAdapter

from lanewright.engines.base import Engine
from lanewright.engines.registry import ENGINES
from lanewright.lane import Lane


def lane_schema() -> dict[str, Any]:
    schema = Lane.model_json_schema()
    fields = schema["properties"]
    fields["engine"]["enum"] = list(ENGINES)
    # Numbers and booleans are read as the text that spells them.
    scalar = {"type": ["string", "number", "boolean"]}
    fields["args"] |= {"type": ["array", "string"], "items": scalar}
    fields["env"]["patternProperties"] = dict.fromkeys(fields["env"]["patternProperties"], scalar)
    schema["$defs"]["BuildChoice"]["properties"]["version"]["anyOf"].append({"type": "number"})
    schema["$defs"]["TwinSettings"]["properties"]["device"]["type"] = ["string", "integer", "array"]
    schema["$defs"]["ServeSettings"]["properties"]["device"]["anyOf"].append({"type": ["integer", "array"]})
    schema["allOf"] = [
        {"if": {"properties": {"engine": {"const": name}}}, "then": {"properties": {"knobs": knobs_schema(engine)}}}
        for name, engine in ENGINES.items()
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def knobs_schema(engine: Engine) -> dict[str, Any]:
    properties = {
        name: TypeAdapter(knob.type).json_schema() | {"description": knob.summary}
        for name, knob in engine.knobs.items()
    }
    return {"properties": properties, "additionalProperties": False}
