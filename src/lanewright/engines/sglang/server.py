"""SGLang's own routes."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lanewright.client import Client, expected_form
from lanewright.engines.distribution import TOP_TOKENS, ScoredToken
from lanewright.engines.evidence import COPYING_PROMPT, dig
from lanewright.engines.metrics import MetricNames
from lanewright.engines.sglang.settled import flat_info, knob_settings
from lanewright.engines.tokenizer_routes import tokenize
from lanewright.progress import Progress

METRICS = MetricNames(
    kv_usage=("sglang:token_usage",),
    preemptions="sglang:num_retracted_requests_total",
    prefix_queries="sglang:prompt_tokens_total",
    prefix_hits="sglang:cached_tokens_total",
)


class SglangClient(Client):
    """SGLang's list of models gives the name that it serves as their source too, which says nothing of the weights."""

    async def model_entry(self) -> dict[str, Any]:
        return await super().model_entry() | {"root": (await _server_info(self)).get("model_path")}


async def _server_info(client: Client) -> dict[str, Any]:
    return flat_info(await client.page("/server_info") or await client.page("/get_server_info"))


async def settings(client: Client) -> dict[str, Any]:
    return knob_settings(await _server_info(client), await client.page("/v1/models"))


async def gather(client: Client, knobs: Mapping[str, Any], *_: Collection[str] | Progress) -> dict[str, Any]:
    facts = {"/v1/models": await client.page("/v1/models"), "/server_info": await _server_info(client)}
    if "speculation" in knobs:
        greedy = {"temperature": 0, "max_new_tokens": 64, "ignore_eos": True}
        reply = await client.page("/generate", {"text": COPYING_PROMPT, "sampling_params": greedy})
        if isinstance(counts := dig(reply, "meta_info"), dict):
            facts["verify_steps"] = counts.get("spec_verify_ct", 0)
    return facts


def forcing(text: str) -> dict[str, Any]:
    return {"ebnf": f"root ::= {json.dumps(text)}"}


async def score(client: Client, context: str, text: str, reordered: bool) -> list[ScoredToken]:
    """Score the text in one request, which takes the context from the cache. If `reordered`, each token in turn."""
    start, ids = len(await tokenize(client, context)), await tokenize(client, context + text)
    with expected_form("/generate"):
        if reordered:
            return [await _next(client, ids[:at], ids[at]) for at in range(start, len(ids))]
        # The reply begins one token earlier, with an entry that has no probabilities.
        found = await _logprobs(client, ids, logprob_start_len=max(0, start - 1))
        listed = list(zip(found["input_token_logprobs"], found["input_top_logprobs"], strict=True))[bool(start) :]
        return [_scored(token, *entry) for token, entry in zip(ids[start:], listed, strict=True)]


async def _next(client: Client, ids: list[int], token: int) -> ScoredToken:
    found = await _logprobs(client, ids, token_ids_logprob=[token])
    return _scored(token, found["output_token_ids_logprobs"][0][0], found["output_top_logprobs"][0])


async def _logprobs(client: Client, ids: list[int], **fields: Any) -> Any:
    asked = {"input_ids": ids, "return_logprob": True, "top_logprobs_num": TOP_TOKENS, **fields}
    reply = await client.json("/generate", asked | {"sampling_params": {"temperature": 0, "max_new_tokens": 1}})
    return reply["meta_info"]


def _scored(token: int, own: Sequence[Any], top: Sequence[Sequence[Any]] | None) -> ScoredToken:
    """Each entry is a log-probability, which is null if it is not finite, and then an id."""
    chances = {str(each[1]): math.nan if each[0] is None else math.exp(each[0]) for each in top or ()}
    return ScoredToken(token, own[0] and float(own[0]), chances)
