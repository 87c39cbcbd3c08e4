"""Known answers, asked all at once. Each request counts from a number of its own, so a mix-up between them shows."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from lanewright.checks.base import Pair, Setup
from lanewright.checks.plan import LoadPlan
from lanewright.checks.result import Result
from lanewright.checks.serving import CheckFailedError, ServingCheck
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.workloads.prose import unrepeated
from lanewright.workloads.workload import Sample, Workload

_USUAL_REQUESTS = 6  # more than llama.cpp's four slots
_GIVEN_LINES, _OUTPUT_TOKENS = 4, 16
_PLACES = ("north quay", "top deck", "red barge", "east dock", "low shelf", "old pier", "last cart")


class PressureCheck(ServingCheck):
    """Simultaneous requests each get their own right answer."""

    def __init__(self) -> None:
        ask = partial(_ask_at_once, _USUAL_REQUESTS, 0)
        if_passed = "requests at once each get their own right answer"
        super().__init__("pressure", if_passed, ask, stress=True, sends=f"{_USUAL_REQUESTS} short requests at once")

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        requests = (
            max(setup.plan.load.concurrency) if setup.plan.load and setup.schedule == "alone" else _USUAL_REQUESTS
        )
        return Workload(sizes={"requests": requests, "prefix_tokens": setup.plan.turn.get("prefix_tokens", 0)})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        requests = workload.sizes["requests"]
        sample = await self.try_wordings(server, partial(_ask_at_once, requests, workload.sizes["prefix_tokens"]))
        server.new_log_lines()
        return sample | {"requests": requests}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        result = super().judge(pairs, setup)
        if result.verdict != "pass":
            return result
        return replace(result, summary=f"{pairs[-1].candidate['requests']} {result.summary}")


class PressureUnderLoadCheck(PressureCheck):
    """The same again, at the load sweep's highest concurrency, and with prompts that together fill the KV cache."""

    needs, costly, part = ("sizes",), True, "speed"  # it belongs with the load sweep

    def __init__(self) -> None:
        super().__init__()
        self.stress, self.sends = False, "long requests at once"  # whoever asks for load has asked for this

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1,) if setup.schedule == "alone" else (2,)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        requests = max(2, *(setup.plan.load or LoadPlan()).concurrency)
        return Workload(sizes={"requests": requests, "prefix_tokens": setup.sizes.prefix_tokens})


async def _ask_at_once(requests: int, prefix_tokens: int, server: Server, wording: int) -> None:
    """With a prefix, each request also has that much text to itself, so that together they fill the KV cache."""
    if server.chat_only:
        raise CheckFailedError("the server has no /v1/completions", "unable")
    prompts, answers = [], []
    for number in range(requests):
        first, place = 100 * (1 + number) + 10 * wording + 1, _PLACES[number % len(_PLACES)]
        lines = [f"Crate {crate} is on the {place}.\n" for crate in range(first, first + _GIVEN_LINES + 5)]
        own = await server.fit(unrepeated(f"pressure {wording} {number}", prefix_tokens), prefix_tokens)
        prompts.append("".join([*own, "\n\n" if own else "", *lines[:_GIVEN_LINES], "Crate"]))
        answers.append("".join(lines[_GIVEN_LINES:]).removeprefix("Crate"))

    async def ask(prompt: str) -> Completion:
        return await server.client.complete(prompt, _OUTPUT_TOKENS, **server.exact_length)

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
            raise CheckFailedError(f"{what}; alone it is right", "silent")
        if len(wrong) < requests:
            raise CheckFailedError(f"{what}; alone it is wrong too")
        raise CheckFailedError(f"it cannot continue a counted list, even alone: {text[:60]!r}", "unable")


def _is_right(reply: str, answer: str) -> bool:
    """Only the first line is judged, since a model may end the list after it."""
    line = reply.strip().partition("\n")[0]
    return len(line.split()) >= 4 and answer.strip().startswith(line.strip())
