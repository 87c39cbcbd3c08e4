"""Changes that `calibrate` tries on vLLM."""

from __future__ import annotations

from lanewright.serving.engines.base import Controls
from lanewright.serving.lanes.model import Lane


def _harmless(lane: Lane) -> list[str]:
    # A step must have room for a token of each running request.
    small = max(256, lane.knobs.get("max_sequences", 0))
    return [f"max_batch_tokens={small if lane.knobs.get('max_batch_tokens') != small else 2 * small}"]


CONTROLS = Controls(
    _harmless,
    (
        """--hf-overrides '{"rope_theta": 1000, "rope_parameters": {"rope_type": "default", "rope_theta": 1000}}'""",
        """--hf-overrides '{"rms_norm_eps": 0.1}'""",
    ),
)
