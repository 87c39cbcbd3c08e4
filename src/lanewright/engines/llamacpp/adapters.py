"""llama.cpp reads its adapters as it starts, and numbers them in that order. A request can set each one's scale."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanewright.client import Client
from lanewright.engines.lora import Fields, Lora, effect, next_tokens
from lanewright.progress import Progress

_UNCACHED = {"cache_prompt": False}


def _scales(knobs: Mapping[str, Any], number: int, scale: int) -> Fields:
    """Return request fields that set one adapter's scale. All are listed, since one that is left out is off."""
    usual = [1 for _ in knobs.get("lora", ())] + [0 for _ in knobs.get("adapters", ())]
    return {"lora": [{"id": at, "scale": scale if at == number else value} for at, value in enumerate(usual)]}


def _picking(knobs: Mapping[str, Any]) -> dict[str, Fields]:
    numbered = enumerate(knobs.get("adapters", ()), len(knobs.get("lora", ())))
    return {Path(file).stem: _scales(knobs, number, 1) for number, file in numbered}


def _picking_none(knobs: Mapping[str, Any]) -> Fields:
    """Return request fields for the base model. With none, a request would inherit its slot's last prompt."""
    return _scales(knobs, len(knobs.get("lora", ())), 0) if knobs.get("adapters") else {}


async def effects(client: Client, knobs: Mapping[str, Any], listed: Any, progress: Progress) -> dict[str, Fields]:
    """Measure each adapter against a request that sets no scale, since that is what clients send."""
    always, files = knobs.get("lora", []), [*knobs.get("lora", ()), *knobs.get("adapters", ())]
    if not isinstance(listed, list) or [adapter["path"] for adapter in listed] != files:
        return {}
    found = {}
    for number, file in enumerate(files):
        off, on = (_scales(knobs, number, scale) | _UNCACHED for scale in (0, 1))
        adapted, off_again = (_UNCACHED, off) if number < len(always) else (on, _UNCACHED)
        found[file] = await effect(client, file, off, adapted, off_again, progress)
    if always:  # or later requests would inherit what was computed without them
        await next_tokens(client, _UNCACHED)
    return found


LORA = Lora(
    named=lambda files: {Path(file).stem: file for file in files},
    value=lambda named: list(named.values()),
    picking=_picking,
    picking_none=_picking_none,
    uncached=_UNCACHED,
    deaf_routes=("/v1/messages",),
)
