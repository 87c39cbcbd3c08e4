"""The lane and the three changes that `lanewright demo` tries."""

from __future__ import annotations

from pathlib import Path

from lanewright import paths
from lanewright.files import write_atomically

LANE = """\
name: chat
engine: llama.cpp
model: HuggingFaceTB/SmolLM2-135M-Instruct
knobs:
  max_context: 4096
  prefix_caching: true
  kv_cache_dtype: f16
"""
GATE = """\
gate:
  slowdown: 1.5  # on a CPU a quantised cache slows prefill, and the default would allow only 15% more time
"""

CHANGES = (
    ("Can the KV cache be quantised to save memory?", "--set", "kv_cache_dtype=q8_0"),
    ("Can the context be four times as long?", "--set", "max_context=16384"),
    ("Is a RoPE setting from another model's recipe harmless?", "--flag", "--rope-freq-base=10000"),
)


def write_lane() -> Path:
    """Somewhere that the user can go on trying it. A copy that they have edited is left alone."""
    number = 1
    while (path := paths.private_folder("demo") / f"chat{number if number > 1 else ''}.yaml").exists():
        if path.read_bytes() == (LANE + GATE).encode():
            return path
        number += 1
    write_atomically(path, LANE + GATE)
    return path
