"""Say what a canary will cost in boots, time and downtime, before it is spent."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.compare.plan import Plan
from lanewright.lane import Lane
from lanewright.stats.order import BLOCK
from lanewright.stats.rules import SLOWDOWN_IN_TURNS
from lanewright.store.runs import Record, Store

_FIRST_BOOTS = 2
_RECENT_RUNS = 30
# Only until a lane has been timed. vLLM compiles kernels and captures graphs at each boot.
_ASSUMED_BOOT_SECONDS = {"vllm": 240}
_OTHER_BOOT_SECONDS = 20
_ASSUMED_PROBE_SECONDS = 180


def about(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def boots_in_turns(plan: Plan) -> tuple[int, int]:
    """Return the boots after the first round of samples, and after the last. Each block of timed pairs takes one."""
    more_stages = bool(plan.extras.workload) + bool(plan.extras.load)
    first, last = (SLOWDOWN_IN_TURNS.trials[look] // BLOCK * (1 + more_stages) for look in (0, plan.looks - 1))
    return _FIRST_BOOTS + first, _FIRST_BOOTS + last


def estimate(lane: Lane, plans: Sequence[Plan], store: Store) -> list[str]:
    """Return the lines to show before the first boot, for one canary or a series of them."""
    earlier = _last_timed_run(lane, store)
    if earlier:
        boot_seconds = earlier["timing"]["boot_seconds"] / earlier["boots"]
        probe_seconds = earlier["timing"]["wall_seconds"] - earlier["timing"]["boot_seconds"]
        source = f"a boot took {about(boot_seconds)} in run {earlier['id']}"
    else:
        boot_seconds = _ASSUMED_BOOT_SECONDS.get(lane.engine, _OTHER_BOOT_SECONDS)
        probe_seconds = _ASSUMED_PROBE_SECONDS
        source = f"a guess of {about(boot_seconds)} a boot, since this lane has not been timed"

    def cost(boots: Sequence[int]) -> str:
        times = (
            min(count * boot_seconds + probe_seconds, plan.time_limit or math.inf)
            for count, plan in zip(boots, plans, strict=True)
        )
        return f"{sum(boots)} boots and about {about(sum(times))}"

    fewest, most = zip(*map(boots_in_turns, plans), strict=True)
    together = cost([_FIRST_BOOTS] * len(plans))
    in_turns = cost(fewest) + (f", or up to {cost(most)} for a close call" if most != fewest else "")
    costs = {"together": together, "turns": in_turns, "auto": f"{together} if both twins fit; if not, {in_turns}"}
    lines = [f"cost: {costs[lane.twin.schedule]} ({source})"]
    if lane.twin.production:
        limited = all(plan.time_limit for plan in plans)
        lines.append("production will be down for all of that time" + ("" if limited else "; --time-limit bounds it"))
    return lines


def _last_timed_run(lane: Lane, store: Store) -> Record | None:
    """A run that ended before its samples says nothing about how long they take."""
    for run in store.recent(_RECENT_RUNS, lane.name):
        if run.get("boots") and run["shape"] and run["baseline"]["file"] == str(lane.path.absolute()):
            return run
    return None
