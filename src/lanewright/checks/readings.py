"""Have a server read passages: score a given text where its engine can, and otherwise write on by itself."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from lanewright.checks.differences import Reading
from lanewright.client import RefusedError
from lanewright.completion import Token
from lanewright.engines.distribution import TOP_TOKENS, Top
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sample, Workload

REPLY_TOKENS = 16
_RENDERED = ("messages", "tools", "chat_template_kwargs", "add_generation_prompt", "continue_final_message")
_SAME_CHANCE = 0.999  # but for rounding
# Of the listed tokens at the most predictable position. Twenty of 262,144 equally likely tokens still hold the first.
_LEAST_MASS, _MOST_MASS = 5e-5, 1.05
# Some chat templates state today's date, which would set a snapshot apart from its own server a day later.
_DATE_FORMATS, _FIXED_DAY = ("%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%B %d, %Y"), date(2025, 3, 14)


async def read_passages(server: Server, workload: Workload) -> Sample:
    readings = []
    for request in workload.requests:
        try:
            readings.append(await _read(server, workload.body(request), request.notes.get("reordered", False)))
        except RefusedError as error:
            if error.unparsed:  # it wrote half a character
                readings.append({"tops": []})
            elif error.status >= 500 or error.turned_away:
                raise
            elif "question" in request.body:  # a model with no chat template is judged on the other passages
                readings.append(None)
            else:
                return {"fault": f"refuses to give log-probabilities ({error.what})"}
    return fault_of_readings(readings) or {"readings": readings}


def fault_of_readings(readings: Iterable[Reading]) -> Sample | None:
    """Return the sample of a server whose readings cannot be compared."""
    tops = [top for reading in readings if reading for top in reading["tops"]]
    if not all(math.isfinite(chance) for top in tops for chance in top.values()):
        return {"fault": "gives log-probabilities that are not finite", "broken": True}
    fault = _unusable(tops)
    return {"fault": fault} if fault else None


async def _read(server: Server, body: Mapping[str, Any], reordered: bool) -> Reading:
    engine, prompt = server.engine, body.get("prompt", "")
    if "text" not in body:
        said = (
            {"messages": [{"role": "user", "content": body["question"]}]} if "question" in body else {"prompt": prompt}
        )
        return await read_reply(server, said)
    if engine.score is None:
        return None
    if "question" in body:
        chat = {"messages": [{"role": "user", "content": body["question"]}]}
        if not (engine.render_chat and (opening := await engine.render_chat(server.client, chat))):
            return None
        for form in _DATE_FORMATS:
            opening = opening.replace(date.today().strftime(form), _FIXED_DAY.strftime(form))
        prompt = opening + prompt
    scored = await engine.score(server.client, prompt, body["text"], reordered)
    logprobs = [each.logprob if each.logprob is not None and math.isfinite(each.logprob) else None for each in scored]
    return {"ids": [each.id for each in scored], "logprobs": logprobs, "tops": _rounded(each.top for each in scored)}


async def read_given_reply(server: Server, request: Mapping[str, Any], text: str, reordered: bool) -> Reading:
    """Return the distributions all through a given reply. One that a side chose itself would bias a signed loss."""
    engine, prompt = server.engine, request.get("prompt")
    if prompt is None and engine.render_chat:
        prompt = await engine.render_chat(server.client, {key: request[key] for key in _RENDERED if key in request})
    if not (engine.score and prompt and text):
        return None
    scored = await engine.score(server.client, prompt, text, reordered)
    return {"ids": [each.id for each in scored], "tops": _rounded(each.top for each in scored)}


async def read_reply(server: Server, request: Mapping[str, Any], most: int = REPLY_TOKENS) -> dict[str, Any]:
    """Return the distributions of the server's own greedy reply, for at most so many tokens."""
    wanted = {"logprobs": True, "top_logprobs": TOP_TOKENS} if "messages" in request else {"logprobs": TOP_TOKENS}
    length = min(request.get("max_tokens", most), most)
    reply = await server.client.generate({**request, **wanted, "max_tokens": length})
    # A default penalty or a grammar can pass over the likeliest token. What follows is then another text's.
    detours = (at + 1 for at, token in enumerate(reply.tokens) if _is_detour(token))
    return {"tops": _rounded(token.top for token in reply.tokens[: next(detours, None)])}


def _is_detour(token: Token) -> bool:
    return bool(token.top) and math.exp(min(token.logprob, 0)) < min(1, max(token.top.values())) * _SAME_CHANCE


def _rounded(tops: Iterable[Top]) -> list[Top]:
    return [{token: float(f"{chance:.6g}") for token, chance in top.items()} for top in tops]


def _unusable(tops: Iterable[Top]) -> str | None:
    """Return why the top tokens at some positions cannot be compared, if they cannot."""
    listed = [top for top in tops if top]
    if not listed:
        return "gives no log-probabilities"
    # vLLM's --logprobs-mode can put logits in their place. Very negative ones would look identical on any two sides.
    if not _LEAST_MASS <= max(sum(top.values()) for top in listed) <= _MOST_MASS:
        return "gives logits, or other scores that do not add up as probabilities do"
    if all(len(top) > 1 and sum(map(bool, top.values())) == 1 for top in listed):
        return "gives log-probabilities from after sampling, which leave only one token"
    return None
