"""/tokenize and /detokenize, which vLLM and SGLang serve alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewright.client import Client, GarbledError
from lanewright.engines.evidence import dig


async def tokenize(client: Client, text: str) -> list[int]:
    match await client.json("/tokenize", {"model": client.model, "prompt": text}):
        case {"tokens": list(tokens)}:
            return tokens
    raise GarbledError("/tokenize gave no tokens")


async def render_chat(client: Client, chat: Mapping[str, Any], text_key: str = "prompt", **fields: Any) -> str | None:
    """Return a chat as its prompt. `fields` go to /detokenize, whose reply has the text under `text_key`."""
    if not (tokens := dig(await client.page("/tokenize", {"model": client.model, **chat}), "tokens")):
        return None
    start = await tokenize(client, "")  # which would otherwise be there twice
    tokens = tokens[len(start) :] if tokens[: len(start)] == start else tokens
    text = dig(await client.page("/detokenize", {"model": client.model, "tokens": tokens, **fields}), text_key)
    return text if isinstance(text, str) else None
