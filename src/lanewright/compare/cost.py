"""Say what a run will cost in requests, boots, time and downtime, before it is spent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lanewright.checks.plan import Plan
from lanewright.checks.table import Table
from lanewright.compare.run import Run, load_run
from lanewright.compare.targets import Target
from lanewright.lane import Lane
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.store.runs import Store

_RECENT_RUNS = 30
# Guesses, in seconds, until a lane has been timed.
_PART_SECONDS = {"settings": 10, "serving": 30, "quality": 60, "speed": 60}
_REQUEST_SECONDS = 10  # for one of the user's, or of a load sweep, on both sides and with its repeats
_LOAD_REQUESTS = 16  # at each level, unless it is given
_GPU_PREFILL, _CPU_PREFILL = 2000, 100  # tokens a second
_GPU_DECODE, _CPU_DECODE = 50, 10
_PREFILLS, _LETTERS_A_TOKEN, _REPLY_TOKENS = 4, 4, 256  # each side reads a user's turn twice
_UNKNOWN_CONTEXT = 32_768
# The default limit is this many times the guess, or the measured time if that gives more.
_OVER_GUESS, _OVER_MEASURED = 4, 2


@dataclass(frozen=True)
class Forecast:
    """What is known of one run's cost before it starts."""

    fewest_boots: int
    most_boots: int
    boot_seconds: float  # for one
    check_seconds: float  # for all
    default_limit: int  # seconds
    time_limit: float | None  # the user's
    source: str

    @property
    def limit(self) -> float:
        return self.time_limit or self.default_limit

    @property
    def range(self) -> tuple[float, float]:
        """The seconds that it takes if the twins run together, and if they take turns."""
        return self.seconds(self.fewest_boots), self.seconds(self.most_boots)

    def seconds(self, boots: int) -> float:
        return min(boots * self.boot_seconds + self.check_seconds, self.limit)


