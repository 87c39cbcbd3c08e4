"""Make and apply JSON merge patches, in which null removes a key."""

from __future__ import annotations

from lanewright.operator.names import Object


def difference(old: Object, new: Object) -> Object:
    patch = {}
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if before != after:
            nested = isinstance(before, dict) and (isinstance(after, dict) or key in ("knobs", "env"))
            patch[key] = difference(before or {}, after or {}) if nested else after
    return patch


def merged(old: Object, patch: Object) -> Object:
    result = dict(old)
    for key, value in patch.items():
        result[key] = merged(result.get(key) or {}, value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}
