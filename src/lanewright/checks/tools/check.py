"""Do tool calls work as they do in the baseline: in short chats, and near the full context?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.long_prompt import deepest
from lanewright.checks.result import Result
from lanewright.checks.serving import death_sample
from lanewright.checks.tools import judging
from lanewright.checks.tools.asking import Asker, Cell, works
from lanewright.checks.tools.cases import AUTO, DEEP
from lanewright.checks.tools.routes import CHAT_ROUTE, ROUTES
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.server import BASELINE, Server
from lanewright.workloads.workload import Sample, Workload

_WORDING_ROOM = 16  # tokens by which one wording or route may be longer than another


class ToolCallsCheck(Check):
    """Every case, streamed and not, on every route."""

    name, sends = "tool_calls", "about 40 short requests, or two if the template has no tools"
    lazy_baseline = optional = True

    def __init__(self) -> None:
        self._doubts: set[Cell] | None = None  # the candidate's; a baseline that comes second is asked only these

    async def measure(self, server: Server, workload: Workload) -> Sample:
        sample = await self._ask(server, workload, self._doubts if server.role == BASELINE else None)
        server.new_log_lines()  # some requests provoke errors, which must not be blamed for a later death
        if server.role != BASELINE:
            self._doubts = set(judging.in_doubt(judging.cells_of(sample)))
        return sample

    async def _ask(self, server: Server, workload: Workload, only: set[Cell] | None) -> Sample:
        asker = Asker(server, only)
        await asker.ask_all()
        return judging.as_sample(asker.tries, thinks=asker.thinks)

    def is_faulty(self, sample: Sample) -> bool:
        return "fault" in sample or bool(judging.in_doubt(judging.cells_of(sample)))

    def sample_of_crash(self, error: EngineFailedError) -> Sample | None:
        return death_sample(error)

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        baseline, candidate = pairs[-1]
        if "fault" in candidate:
            if "fault" in baseline:
                return Result(self.name, "skipped", f"in the baseline too, {baseline['fault']}")
            return Result(self.name, "fail", candidate["fault"])
        if not baseline:
            return judging.alone(self.name, judging.cells_of(candidate))
        return judging.compared(self.name, judging.cells_of(baseline), judging.cells_of(candidate))

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        if pairs[-1].baseline.get("kind") == "died":
            yield f"the baseline fails {self.name}: {pairs[-1].baseline['fault']}"


class DeepToolCallCheck(ToolCallsCheck):
    """A streamed call at the end of a prompt that nearly fills the shorter of the two contexts."""

    name, sends = "tool_calls_deep", "one prompt that fills the context, if the model makes calls"
    stress = costly = whole_device = True
    builds_on = ToolCallsCheck.name

    def skip_reason(self, setup: Setup) -> str | None:
        if setup.plan.quick:
            return "--quick: no request was sent at the full context"
        if not (setup.baseline.capacity.context and setup.candidate.capacity.context):
            return "a side does not show its context"
        return None if _working(setup) else "no short call works"

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        tokens = min(deepest(side.capacity.context, side) or 0 for side in (setup.baseline, setup.candidate))
        if any(sample.get("thinks") for sample in _short_samples(setup)):
            tokens -= min(server.thinking_tokens, tokens // 4)
        working, repeat = _working(setup), setup.candidate.repeat
        # Without a prefix cache, each further route would cost the whole prefill again.
        routes = ROUTES if repeat and repeat.cached_tokens else [CHAT_ROUTE]
        served = {route.path: 1 for route in routes if any(cell.route == route.path for cell in working)}
        unforced = any(cell.case == AUTO.name for cell in working)
        return Workload(sizes={"tokens": tokens, "unforced": int(unforced), **served})

    async def _ask(self, server: Server, workload: Workload, only: set[Cell] | None) -> Sample:
        routes = [route for route in ROUTES if route.path in workload.sizes]
        if server.role == BASELINE and only is None:  # one right answer would not show that the baseline is steady
            only = {Cell(DEEP.name, route.path, True) for route in routes}
        asker = Asker(server, only)
        room = workload.sizes["tokens"] - DEEP.max_tokens - _WORDING_ROOM
        tokens = await asker.ask_deep(routes, room, forced=not workload.sizes["unforced"])
        return judging.as_sample(asker.tries, tokens=tokens)

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        result, tokens = super().judge(pairs, setup), pairs[-1].candidate.get("tokens")
        return replace(result, summary=f"{result.summary} (about {tokens:,} tokens)") if tokens else result


def _short_samples(setup: Setup) -> list[Sample]:
    return [pair.candidate for pair in setup.samples.get(ToolCallsCheck.name, ())]


def _working(setup: Setup) -> list[Cell]:
    cells = (each for sample in _short_samples(setup) for each in judging.cells_of(sample).items())
    return [cell for cell, tries in cells if works(tries)]
