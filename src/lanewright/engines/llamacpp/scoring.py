"""Score a given text on llama-server, which reports probabilities only for tokens that it generates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lanewright.client import Client, GarbledError
from lanewright.engines.distribution import TOP_TOKENS, ScoredToken

_REORDERED_TOKENS = 8
# What the cache happens to hold changes the order of the sums, so a context up to this long is computed afresh.
_MOST_UNCACHED = 512


async def render_chat(client: Client, chat: Mapping[str, Any]) -> str | None:
    match await client.page("/apply-template", chat):
        case {"prompt": str(prompt)}:
            return prompt
    return None


async def score(client: Client, context: str, text: str, reordered: bool) -> list[ScoredToken]:
    """Force each token in turn. The server reports its probability before the bias, and caches all that came before.

    `reordered` has the end of the context computed a token at a time, and not in one batch with the rest.
    """
    start, pieces = len(await _pieces(client, context)), await _pieces(client, context + text)
    ids = [piece["id"] for piece in pieces]
    # The server reports nothing for a token that is half a character, so a whole one is forced in its place.
    whole = {piece["id"] for piece in pieces if isinstance(piece["piece"], str)}
    stand_in = max(whole)
    first = max(1, start - _REORDERED_TOKENS) if reordered else start
    scored = []
    for at in range(first, len(ids)):
        forced = ids[at] if ids[at] in whole else stand_in
        scored.append(await _score_next(client, ids[:at], ids[at], forced, cached=at > first or at > _MOST_UNCACHED))
    return scored[start - first :]


async def _pieces(client: Client, text: str) -> list[dict[str, Any]]:
    match await client.json("/tokenize", {"content": text, "add_special": True, "with_pieces": True}):
        case {"tokens": [{"id": int(), "piece": _}, *_] as pieces}:
            return list(pieces)
    raise GarbledError("/tokenize gave no tokens")


async def _score_next(client: Client, prompt: list[int], token: int, forced: int, cached: bool) -> ScoredToken:
    body = {
        "prompt": prompt,
        "n_predict": 1,
        "n_probs": TOP_TOKENS,
        "logit_bias": [[forced, 1000]],
        "temperature": 0,
        "ignore_eos": False,
        "cache_prompt": cached,
        "response_fields": ["completion_probabilities"],  # or the whole prompt would come back each time
    }
    match await client.json("/completion", body):
        case {"completion_probabilities": [{"id": chosen, "logprob": logprob, "top_logprobs": list(listed)}, *_]}:
            logprobs = {each["id"]: each["logprob"] for each in listed}
            top = {str(each): math.nan if value is None else math.exp(value) for each, value in logprobs.items()}
            return ScoredToken(token, logprob if chosen == token else logprobs.get(token), top)
    return ScoredToken(token, None, {})
