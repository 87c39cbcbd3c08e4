"""Changes that `calibrate` tries on llama.cpp."""

from __future__ import annotations

from lanewright.engines.base import Controls
from lanewright.lane import Lane


def _harmless(lane: Lane) -> list[str]:
    micro_batch = lane.knobs.get("micro_batch_tokens") or min(512, lane.knobs.get("max_batch_tokens", 512))
    changes = [f"micro_batch_tokens={max(1, micro_batch // 8)}"]
    # A quantised cache cannot do without flash attention.
    if lane.knobs.get("kv_cache_dtype", "f16") in ("f32", "f16", "bf16"):
        changes.append(f"flash_attention={not lane.knobs.get('flash_attention', True)}")
    return changes


CONTROLS = Controls(_harmless, lambda _: ("--rope-freq-base 1000", "--rope-scaling linear --rope-freq-scale 0.4"))
