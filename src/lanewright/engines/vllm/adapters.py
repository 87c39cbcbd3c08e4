"""vLLM serves each adapter as a model of its own, and can take one while it runs."""

from __future__ import annotations

from typing import Any

from lanewright.client import Client
from lanewright.engines.flags import last_number, mentions
from lanewright.engines.lora import Fields, HotLoading, Lora, effect
from lanewright.lane import Lane
from lanewright.progress import Progress

_SWITCH = "VLLM_ALLOW_RUNTIME_LORA_UPDATING"
_RANKS = (16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes, from its default up


def _ready(lane: Lane, rank: int) -> dict[str, Any]:
    args = [*lane.args] if mentions(lane.args, "--enable-lora") else [*lane.args, "--enable-lora"]
    if rank > (last_number(args, "--max-lora-rank") or _RANKS[0]):  # the last mention counts
        args += ["--max-lora-rank", str(next((size for size in _RANKS if size >= rank), rank))]
    lacking: dict[str, Any] = {} if _SWITCH in lane.env else {f"env.{_SWITCH}": "1"}
    return lacking | ({} if args == list(lane.args) else {"args": args})


async def _load(client: Client, name: str, path: str) -> None:
    await client.text("/v1/load_lora_adapter", {"lora_name": name, "lora_path": path})


async def _unload(client: Client, name: str) -> None:
    await client.text("/v1/unload_lora_adapter", {"lora_name": name})


async def effects(client: Client, listing: Any, progress: Progress) -> dict[str, Fields]:
    adapters = [model for model in (listing or {}).get("data", ()) if model.get("parent") and model.get("root")]
    return {
        model["id"]: await effect(client, model["root"], {}, {"model": model["id"]}, {}, progress) for model in adapters
    }


LORA = Lora(
    picking=lambda knobs: {name: {"model": name} for name in knobs.get("adapters", ())},
    hot=HotLoading(_ready, _load, _unload),
)
