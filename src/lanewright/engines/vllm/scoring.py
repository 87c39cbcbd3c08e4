"""Score a given text on vLLM."""

from __future__ import annotations

import heapq
from typing import Any

from lanewright.client import Client
from lanewright.completion import Token
from lanewright.engines.distribution import TOP_TOKENS, ScoredToken
from lanewright.engines.tokenizer_routes import tokenize

# One request scores a whole prompt, but skips the prefix cache and holds every position's logits in memory at once.
_MOST_IN_ONE_REQUEST = 512
_BY_ID: dict[str, Any] = {"logprobs": TOP_TOKENS, "return_tokens_as_token_ids": True}


async def score(client: Client, context: str, text: str, reordered: bool) -> list[ScoredToken]:
    """Score the text in one request. After a long context, or if `reordered`, force each token in turn instead."""
    start, ids = len(await tokenize(client, context)), await tokenize(client, context + text)
    if len(ids) <= _MOST_IN_ONE_REQUEST and not reordered:
        echoed = (await client.complete(ids, 1, echo=True, **_BY_ID)).tokens
        return [_scored(ids[at], echoed[at : at + 1]) for at in range(start, len(ids))]
    return [
        _scored(ids[at], (await client.complete(ids[:at], 1, allowed_token_ids=[ids[at]], **_BY_ID)).tokens)
        for at in range(start, len(ids))
    ]


def _scored(token: int, reported: list[Token]) -> ScoredToken:
    if not reported:
        return ScoredToken(token, None, {})
    # The token itself is listed too, however unlikely it is.
    top = heapq.nlargest(TOP_TOKENS, reported[0].top.items(), key=lambda listed: listed[1])
    return ScoredToken(token, reported[0].logprob, {name.removeprefix("token_id:"): chance for name, chance in top})
