"""Known answers, asked all at once. Each request counts from a number of its own, so a mix-up between them shows."""

from __future__ import annotations

import asyncio

from lanewright.checks.probes.slips import SlipError
from lanewright.client import Completion
from lanewright.servers.server import Target
from lanewright.workloads.prose import unrepeated

_GIVEN_LINES, _OUTPUT_TOKENS = 4, 16
_PLACES = ("north quay", "top deck", "red barge", "east dock", "low shelf", "old pier", "last cart")


async def attempt(requests: int, prefix_tokens: int, target: Target, wording: int) -> None:
    """With a prefix, each request also has that much text to itself, so that together they fill the KV cache."""
    if target.chat_only:
        raise SlipError("the server has no /v1/completions", "unable")
    prompts, answers = [], []
    for number in range(requests):
        first, place = 100 * (1 + number) + 10 * wording + 1, _PLACES[number % len(_PLACES)]
        lines = [f"Crate {crate} is on the {place}.\n" for crate in range(first, first + _GIVEN_LINES + 5)]
        own = await target.fit(unrepeated(f"pressure {wording} {number}", prefix_tokens), prefix_tokens)
        prompts.append("".join([*own, "\n\n" if own else "", *lines[:_GIVEN_LINES], "Crate"]))
        answers.append("".join(lines[_GIVEN_LINES:]).removeprefix("Crate"))

    async def ask(prompt: str) -> Completion:
        return await target.client.complete(prompt, _OUTPUT_TOKENS, **target.exact_length)

    replies = await asyncio.gather(*map(ask, prompts), return_exceptions=True)
    wrong = []
    for prompt, answer, reply in zip(prompts, answers, replies, strict=True):
        if isinstance(reply, BaseException):
            raise reply
        if not _is_right(reply.text, answer):
            wrong.append((prompt, answer, reply.text))
    if wrong:
        prompt, answer, text = wrong[0]
        what = f"{len(wrong)} of {requests} answers are wrong when asked at once, such as {text[:60]!r}"
        if _is_right((await ask(prompt)).text, answer):
            raise SlipError(f"{what}; alone it is right", "silent")
        if len(wrong) < requests:
            raise SlipError(f"{what}; alone it is wrong too")
        raise SlipError(f"it cannot continue a counted list, even alone: {text[:60]!r}", "unable")


def _is_right(reply: str, answer: str) -> bool:
    """Only the first line is judged, since a model may end the list after it."""
    line = reply.strip().partition("\n")[0]
    return len(line.split()) >= 4 and answer.strip().startswith(line.strip())
