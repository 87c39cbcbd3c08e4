"""Where the model changes, a few of each side's replies, for a person to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import Replies
from lanewright.client import RefusedError
from lanewright.servers.server import Server
from lanewright.workloads.passages import question
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_SHOWN_REPLIES, _SHOWN_TOKENS = 3, 48


class SideBySideCheck(Check):
    """It judges nothing."""

    name, part, judged, reusable = "replies", "quality", False, True
    stands_alone = False
    sends = f"{_SHOWN_REPLIES} questions, if the model changes"

    def skip_reason(self, setup: Setup) -> str | None:
        return "the model is the same" if setup.same_model and setup.schedule != "recording" else None

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        return Workload(requests=[TrialRequest(body={"question": question(at)}) for at in range(_SHOWN_REPLIES)])

    async def measure(self, server: Server, workload: Workload) -> Sample:
        replies = {}
        for body in workload.bodies():
            messages = [{"role": "user", "content": body["question"]}]
            try:
                reply = await server.client.chat(messages, _SHOWN_TOKENS, **server.no_thinking)
                replies[body["question"]] = (reply.content or reply.reasoning) + "…" * (reply.finish_reason == "length")
            except RefusedError as error:
                await server.check_alive_after(error)
                replies[body["question"]] = f"(error {error.status})"
        return {"replies": replies}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> None:
        return None

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        before, after = (sample.get("replies", {}) for sample in pairs[0])
        return {"replies": [Replies(asked, before[asked], after[asked]) for asked in before if asked in after]}
