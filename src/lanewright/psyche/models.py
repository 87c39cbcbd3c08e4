"""Which model, and which adapter, each mind's requests name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from lanewright.client import Client
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.psyche import texts
from lanewright.psyche.cast import Cast, Mind

Fields = dict[str, Any]


async def model_cards(client: Client) -> dict[str, Any]:
    listing = (await client.json("/v1/models"))["data"]
    return {card["id"]: card for card in listing if isinstance(card, dict) and isinstance(card.get("id"), str)}


async def request_fields(client: Client, cast: Cast) -> dict[str, Fields]:
    cards = await model_cards(client)
    # llama.cpp lists its adapters apart from its model, and applies them unless a request says otherwise.
    files = await client.page("/lora-adapters") if cards[client.model].get("owned_by") == "llamacpp" else None
    adapters = [(PurePath(each["path"]).stem, each["id"], each.get("scale", 1)) for each in files or ()]
    return {mind.name: _fields(mind, client.model, cards, adapters) for mind in cast.minds}


def _base(model: str, cards: Mapping[str, Any]) -> str:
    """vLLM gives an adapter's base as its parent, and the gateway gives a name's lane as its root."""
    base = cards[model].get("root" if cards[model].get("owned_by") == "lanewright" else "parent")
    return base if isinstance(base, str) and base in cards else model


def _fields(mind: Mind, usual: str, cards: Mapping[str, Any], adapters: Sequence[tuple[str, int, float]]) -> Fields:
    model = mind.model or usual
    if model not in cards:
        raise LanewrightError(f"{mind.name}'s model {model!r} is not served", remedy=suggestion(model, cards))
    base, files = _base(model, cards), [name for name, _, _ in adapters]

    def scaled(scales: Iterable[float]) -> Fields:
        """Always stated: a request that states none may be given a prefix that was cached with another's."""
        listed = [{"id": number, "scale": scale} for (_, number, _), scale in zip(adapters, scales, strict=True)]
        return {"lora": listed} if listed else {}

    if not mind.adapter and mind.name != texts.NARRATOR:
        return {"model": model} | scaled(scale for _, _, scale in adapters)
    if not mind.adapter or mind.adapter in files:
        return {"model": base} | scaled(float(name == mind.adapter) for name in files)
    named = {name.removeprefix(f"{base}:"): name for name in cards if name != base and _base(name, cards) == base}
    if listed := named.get(mind.adapter.removeprefix(f"{base}:")):
        return {"model": listed}
    remedy = suggestion(mind.adapter, [*files, *named]) if files or named else "add it to the lane first"
    raise LanewrightError(f"{mind.name}'s adapter {mind.adapter!r} is not loaded on this lane", remedy=remedy)
