"""The table of checks. A comparison runs its rows in order, the cheap ones first."""

from __future__ import annotations

from collections.abc import Sequence

from lanewright.checks import questions
from lanewright.checks.audit import RepliesCheck, StatedContextCheck
from lanewright.checks.base import Check
from lanewright.checks.context import FullContextCheck, TruncationCheck
from lanewright.checks.deep_prompt import DeepPrompt
from lanewright.checks.fidelity import DeepFidelityCheck, FidelityCheck
from lanewright.checks.fidelity_alone import LikelihoodCheck, RepeatabilityCheck
from lanewright.checks.health import ChatCheck, GenerationCheck, HealthCheck, StillHealthyCheck
from lanewright.checks.ladder import RUNGS, LadderCheck
from lanewright.checks.load.sweep import BurstCheck, PriorityCheck, SweepCheck
from lanewright.checks.plan import LoadPlan, Plan
from lanewright.checks.pooling import AgreementCheck, BatchCheck, PoolingHealthCheck
from lanewright.checks.pressure import PressureCheck, PressureUnderLoadCheck
from lanewright.checks.recall import RecallCheck
from lanewright.checks.replay.arrivals import ArrivalsCheck
from lanewright.checks.replay.fidelity import ReplayFidelityCheck
from lanewright.checks.replay.pooled import ReplayPooledCheck
from lanewright.checks.replay.replies import ReplayRepliesCheck
from lanewright.checks.replay.speed import ReplayOnceCheck, ReplaySpeedCheck
from lanewright.checks.sampling import SamplingCheck
from lanewright.checks.serving import ServingCheck
from lanewright.checks.settings import PlacementCheck, ProofsCheck, WarmRepeatCheck
from lanewright.checks.side_by_side import SideBySideCheck
from lanewright.checks.speed import SpeedCheck
from lanewright.checks.tools.check import DeepToolCallCheck, ToolCallsCheck
from lanewright.checks.turn import TurnCheck
from lanewright.engines.base import PoolingTask

# The checks of one row are sampled and judged together, and a failure in one row ends the run.
Table = Sequence[Sequence[Check]]


def comparison_checks(plan: Plan) -> Table:
    deep, log = DeepPrompt(), plan.workload
    table: list[list[Check]] = [
        [ProofsCheck(), PlacementCheck(), HealthCheck(), ChatCheck(), GenerationCheck(), WarmRepeatCheck()],
        # The user's own requests say the most, and their lengths set those of the later checks.
        [ReplayRepliesCheck(log)] if log and log.judged else [],
        [FidelityCheck(), SideBySideCheck()],
        [ReplayFidelityCheck(log)] if log and log.judged else [],
        [*serving_checks()],
        [SamplingCheck()],
        [TruncationCheck()],
        # Before the deep prompt, which costs far more, and would slow the timed requests while it is in the cache.
        [SpeedCheck(), TurnCheck()],
        [ReplaySpeedCheck(log)] if log and log.turns else [],
        *_arrivals(plan),
        [FullContextCheck(deep)],
        [DeepFidelityCheck(deep)],
        [RecallCheck(deep)],
    ]
    if plan.load:
        table += [[SweepCheck(plan.load)], [PressureUnderLoadCheck()], [BurstCheck(plan.load)]]
    return [*filter(None, table), [DeepToolCallCheck()], [StillHealthyCheck()]]


def _arrivals(plan: Plan) -> list[list[Check]]:
    return [[ArrivalsCheck(plan.workload, plan.arrivals)]] if plan.workload and plan.arrivals else []


def pooling_checks(task: PoolingTask, plan: Plan) -> Table:
    """Return what takes the place of a comparison's checks, once the first side turns out to write no text."""
    opening = [ProofsCheck(), PlacementCheck(), PoolingHealthCheck()]
    own = [[ReplayPooledCheck(plan.workload, task)]] if plan.workload else []
    return [opening, [AgreementCheck(embeds=task == "embeddings")], *own, [BatchCheck()]]


def chosen(table: Table, plan: Plan) -> Table:
    """Return the checks of the plan's part, and of those only the ones that it names, if it names any."""
    named = {*plan.checks, *(each.builds_on for row in table for each in row if each.name in plan.checks)}

    def is_wanted(check: Check) -> bool:
        is_named = not plan.checks or not {check.name, *check.names}.isdisjoint(named)
        return is_named and check.is_in(plan.only)

    return [kept for row in table if (kept := list(filter(is_wanted, row)))]


def reply_checks() -> list[ServingCheck]:
    return [
        ServingCheck("content", "a finished reply has content", questions.content, essential=True),
        ServingCheck("tags", "no template or think tag leaks into a reply", questions.tags),
        ServingCheck("loops", "a reply does not loop", questions.loops, essential=True),
        ServingCheck("streaming", "streamed and unstreamed text agree", questions.streaming),
    ]


def serving_checks() -> list[ServingCheck | ToolCallsCheck]:
    return [
        *reply_checks(),
        ServingCheck("answers", "a plain question is answered, and the turn ends", questions.answers),
        ServingCheck("history", "earlier messages reach the model", questions.history, wordings=1, optional=True),
        ServingCheck("json_schema", "a reply keeps to its JSON schema", questions.json_schema, optional=True),
        ToolCallsCheck(),
        ServingCheck("vision", "a solid colour is named", questions.vision, optional=True),
        ServingCheck(
            "overflow",
            "an over-long prompt gets a 400 that names the limit",
            questions.refuses_overflow,
            wordings=1,
            stress=True,
            sends="one prompt past the context",
        ),
        PressureCheck(),
    ]


def bench_checks(plan: Plan) -> dict[str, Table]:
    """Return what `bench` runs for each name: any check of a comparison, or the form that it takes for one server."""
    checks = [check for row in comparison_checks(Plan()) for check in row]
    named: dict[str, Table] = {each.name: [[each]] for each in checks if each.sends and each.stands_alone}
    return named | {
        "serving": [serving_checks()],
        "tool_calls_deep": [[ToolCallsCheck()], [DeepToolCallCheck()]],
        "fidelity": [[RepeatabilityCheck()]],
        "likelihood": [[LikelihoodCheck()]],
        "warm_repeat": [[LadderCheck(plan.max_input_tokens or RUNGS[-2], truncation=False)]],
        "truncation": [[LadderCheck(plan.max_input_tokens, cache=False)]],
        "workload": _arrivals(plan) or ([[ReplayOnceCheck(plan.workload)]] if plan.workload else []),
        "load": [[SweepCheck(plan.load or LoadPlan())], [PressureUnderLoadCheck()]],
        "priority": [[PriorityCheck()]],
    }


def audit_checks(most_tokens: int) -> Table:
    return [[HealthCheck(), RepliesCheck(reply_checks()), StatedContextCheck(most_tokens)]]
