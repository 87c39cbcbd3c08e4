"""Which model, and which adapter, each mind's requests name."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from lanewright.client import Client
from lanewright.errors import LanewrightError
from lanewright.psyche import texts
from lanewright.psyche.cast import Cast, Mind
from lanewright.serving.lanes.messages import suggestion

Fields = dict[str, Any]


async def request_fields(client: Client, cast: Cast) -> dict[str, Fields]:
    listing = (await client.json("/v1/models"))["data"]
    cards = {card["id"]: card for card in listing if isinstance(card, dict) and isinstance(card.get("id"), str)}
    # llama.cpp lists its adapters apart from its model, and applies them unless a request says otherwise.
    files = await client.page("/lora-adapters") if cards[client.model].get("owned_by") == "llamacpp" else None
    adapters = {PurePath(each["path"]).stem: each["id"] for each in files or ()}
    return {mind.name: _fields(mind, client.model, cards, adapters) for mind in cast.minds}


def _fields(mind: Mind, usual: str, cards: Mapping[str, Any], adapters: Mapping[str, int]) -> Fields:
    model = mind.model or usual
    if model not in cards:
        raise LanewrightError(f"{mind.name}'s model {model!r} is not served", remedy=suggestion(model, cards))
    base = cards[model].get("parent") if cards[model].get("parent") in cards else model

    def only(adapter: str | None) -> Fields:
        scales = [{"id": number, "scale": float(name == adapter)} for name, number in adapters.items()]
        return {"model": base} | ({"lora": scales} if scales else {})

    if mind.name == texts.NARRATOR:
        return only(None)
    if not mind.adapter:
        return {"model": model}
    if mind.adapter in adapters:
        return only(mind.adapter)
    if listed := next((name for name in (f"{base}:{mind.adapter}", mind.adapter) if name in cards), None):
        return {"model": listed}
    loaded = [*adapters, *(name.removeprefix(f"{base}:") for name, card in cards.items() if card.get("parent") == base)]
    remedy = suggestion(mind.adapter, loaded) if loaded else "load it with `lanewright adapter load`"
    raise LanewrightError(f"{mind.name}'s adapter {mind.adapter!r} is not loaded on this lane", remedy=remedy)
