"""Changes that `calibrate` tries on vLLM."""

from __future__ import annotations

from functools import partial

from lanewright.engines.base import Controls
from lanewright.engines.config_overrides import wrong_model
from lanewright.lane import Lane


def _harmless(lane: Lane) -> list[str]:
    # A step must have room for a token of each running request.
    small = max(256, lane.knobs.get("max_sequences", 0))
    return [f"max_batch_tokens={small if lane.knobs.get('max_batch_tokens') != small else 2 * small}"]


CONTROLS = Controls(_harmless, partial(wrong_model, "--hf-overrides"))
