"""Say what a run will cost in requests, boots, time and downtime, before it is spent."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.checks.plan import Plan
from lanewright.checks.table import Table
from lanewright.compare.run import Run, load_run
from lanewright.lane import Lane
from lanewright.stats.order import BLOCK
from lanewright.stats.timing import SLOWDOWN_IN_TURNS
from lanewright.store.runs import Store

_FIRST_BOOTS = 2
_RECENT_RUNS = 30
# Only until a lane has been timed. vLLM compiles kernels and captures graphs at each boot.
_ASSUMED_BOOT_SECONDS = {"vllm": 240}
_OTHER_BOOT_SECONDS = 20
_ASSUMED_CHECK_SECONDS = 180


def about(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def boots_in_turns(plan: Plan) -> tuple[int, int]:
    """Return the boots after the first round of samples, and after the last. Each block of timed pairs takes one."""
    more_stages = bool(plan.workload) + bool(plan.load)
    first, last = (SLOWDOWN_IN_TURNS.trials[at] // BLOCK * (1 + more_stages) for at in (0, plan.rounds - 1))
    return _FIRST_BOOTS + first, _FIRST_BOOTS + last


def estimate(lane: Lane, plans: Sequence[Plan], store: Store, twins: int = 2) -> list[str]:
    """Return the lines to show before the first boot, for one canary or a series of them."""
    earlier = _last_timed_run(lane, store)
    if earlier and earlier.timing and earlier.boots:
        boot_seconds = earlier.timing.boot_seconds / earlier.boots
        check_seconds = earlier.timing.wall_seconds - earlier.timing.boot_seconds
        source = f"a boot took {about(boot_seconds)} in run {earlier.id}"
    else:
        boot_seconds = _ASSUMED_BOOT_SECONDS.get(lane.engine, _OTHER_BOOT_SECONDS)
        check_seconds = _ASSUMED_CHECK_SECONDS
        source = f"a guess of {about(boot_seconds)} a boot, since this lane has not been timed"

    def cost(boots: Sequence[int]) -> str:
        times = (
            min(count * boot_seconds + check_seconds, plan.time_limit or math.inf)
            for count, plan in zip(boots, plans, strict=True)
        )
        return f"{sum(boots)} boot{'s' * (sum(boots) > 1)} and about {about(sum(times))}"

    fewest, most = zip(*map(boots_in_turns, plans), strict=True)
    together = cost([twins] * len(plans))
    in_turns = cost(fewest) + (f", or up to {cost(most)} for a close call" if most != fewest else "")
    costs = {"together": together, "turns": in_turns, "auto": f"{together} if both twins fit; if not, {in_turns}"}
    lines = [f"cost: {costs[lane.twin.schedule] if twins == 2 else together} ({source})"]
    if lane.twin.production:
        limited = all(plan.time_limit for plan in plans)
        lines.append("production will be down for all of that time" + ("" if limited else "; --time-limit bounds it"))
        if twins == 2 and len(plans) == 1:
            lines.append("with --baseline URL, it is measured first and is then down for only one boot")
    return lines


def requests_to_a_url(table: Table, plan: Plan, depth: int | None) -> list[str]:
    """Return a line for each kind of request that a running server will get."""
    names: dict[str, list[str]] = {}
    for check in (check for row in table for check in row if check.sends and (plan.stress or not check.stress)):
        names.setdefault(check.cost(), []).append(check.name)
    lines = [f"{', '.join(each)}: {cost}" for cost, each in names.items()]
    pace = "some at once" if plan.stress or plan.load else "one at a time"
    spared = "" if plan.stress else "; nothing is meant to crash it, unless you add --stress"
    depth = max(depth or 0, plan.max_input_tokens or 0)
    length = (
        f"has up to {depth:,} tokens" if depth else "fills the context" if plan.material else "takes about a second"
    )
    return [*lines, f"requests go {pace}, and a long prompt {length}{spared}"]


def _last_timed_run(lane: Lane, store: Store) -> Run | None:
    """A run that ended before its samples says nothing about how long they take."""
    for record in store.recent(_RECENT_RUNS, lane.name):
        run = load_run(record) if record.get("boots") else Run()
        if run.kind == "canary" and run.shape and run.baseline and run.baseline.file == str(lane.path.absolute()):
            return run
    return None
