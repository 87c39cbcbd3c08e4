"""SGLang's own routes."""

from __future__ import annotations

import json
import math
import secrets
from collections.abc import Collection, Mapping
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
_REORDERED_PIECE = 7  # tokens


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
    """Score the text in one request, which takes the context from the cache. If `reordered`, in small pieces."""
    start, ids = len(await tokenize(client, context)), await tokenize(client, context + text)
    if not reordered:
        return await _scored(client, ids, start)
    apart = {"extra_key": secrets.token_hex(8)}  # or the cache would give back the very sums of an earlier reading
    pieces = range(start, len(ids), _REORDERED_PIECE)
    return [each for at in pieces for each in await _scored(client, ids[: at + _REORDERED_PIECE], at, **apart)]


async def _scored(client: Client, ids: list[int], start: int, **fields: Any) -> list[ScoredToken]:
    """Score ids[start:]. The reply begins one token earlier, with an entry that has no probabilities."""
    asked = {"return_logprob": True, "logprob_start_len": max(0, start - 1), "top_logprobs_num": TOP_TOKENS}
    one_token = {"temperature": 0, "max_new_tokens": 1}
    reply = await client.json("/generate", {"input_ids": ids, "sampling_params": one_token, **asked, **fields})
    with expected_form("/generate"):
        listed = zip(reply["meta_info"]["input_token_logprobs"], reply["meta_info"]["input_top_logprobs"], strict=True)
        return [
            ScoredToken(token, own[0], {str(each[1]): _chance(each[0]) for each in top or ()})
            for token, (own, top) in zip(ids[start:], list(listed)[bool(start) :], strict=True)
        ]


def _chance(logprob: float | None) -> float:
    return math.nan if logprob is None else math.exp(logprob)
