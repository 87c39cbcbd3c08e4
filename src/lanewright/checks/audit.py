"""Light checks of a server that people may be using."""

from __future__ import annotations

import re
from dataclasses import asdict, replace
from typing import Any

from lanewright.checks.check import Check
from lanewright.checks.probes import deep, health, ladder, serving, slips
from lanewright.client import StalledError
from lanewright.progress import Progress, ticking
from lanewright.servers.remote import READ_THE_LOG, Server, connected
from lanewright.servers.server import Target
from lanewright.stats.rules import overall

_LONGEST_OVERFLOW = 270_000  # even to tokenize more is no light request
_THINKING_TOKENS = 512
_SEVERITIES = {"fail": "error", "inconclusive": "warning"}


def intentions(most_tokens: int) -> list[str]:
    sizes = ", ".join(f"{tokens:,}" for tokens in ladder.rungs_up_to(most_tokens))
    return [
        "reads /v1/models, and the tokenizer and settings where the server shows them",
        "sends about 10 short prompts, one at a time, and more only to confirm a fault",
        f"sends prompts of about {sizes} tokens, each at most twice, within the context and {ladder.SECONDS} s each",
        "sends one prompt just past the stated context, which a sound server refuses without any work",
        "changes no setting",
    ]


async def audit(server: Server, most_tokens: int, progress: Progress) -> dict[str, Any]:
    async with connected(server, progress, needs_counts=False) as target:
        checks = await _replies(replace(target, thinking_tokens=_THINKING_TOKENS), progress)
        climbed = await ladder.climb(target, most_tokens, progress)
        checks += [*ladder.judge_cache(climbed), ladder.judge_truncation(climbed.rungs, target)]
        checks.append(await _context(target, climbed.rungs[-1], progress))
    findings = [
        {
            "severity": severity,
            "check": check.name,
            "cause": check.summary,
            "evidence": check.evidence,
            "remedy": check.remedy or READ_THE_LOG,
        }
        for verdict, severity in _SEVERITIES.items()
        for check in checks
        if check.verdict == verdict
    ]
    document: dict[str, Any] = server.redactor.data(
        {
            "verdict": overall(check.verdict for check in checks),
            "url": server.url,
            "model": target.client.model,
            "engine": target.engine.name if target.engine else None,
            "context_tokens": target.context,
            "findings": findings,
            "checks": [asdict(check) for check in checks],
        }
    )
    return document


async def _replies(target: Target, progress: Progress) -> list[Check]:
    progress.step("reading a few short replies")
    checks = [] if target.chat_only else [health.judge_alone(await health.fault(target))]
    for probe in serving.REPLIES:
        result = await slips.measure(probe, target)
        # A base model has no chat template, which is no fault of its server.
        if result.slip and result.slip.kind == "refused" and re.search(r"(?i)answered 4|template", result.slip.what):
            return [*checks, Check("chat", "inconclusive", result.slip.what, remedy="give the model a chat template")]
        checks.append(slips.judge_alone(probe, result))
    if all(check.verdict in ("pass", "skipped") for check in checks):
        # Word salad has content, no tags and no loops. So has the reply of a model that is only weak or specialised.
        answers = slips.judge_alone(serving.NAMES_CAPITAL, await slips.measure(serving.NAMES_CAPITAL, target))
        doubted = replace(answers, verdict="inconclusive", remedy="read some replies, to see whether they make sense")
        checks.append(answers if answers.verdict == "pass" else doubted)
    return checks


async def _context(target: Target, longest: deep.Deep, progress: Progress) -> Check:
    name = "context"
    if longest.outcome == "refused" and target.context is None:
        return Check(
            name, "pass", "the server does not state its context, but refuses what is too long", longest.account
        )
    if longest.outcome != "served":
        return Check(name, "skipped", "a shorter prompt had already failed")
    tried = f"prompts were tried up to {longest.tokens:,} tokens; `lanewright ceiling` tries a twin to its limit"
    if target.context is None:
        remedy = "give the context that you expect with --max-context"
        return Check(name, "inconclusive", "the server does not say how long its context is", tried, remedy)
    if target.context > _LONGEST_OVERFLOW:
        return Check(name, "skipped", f"a prompt past {target.context:,} tokens would be no light request", tried)
    try:
        async with ticking(progress, "a prompt past the context"):
            found = await deep.overflow(target, target.context)
    except StalledError as error:
        return Check(name, "fail", "a prompt past the context is worked on, and not refused", error.what)
    if found.outcome == "refused":
        return Check(name, "pass", found.account, tried)
    if found.reply and not found.reply.prompt_tokens:
        return Check(name, "inconclusive", "a prompt meant to be past the context is answered, with no token counts")
    cut = "an over-long prompt is silently truncated: " if found.outcome == "cut" else ""
    remedy = "make the server refuse what does not fit, and state the limit that it really has"
    return Check(name, "fail", cut + found.account, remedy=remedy)
