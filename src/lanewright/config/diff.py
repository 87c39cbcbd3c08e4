"""Compare two sets of settings, and describe what differs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

_LONG_DIGEST = re.compile(r"(sha256:[0-9a-f]{12})[0-9a-f]{52}")


class Change(BaseModel, frozen=True):
    """One setting that differs. A value of None means that the setting is not set on that side."""

    setting: str
    baseline: Any
    candidate: Any


def diff(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> list[Change]:
    """List the flat settings that differ: the baseline's in their order, then those that only the candidate has."""
    return [
        Change(setting=name, baseline=baseline.get(name), candidate=candidate.get(name))
        for name in {**baseline, **candidate}
        if baseline.get(name) != candidate.get(name)
    ]


def value_text(value: Any) -> str:
    """Format a setting's value for a person, with digests shortened."""
    if value is None:
        return "unset"
    text = value if isinstance(value, str) and value else json.dumps(value)
    return _LONG_DIGEST.sub(r"\1", text)


def changes_text(changes: Iterable[Change | Mapping[str, Any]]) -> str:
    """Format changes on one line, as in `slots 1 → 4, kv_dtype unset → q8_0`. Stored changes are accepted too."""
    parsed = (Change.model_validate(change) for change in changes)
    return ", ".join(f"{each.setting} {value_text(each.baseline)} → {value_text(each.candidate)}" for each in parsed)
