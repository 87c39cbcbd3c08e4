"""Check a value against a JSON Schema that anyone may have written, without the network and in bounded time."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any

_MOST_REFERENCES = 5_000  # followed for one value; a few lines of schema can ask for billions
_followed: ContextVar[Iterator[int]] = ContextVar("followed")


def schema_breach(value: Any, schema: Any, name: str = "the value") -> str | None:
    """Say where a value breaks a schema, quoting it. A schema that cannot be applied is broken by nothing."""
    validator = _validator()
    _followed.set(count())
    try:
        error = next(validator(_bounded(schema)).iter_errors(value), None)
    except Exception:  # the library raises whatever a malformed schema happens to cause
        return None
    if error is None:
        return None
    place = name + error.json_path.removeprefix("$")
    if error.validator in ("required", "additionalProperties"):
        return f"{place} has the keys {list(error.instance)!r:.60}: {error.message:.80}"
    why = {"enum": "is not among its values", "type": f"is no {error.validator_value}"}
    return f"{place} is {error.instance!r:.60}, which {why.get(error.validator, f'breaks its {error.validator}')}"


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator, validators  # slow to import
    from referencing import Registry

    def counted_reference(*arguments: Any) -> Any:
        if next(_followed.get()) > _MOST_REFERENCES:
            raise RecursionError
        return Draft202012Validator.VALIDATORS["$ref"](*arguments)

    # A schema's regular expressions are in another dialect than Python's, and one can take years to match.
    unchecked = dict.fromkeys(("pattern", "$dynamicRef"), lambda *_: None)
    kind = validators.extend(Draft202012Validator, {"$ref": counted_reference, **unchecked})
    return lambda schema: kind(schema, registry=Registry())  # the default one would fetch a reference's URL


def _bounded(schema: Any) -> Any:
    """Drop `$schema`, which would bring back the library's own validator, and whatever matches keys by a pattern."""
    if isinstance(schema, list):
        return [*map(_bounded, schema)]
    if not isinstance(schema, dict):
        return schema
    by_pattern = ("patternProperties", "additionalProperties", "unevaluatedProperties")
    dropped = ("$schema", *(by_pattern if "patternProperties" in schema else ()))
    return {key: _bounded(part) for key, part in schema.items() if key not in dropped}