def about(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def forecast(sides: Sequence[Target], plan: Plan, device: Device, store: Store) -> Forecast:
    """Estimate a comparison from the last one like it, or else by a guess, and derive its default limit."""
    launches = [side for side in sides if isinstance(side, Launch)]
    lane = launches[0].lane if launches else None
    fewest = most = len(launches)
    if lane and len(launches) == 2 and lane.twin.schedule != "together" and plan.only != "settings":
        most = 3 if plan.only == "quality" else 4
        fewest = 4 if lane.twin.schedule == "turns" and most == 4 else 2
    boot: float = max((each.engine.boot_seconds for each in launches), default=0)
    checks = _guessed_check_seconds(launches, plan, device)
    # Whoever sets a boot's timeout knows better how long one can take.
    is_set = lane is not None and "boot_timeout" in lane.twin.model_fields_set
    limit = most * (lane.twin.boot_timeout if lane and is_set else _OVER_GUESS * boot) + _OVER_GUESS * checks
    source = "a guess, since this has not been timed"
    if lane and (earlier := _last_timed_run(lane, plan, store)) and earlier.timing and earlier.boots:
        boot = earlier.timing.boot_seconds / earlier.boots
        spent = earlier.timing.wall_seconds - earlier.timing.boot_seconds
        checks = max(checks, spent) if earlier.check("time_limit") else spent
        limit = max(limit, _OVER_MEASURED * (most * boot + checks))
        source = f"a boot took {about(boot)} in run {earlier.id}"
    return Forecast(fewest, most, boot, checks, math.ceil(limit / 60) * 60, plan.time_limit, source)


def announcement(forecasts: Sequence[Forecast], lane: Lane | None) -> list[str]:
    """Return the lines to show before the first boot, for one comparison or a series of them."""
    first, lines = forecasts[0], []

    def cost(boots: Sequence[int]) -> str:
        seconds = sum(each.seconds(count) for each, count in zip(forecasts, boots, strict=True))
        return f"{sum(boots)} boot{'s' * (sum(boots) > 1)} and " * any(boots) + f"about {about(seconds)}"

    fewest, most = cost([each.fewest_boots for each in forecasts]), cost([each.most_boots for each in forecasts])
    condition = "for a close call" if lane and lane.twin.schedule == "turns" else "if the twins must take turns"
    lines.append(f"cost: {fewest}{f', or {most} {condition}' * (most != fewest)} ({first.source})")
    in_all = about(sum(each.limit for each in forecasts))
    each_run = f", and each run after {about(max(each.limit for each in forecasts))}" * (len(forecasts) > 1)
    lines.append(
        f"it stops after {in_all} at the latest{each_run}" + "; --time-limit changes that" * (not first.time_limit)
    )
    if lane and lane.twin.production:
        lines.append("production will be down for all of that time")
        if first.most_boots > 1 and len(forecasts) == 1:
            lines.append("with --baseline URL, it is measured first and is then down for only one boot")
    return lines


def requests_to_a_url(table: Table, plan: Plan, depth: int | None) -> list[str]:
    """Return a line for each kind of request that a running server will get."""
    names: dict[str, list[str]] = {}
    for check in (check for row in table for check in row if check.is_in(plan.only)):
        if check.sends and (plan.stress or not check.stress):
            names.setdefault(check.cost(), []).append(check.name)
    lines = [f"{', '.join(each)}: {cost}" for cost, each in names.items()]
    pace = "some at once" if plan.stress or plan.load or plan.arrivals else "one at a time"
    spared = "" if plan.stress else "; nothing is meant to crash it, unless you add --stress"
    depth = max(depth or 0, plan.max_input_tokens or 0)
    length = (
        f"has up to {depth:,} tokens" if depth else "fills the context" if plan.material else "takes about a second"
    )
    return [*lines, f"requests go {pace}, and a long prompt {length}{spared}"]


def _guessed_check_seconds(launches: Sequence[Launch], plan: Plan, device: Device) -> float:
    seconds: float = _PART_SECONDS[plan.only] if plan.only else sum(_PART_SECONDS.values())
    contexts = [each.knobs.get("max_context") or each.model.facts.context for each in launches]
    context = max((each if isinstance(each, int) else _UNKNOWN_CONTEXT for each in contexts), default=0)
    fills_context = plan.only in (None, "quality") and (launches or plan.stress) and not plan.quick
    tokens = max(
        plan.max_input_tokens or 0,
        (plan.gate.depth if plan.gate else launches[0].lane.gate.depth if launches else None) or 0,
        (context or _UNKNOWN_CONTEXT) if fills_context or plan.material else 0,
    )
    seconds += 2 * tokens / (_GPU_PREFILL if device.gpus else _CPU_PREFILL)
    requests = 0
    if log := plan.workload:
        requests = len(log.turns) + len(log.busiest) * bool(plan.arrivals)
        letters = sum(len(turn.text()) - len(turn.text(earlier=True)) * bool(turn.previous) for turn in log.turns)
        seconds += _PREFILLS * letters / _LETTERS_A_TOKEN / (_GPU_PREFILL if device.gpus else _CPU_PREFILL)
        written = sum(turn.max_tokens(_REPLY_TOKENS) for turn in log.turns)
        seconds += 2 * written / (_GPU_DECODE if device.gpus else _CPU_DECODE)
    if load := plan.load:
        levels = [*load.concurrency, *(0 for _ in load.rates or (0, 0))]
        requests += sum(max(level, load.requests or _LOAD_REQUESTS) for level in levels)
    return seconds + requests * _REQUEST_SECONDS


def _last_timed_run(lane: Lane, plan: Plan, store: Store) -> Run | None:
    """A run that stopped at a failure, or was asked for something else, says little about how long this one takes."""

    def asked(options: dict[str, object]) -> list[object]:
        given = (bool(options[name]) for name in ("quick", "material", "workload", "load"))
        return [options["only"], options["checks"], *given]

    for record in store.recent(_RECENT_RUNS, lane.name):
        run = load_run(record) if record.get("boots") and record.get("verdict") in ("pass", "inconclusive") else Run()
        is_alike = run.kind in ("canary", "compare") and asked(run.plan.model_dump()) == asked(plan.describe())
        if is_alike and run.baseline and run.baseline.file == str(lane.path.absolute()):
            return run
    return None
