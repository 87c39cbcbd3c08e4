"""Light checks of a server that people may be using."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, replace

from lanewright.checks.base import Check, Setup
from lanewright.checks.ladder import SECONDS, LadderCheck, expected_seconds, in_own_settings, rungs_up_to
from lanewright.checks.long_prompt import LongPrompt, overflow
from lanewright.checks.questions import names_capital
from lanewright.checks.result import Result
from lanewright.checks.serving import ServingCheck
from lanewright.client import StalledError
from lanewright.progress import ticking
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sample, Workload

_LONGEST_OVERFLOW = 270_000  # even to tokenize more is no light request
_THINKING_TOKENS = 512


def intentions(most_tokens: int) -> list[str]:
    sizes = ", ".join(f"{tokens:,}" for tokens in rungs_up_to(most_tokens))
    return [
        "reads /v1/models, and the tokenizer and settings where the server shows them",
        "sends about 10 short prompts, one at a time, and more only to confirm a fault",
        f"sends prompts of about {sizes} tokens, each at most twice, within the context and {SECONDS} s each",
        "sends one prompt just past the stated context, which a sound server refuses without any work",
        "changes no setting",
    ]


class RepliesCheck(Check):
    """A few short chats are answered soundly, and make sense."""

    name = "replies"

    def __init__(self, checks: Sequence[ServingCheck]) -> None:
        self._checks = checks
        # Word salad has content, no tags and no loops. So has the reply of a model that is only weak or specialised.
        self._sense = ServingCheck("answers", "a plain question is answered", names_capital)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        server.thinking_tokens, samples = _THINKING_TOKENS, {}
        for check in self._checks:
            sample = samples[check.name] = await check.measure(server, workload)
            # A base model has no chat template, which is no fault of its server.
            if sample.get("kind") == "refused" and re.search(r"(?i)answered 4|template", sample["fault"]):
                return {"no_template": sample["fault"]}
        if not any(check.is_faulty(samples[check.name]) for check in self._checks):
            samples[self._sense.name] = await self._sense.measure(server, workload)
        return samples

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        [sample] = samples
        if "no_template" in sample:
            return [Result("chat", "inconclusive", sample["no_template"], remedy="give the model a chat template")]
        results = [result for check in self._checks for result in check.judge_alone([sample[check.name]], setup)]
        if self._sense.name in sample:
            [sense] = self._sense.judge_alone([sample[self._sense.name]], setup)
            doubted = replace(sense, verdict="inconclusive", remedy="read some replies, to see whether they make sense")
            results.append(sense if sense.verdict == "pass" else doubted)
        return results


class StatedContextCheck(LadderCheck):
    """After the ladder, a prompt just past the stated context is refused."""

    async def measure(self, server: Server, workload: Workload) -> Sample:
        sample = await super().measure(server, workload)
        longest = LongPrompt(**sample["rungs"][-1])
        if longest.outcome == "served" and server.context and _is_light(server, longest, server.context):
            try:
                async with ticking(server.progress, "a prompt past the context"):
                    past = await overflow(server, server.context)
            except StalledError as error:
                past = LongPrompt(
                    0, "hung", "a prompt past the context is worked on, and not refused", evidence=error.what
                )
            sample["overflow"] = asdict(past)
        return sample

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        context = _judge_context(samples[0], setup.candidate.capacity.context)
        return [*super().judge_alone(samples, setup), *in_own_settings([context], setup.candidate)]


def _is_light(server: Server, longest: LongPrompt, context: int) -> bool:
    """An engine that cuts a long prompt then works on a whole context of it."""
    if server.engine.cuts_prompts:
        return context <= 1.25 * longest.tokens or expected_seconds(longest, context) <= SECONDS
    return context <= _LONGEST_OVERFLOW


def _judge_context(sample: Sample, context: int | None) -> Result:
    name, longest = "context", LongPrompt(**sample["rungs"][-1])
    if longest.outcome == "refused" and context is None:
        summary = "the server does not state its context, but refuses what is too long"
        return Result(name, "pass", summary, longest.summary)
    if longest.outcome != "served":
        return Result(name, "skipped", "a shorter prompt had already failed")
    tried = f"prompts were tried up to {longest.tokens:,} tokens; `lanewright ceiling` tries a twin to its limit"
    if context is None:
        remedy = "give the context that you expect with --max-context"
        return Result(name, "inconclusive", "the server does not say how long its context is", tried, remedy)
    if "overflow" not in sample:
        return Result(name, "skipped", f"a prompt past {context:,} tokens would be no light request", tried)
    past = LongPrompt(**sample["overflow"])
    if past.outcome == "refused":
        return Result(name, "pass", past.summary, tried)
    if past.seconds and not past.counted_tokens:
        return Result(name, "inconclusive", "a prompt meant to be past the context is answered, with no token counts")
    cut = "an over-long prompt is silently truncated: " if past.outcome == "cut" else ""
    remedy = "make the server refuse what does not fit, and state the limit that it really has"
    return Result(name, "fail", cut + past.summary, past.evidence, remedy)
