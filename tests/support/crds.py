"""Generate the two CustomResourceDefinitions from the models in spec.py."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from lanewright.config.schema import knobs_schema
from lanewright.engines.registry import ENGINES
from lanewright.operator.names import GROUP, VERSION, Object
from lanewright.operator.spec import LONGEST_NAME, NAME_PATTERN, CanarySpec, LaneSpec

_KEPT = (
    "type description enum pattern required minimum maximum minLength maxLength minItems maxItems"
).split()  # defaults are left out, so that a stored spec stays as it was written
_OPEN = {"x-kubernetes-preserve-unknown-fields": True}


def structural(schema: Object, definitions: Object) -> Object:
    """Convert JSON Schema to Kubernetes' subset: no references, one type to a node, and OpenAPI 3.0's bounds."""
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]] | schema
    result = {key: schema[key] for key in _KEPT if key in schema}
    if "anyOf" in schema:
        choices = [structural(each, definitions) for each in schema["anyOf"] if each.get("type") != "null"]
        return _either(choices) | result
    if "const" in schema:
        result["enum"] = [schema["const"]]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if exclusive in schema:
            result |= {bound: schema[exclusive], exclusive: True}
    if "items" in schema:
        result["items"] = structural(schema["items"], definitions)
    if "properties" in schema:
        result["properties"] = {name: structural(each, definitions) for name, each in schema["properties"].items()}
    for values in (*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")):
        if isinstance(values, dict):
            result["additionalProperties"] = structural(values, definitions)
    return result


def _either(choices: list[Object]) -> Object:
    types = {choice.get("type") for choice in choices}
    if all(choice == choices[0] for choice in choices):
        return choices[0]
    if types == {"string"} and all("enum" in choice for choice in choices):
        return {"type": "string", "enum": list(dict.fromkeys(word for each in choices for word in each["enum"]))}
    if types == {"integer", "string"}:
        return {"x-kubernetes-int-or-string": True}
    return {"type": types.pop()} if types in ({"string"}, {"integer"}) else dict(_OPEN)


IN_PODS = {name: engine for name, engine in ENGINES.items() if engine.stage is None}


def _knobs() -> Object:
    """Describe every engine's knobs. An unknown knob is kept and refused by name; pruning would lose it silently."""
    tables = {name: knobs_schema(engine)["properties"] for name, engine in IN_PODS.items()}
    properties = {}
    for knob in dict.fromkeys(knob for table in tables.values() for knob in table):
        found = {name: structural(table[knob], {}) for name, table in tables.items() if knob in table}
        summaries = " ".join(f"{name}: {each.pop('description')}" for name, each in found.items())
        properties[knob] = _either(list(found.values())) | {"description": summaries}
    return {"properties": properties, **_OPEN}


def _spec(model: type[BaseModel]) -> Object:
    schema = model.model_json_schema()
    return structural(schema, schema["$defs"])


def _field(kind: str, description: str) -> Object:
    shape: Object = {"type": "object", **_OPEN}
    shapes = {"object": shape, "array": {"type": "array", "items": shape}}
    return {**shapes.get(kind, {"type": kind}), "description": description}


def _condition() -> Object:
    texts = {name: {"type": "string"} for name in ("type", "status", "reason", "message", "lastTransitionTime")}
    properties = texts | {"observedGeneration": {"type": "integer"}}
    return {"type": "object", "required": ["type", "status"], "properties": properties}


_LANE_STATUS = {
    "digest": _field("string", "The digest of the image that runs."),
    "proofs": _field("array", "What the serving pod's own log and replies show of each knob."),
    "pod": _field("string", "The start of a container that those were read from."),
    "serving": _field("object", "The revision that the Service selects."),
    "pending": _field("object", "A revision that is starting or being proven."),
    "retiring": _field("object", "The revision before, while it drains."),
    "failure": _field("object", "The last revision that was given up, and why."),
    "history": _field("array", "Earlier revisions, newest first."),
    "revisions": _field("integer", "How many were begun."),
}
_CANARY_STATUS = {
    "phase": _field("string", "Waiting, Queued, Running, Finished, Parked or Error."),
    "verdict": _field("string", "pass, fail or inconclusive."),
    "summary": _field("string", "What was changed."),
    "proofs": _field("array", "What the candidate showed of each knob."),
    "checks": _field("array", "The checks behind the verdict."),
    "run": _field("object", "The rest of the run's record, which `lanewright kube report` reads."),
    "node": _field("string", "Where the twins ran."),
    "tried": _field("object", "The baseline, and the change to it."),
    "patch": _field("string", "A kustomize patch that makes the change, for a Lane that Git owns."),
    "trigger": _field("object", "What a parked Canary watches, and the digest that it last ran for."),
    "retrial": _field("string", "The image that a parked Canary's trigger last gave it."),
    "earlier": _field("array", "Earlier runs of this Canary, newest first."),
    "asked": _field("string", "A digest of the spec that this run is for."),
    "interruptions": _field("integer", "How often a restart of the operator made it start again."),
}


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Object:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _of(condition: str, key: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{condition}")].{key}'


def _definition(kind: str, plural: str, about: str, spec: Object, status: Object, columns: list[Object]) -> Object:
    conditions: Object = {"type": "array", "items": _condition()}
    conditions |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    status = {"observedGeneration": {"type": "integer"}, "conditions": conditions, **status}
    name_rule = {
        "rule": f"size(self.metadata.name) <= {LONGEST_NAME} && self.metadata.name.matches('{NAME_PATTERN}')",
        "message": f"metadata.name must be at most {LONGEST_NAME} letters, digits and hyphens, and start with a letter",
    }
    schema = {
        "type": "object",
        "description": about,
        "required": ["spec"],
        "x-kubernetes-validations": [name_rule],
        "properties": {"spec": spec, "status": {"type": "object", "properties": status}},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["lanewright"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def definitions() -> list[dict[str, Any]]:
    lane, canary = _spec(LaneSpec), _spec(CanarySpec)
    lane["properties"]["engine"]["enum"] = list(IN_PODS)
    change = canary["properties"]["change"]
    change |= _OPEN  # a misspelt change that was pruned would pass, as the Lane against itself
    for holder in (lane, change):
        holder["properties"]["knobs"] |= _knobs()
    lane_columns = [
        _column("Engine", ".spec.engine"),
        _column("Revision", ".status.serving.number", "integer"),
        _column("Serving", _of("Serving")),
        _column("Proven", _of("Proven")),
        _column("State", _of("Ready", "reason")),
        _column("Model", ".spec.model", wide=True),
        _column("Digest", ".status.digest", wide=True),
        _column("Message", _of("Ready", "message"), wide=True),
    ]
    canary_columns = [
        _column("Lane", ".spec.lane"),
        _column("Change", ".status.summary"),
        _column("Phase", ".status.phase"),
        _column("Verdict", ".status.verdict"),
        _column("Promotion", _of("Promoted", "reason")),
        _column("Node", ".status.node", wide=True),
        _column("Message", _of("Complete", "message"), wide=True),
    ]
    return [
        _definition("Lane", "lanes", "One model, served by one engine.", lane, _LANE_STATUS, lane_columns),
        _definition(
            "Canary", "canaries", "A change to a Lane, tried on twins.", canary, _CANARY_STATUS, canary_columns
        ),
    ]
