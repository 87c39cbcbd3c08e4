"""Read back how vLLM keeps the recurrent state of a hybrid model."""

from __future__ import annotations

from dataclasses import replace

from lanewright.engines.evidence import Evidence, Reading, quotes
from lanewright.engines.vllm.readers import label


def _setting(evidence: Evidence, name: str, requested: str, neutral: str, reset_line: str) -> Reading | None:
    reading = label(evidence, name)
    if reading is None or requested == neutral == reading.observed:
        return reading
    if requested == "auto":  # any choice of the engine's is what was asked for
        return reading.marked("proven")
    if reading.observed != requested:  # a warning has room only for the first quote
        return Reading(reading.observed, (*quotes(evidence.log.last(reset_line)), *reading.quotes), "overridden")
    block = label(evidence, "mamba_block_size")
    if block and block.observed is None:
        return reading.marked("inert", *block.quotes, "the model has no state-space layers")
    return reading


def cache_mode(requested: str, evidence: Evidence) -> Reading | None:
    return _setting(evidence, "mamba_cache_mode", requested, "none", "Mamba cache mode is set to")


def state_type(requested: str, evidence: Evidence) -> Reading | None:
    """Check the type against the state's size. The metric shows it even for layers that ignore it, such as LFM2's."""
    reading = _setting(evidence, "mamba_ssm_cache_dtype", requested, "auto", "Reset SSM cache type to")
    state, baseline = evidence.capacity.state, evidence.baseline
    if reading is None or reading.status or state is None:
        return reading
    reading = replace(reading, quotes=(*reading.quotes, state.quote))
    before = baseline.capacity.state if baseline else None
    if not (baseline and before and before.bits and state.bits) or before.bits == state.bits:
        return reading
    # Its size is known only in tokens of the KV cache, whose own type may have changed too.
    old, new = (side.capacity.pool.bits if side.capacity.pool else None for side in (baseline, evidence))
    ratio = state.tokens / before.tokens * (new / old if old and new else 1)
    account = f"a layer's state takes {ratio:.2f} times the baseline's memory"
    if ratio < 0.9 if state.bits < before.bits else ratio > 1.1:
        return replace(reading, quotes=(*reading.quotes, account))
    # Any other size comes of something else that changed, such as the model.
    return reading.marked("inert" if abs(ratio - 1) < 0.01 else "unknown", account)
