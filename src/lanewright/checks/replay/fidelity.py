"""Both sides read the baseline's whole replies to the user's turns, and their distributions are compared."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from random import Random
from typing import Any

from lanewright.checks.base import Need, Pair, Setup
from lanewright.checks.differences import Reading
from lanewright.checks.quality import CONTROL_TRIALS, QualityCheck
from lanewright.checks.readings import fault_of_readings, read_given_reply, read_reply
from lanewright.checks.replay.comparing import is_one_model
from lanewright.checks.replay.judging import REPLIES
from lanewright.checks.replay.outcomes import Said
from lanewright.checks.replay.sending import Routed, attempt, salt
from lanewright.checks.result import ALLOW_LOGPROBS, UNKNOWN
from lanewright.client import CHAT, GarbledError, RefusedError
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.workloads.as_chat import as_chat, has_media
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.turns import MOST_OUTPUT_TOKENS
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_LEAST_SHARE, _MOST_SHARE = 4, 16  # replies in one trial
_SPARE_TOKENS = 16


class ReplayFidelityCheck(QualityCheck):
    """An engine that cannot score a given text writes its own reply, which is compared until the two part."""

    name = control_of = "workload_fidelity"
    rounds, costly, builds_on = (2, 3, 5, 9, 16), True, REPLIES
    needs: tuple[Need, ...] = ()
    sends = f"up to {_MOST_SHARE} of your requests, with a one-token request for each token of their replies"

    def __init__(self, log: RequestLog) -> None:
        super().__init__()
        self._log = log
        self._laid_out: dict[int, Workload] = {}
        self._written: dict[int, str] = {}

    def skip_reason(self, setup: Setup) -> str | None:
        if not is_one_model(setup):
            return "the model changes, so its replies are judged and not its distributions"
        return None if self._readable(setup) else f"{UNKNOWN}the baseline gave no reply that has distributions"

    def _readable(self, setup: Setup) -> dict[int, tuple[Sample, Said]]:
        """Return the baseline's replies by turn, in the order of reading: each kind in turn, from the whole log."""
        samples = (pair.baseline for pair in setup.samples.get(REPLIES, ()) if "again" not in pair.baseline)
        replies = [
            each for sample in samples if sample for each in zip(sample["replies"], sample["_said"], strict=True)
        ]
        Random(0).shuffle(replies)
        seen, ranked = Counter[object](), []
        for outcome, said in replies:
            turn = self._log.turns[outcome["turn"]]
            if any(said) and as_chat(turn.route, turn.request()):
                seen[turn.kind] += 1
                ranked.append((min(seen[turn.kind], _LEAST_SHARE), outcome, said))
        return {outcome["turn"]: (outcome, said) for _, outcome, said in sorted(ranked, key=lambda each: each[0])}

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """Once the turns run out, they come again with a salt, which moves every sum."""
        readable = self._readable(setup)
        order = list(readable)
        share = min(max(math.ceil(len(order) / self.rounds[0]), _LEAST_SHARE), _MOST_SHARE)
        laps = (divmod(position, len(order)) for position in range(trial * share, (trial + 1) * share))
        requests = []
        for lap, at in sorted((lap, order[place]) for lap, place in laps):
            turn, (outcome, said) = self._log.turns[at], readable[at]
            most = min(MOST_OUTPUT_TOKENS, outcome["output_tokens"] or MOST_OUTPUT_TOKENS)
            body = as_chat(turn.route, turn.request(salt(f"lap {lap}") if lap else "", most=most)) or {}
            notes = {}
            if setup.baseline.can_score and setup.candidate.can_score and not has_media(body):
                if at not in self._written:
                    self._written[at] = await _as_written(server, body, said)
                notes["text"] = _with_room(self._written[at], outcome, setup)
            requests.append(TrialRequest(body=body, notes=notes))
        self._laid_out[trial] = Workload(requests=requests)
        return self._laid_out[trial]

    async def measure(self, server: Server, workload: Workload) -> Sample:
        readings = [await _read(server, request) for request in workload.requests]
        return fault_of_readings(readings) or {"_readings": readings}

    def readings(self, sample: Sample) -> list[Reading]:
        return list(sample["_readings"])

    def control(self, pairs: Sequence[Pair], setup: Setup) -> Workload | None:
        """The baseline reads the first replies again, with the same sums in another order."""
        if not self.wants_control(pairs, setup) or len(self._laid_out) < CONTROL_TRIALS:
            return None
        first = (request for trial in range(CONTROL_TRIALS) for request in self._laid_out[trial].requests)
        return Workload(
            requests=[each.model_copy(update={"notes": each.notes | {"reordered": True}}) for each in first]
        )

    def remedy_if_impossible(self, setup: Setup) -> str:
        return ALLOW_LOGPROBS


async def _as_written(server: Server, body: dict[str, Any], said: Said) -> str:
    """Return a reply as the model wrote it. Calls and reasoning have been parsed out, so only its tokens show that."""
    if not (said.calls or said.reasoning):
        return said.content
    reply = await attempt(server, Routed(CHAT, body | {"logprobs": True, "top_logprobs": 1}), stream=False)
    tokens = reply.tokens if isinstance(reply, Completion) else []
    return "".join(token.text for token in tokens) or said.reasoning + said.shown


def _with_room(text: str, outcome: Sample, setup: Setup) -> str:
    """Shorten a reply that filled the context, since a salt or another split into tokens would overflow it."""
    context = min(side.capacity.context or math.inf for side in (setup.baseline, setup.candidate))
    room, tokens = context - outcome["prompt_tokens"] - _SPARE_TOKENS, outcome["output_tokens"]
    return text if tokens <= room or not tokens else text[: max(0, int(len(text) * room / tokens))]


async def _read(server: Server, request: TrialRequest) -> Reading:
    """A request that is refused is left out; the check of the replies has judged that."""
    body, notes = request.body, request.notes
    try:
        if "text" not in notes:
            return await read_reply(server, body, MOST_OUTPUT_TOKENS)
        return await read_given_reply(server, body, notes["text"], notes.get("reordered", False))
    except RefusedError as error:
        await server.check_alive_after(error)
    except GarbledError:
        await server.ping()
    return None
