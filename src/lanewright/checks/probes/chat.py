"""Chat: the other probes send plain completions, which never meet the chat template."""

from __future__ import annotations

from dataclasses import dataclass

from lanewright.checks.check import Check
from lanewright.checks.probes.soundness import is_noise
from lanewright.checks.quality import REPAIR_BASELINE
from lanewright.client import RefusedError
from lanewright.servers.server import Target


@dataclass(frozen=True)
class Chat:
    reply: str = ""
    prompt_tokens: int = 0
    refusal: str | None = None
    offered: bool = True  # a base model has no chat template, which is no fault of its engine

    @property
    def fault(self) -> str | None:
        if self.refusal or not self.reply.strip():
            return self.refusal or "a chat reply has no text"
        return f"a chat reply is noise: {self.reply!r}" if is_noise(self.reply) else None


async def measure(target: Target) -> Chat:
    try:
        reply = await target.client.chat([{"role": "user", "content": "Name one kind of boat."}], 16)
    except RefusedError as error:
        if error.turned_away:
            raise
        return Chat(refusal=error.what, offered=error.status >= 500 and "template" not in error.body.lower())
    return Chat(reply.text, reply.prompt_tokens)


def judge(baseline: Chat, candidate: Chat) -> Check:
    if candidate.fault is None:
        return Check("chat", "pass", f"a chat request is answered: {candidate.reply!r}")
    if baseline.fault and candidate.offered:
        return Check("chat", "inconclusive", f"neither side can chat: {candidate.fault}", remedy=REPAIR_BASELINE)
    if baseline.fault:
        return Check("chat", "skipped", f"the baseline cannot chat either: {baseline.fault}")
    return Check("chat", "fail", candidate.fault)


def warning(baseline: Chat, candidate: Chat) -> str | None:
    if baseline.fault or candidate.fault or baseline.prompt_tokens == candidate.prompt_tokens:
        return None
    return (
        f"a chat is now worded differently ({baseline.prompt_tokens} → {candidate.prompt_tokens} tokens), "
        "and only a grossly wrong template would fail a check; read some replies"
    )
