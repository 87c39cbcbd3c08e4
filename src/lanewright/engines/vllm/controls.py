"""Changes that `calibrate` tries on vLLM."""

from __future__ import annotations

import json
from typing import Any

from lanewright.engines.base import Controls
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.outline import outline
from lanewright.models.resolve import locate

_WRONG_ROPE = {"rope_theta": 1000, "rope_parameters": {"rope_type": "default", "rope_theta": 1000}}
_WRONG_NORM = {"rms_norm_eps": 0.1}


def _harmless(lane: Lane) -> list[str]:
    # A step must have room for a token of each running request.
    small = max(256, lane.knobs.get("max_sequences", 0))
    return [f"max_batch_tokens={small if lane.knobs.get('max_batch_tokens') != small else 2 * small}"]


def _has_text_config(lane: Lane) -> bool:
    try:
        return outline(locate(lane.model, "safetensors", lane.folder), lane.env).geometry.nested
    except LanewrightError:  # a launcher's engine may see files that this machine does not
        return False


def _harmful(lane: Lane) -> tuple[str, ...]:
    """Return overrides that break the model. A multimodal model reads them only from its text_config."""
    overrides: list[dict[str, Any]] = [_WRONG_ROPE, _WRONG_NORM]
    if _has_text_config(lane):
        overrides = [{"text_config": each} for each in overrides]
    return tuple(f"--hf-overrides '{json.dumps(each)}'" for each in overrides)


CONTROLS = Controls(_harmless, _harmful)
