"""Overrides of a model's config.json that break it, for `calibrate`."""

from __future__ import annotations

import json
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.outline import outline
from lanewright.models.resolve import locate

_WRONG_ROPE = {"rope_theta": 1000, "rope_parameters": {"rope_type": "default", "rope_theta": 1000}}
_WRONG_NORM = {"rms_norm_eps": 0.1}


def _has_text_config(lane: Lane) -> bool:
    try:
        return outline(locate(lane.model, "safetensors", lane.folder), lane.env).geometry.nested
    except LanewrightError:  # a launcher's engine may see files that this machine does not
        return False


def wrong_model(flag: str, lane: Lane) -> tuple[str, ...]:
    """Return overrides that break the model. A multimodal model reads them only from its text_config."""
    overrides: list[dict[str, Any]] = [_WRONG_ROPE, _WRONG_NORM]
    if _has_text_config(lane):
        overrides = [{"text_config": each} for each in overrides]
    return tuple(f"{flag} '{json.dumps(each)}'" for each in overrides)
