"""Each probe on its own. With no baseline, a measurement passes if it could be made and met no fault."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import fmean, median
from typing import Any

from lanewright.checks.check import Check
from lanewright.checks.extras import Extras
from lanewright.checks.load import sweep
from lanewright.checks.probes import chat, deep, generation, health, ladder, recall, replay, serving, slips, speed
from lanewright.checks.probes.base import Probe, Sample, Shape, first_fault
from lanewright.checks.probes.fidelity import FIDELITY
from lanewright.checks.probes.likelihood import LIKELIHOOD
from lanewright.checks.probes.turn import TURN
from lanewright.checks.shape import affordable_depth, choose_shape, longest_prompt
from lanewright.config.messages import suggestion
from lanewright.engines.evidence import Capacity
from lanewright.engines.overtaking import try_overtaking
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress, ticking
from lanewright.servers.server import Target
from lanewright.stats.rules import Verdict, overall
from lanewright.stats.spread import spread

_RECALL_TRIALS = 4
_MOST_SLOTS = 32


@dataclass(frozen=True)
class Bench:
    target: Target
    lane: Lane  # for the sizes in its gate
    extras: Extras
    turn: Mapping[str, int]  # sizes that replace the lane's
    progress: Progress

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.target.context or self.extras.recall.max_input_tokens)

    @property
    def room(self) -> int:
        if self.target.context is None and self.extras.recall.max_input_tokens:
            return self.extras.recall.max_input_tokens
        return longest_prompt([self.capacity], same_tokenizer=self.target.engine is not None)

    async def shape(self, *, deep: bool = True) -> Shape:
        """Finding an affordable depth takes a few requests, which are spared where it is not needed."""
        asked = self.extras.recall.max_input_tokens
        depth = asked or self.lane.gate.depth or (await affordable_depth(self.target, self.capacity) if deep else 0)
        lane = self.lane.model_copy(update={"gate": self.lane.gate.model_copy(update={"depth": None})})
        shape = replace(choose_shape(lane, depth, [self.capacity], self.target.engine is not None), **self.turn)
        needed = shape.prefix_tokens + shape.new_tokens + shape.output_tokens
        if self.target.context and needed > self.target.context:
            what = f"a turn of {needed:,} tokens does not fit a context of {self.target.context:,}"
            raise LanewrightError(what, remedy="lower --prefix-tokens, --new-tokens or --output-tokens")
        return shape

    async def samples(self, probe: Probe, shape: Shape, trials: int) -> list[Sample]:
        taken: list[Sample] = []
        while len(taken) < trials and not first_fault(taken):
            async with ticking(self.progress, f"{probe.name}, trial {len(taken) + 1} of {trials}"):
                taken.append(await (await probe.trial(self.target, shape, len(taken)))(self.target))
        return taken


@dataclass(frozen=True)
class Result:
    checks: list[Check]
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        verdicts = [check.verdict for check in self.checks]
        return "inconclusive" if set(verdicts) == {"skipped"} else overall(verdicts)


def _measured(name: str, samples: list[Sample], read: Callable[[], tuple[str, dict[str, Any]]]) -> Result:
    if fault := first_fault(samples):
        return Result(
            [
                Check(
                    name,
                    "fail" if any(sample.get("broken") for sample in samples) else "inconclusive",
                    f"the server {fault}",
                )
            ]
        )
    summary, figures = read()
    return Result([Check(name, "pass", summary)], figures)


async def _health(bench: Bench) -> Result:
    return Result([health.judge_alone(await health.fault(bench.target))])


async def _chat(bench: Bench) -> Result:
    return Result([chat.judge(chat.Chat("sound"), await chat.measure(bench.target))])


async def _generation(bench: Bench) -> Result:
    return Result([generation.judge_alone(await generation.measure(bench.target))])


async def _warm_repeat(bench: Bench) -> Result:
    most = bench.extras.recall.max_input_tokens or ladder.RUNGS[-2]
    climbed = await ladder.climb(bench.target, most, bench.progress, until_a_hit=True)
    return Result(ladder.judge_cache(climbed), {"repeat": asdict(climbed.repeat) if climbed.repeat else None})


async def _truncation(bench: Bench) -> Result:
    most = bench.extras.recall.max_input_tokens or bench.target.context or ladder.RUNGS[-1]
    climbed = await ladder.climb(bench.target, most, bench.progress, seconds=bench.target.client.timeout)
    return Result([ladder.judge_truncation(climbed.rungs, bench.target)])


async def _full_context(bench: Bench) -> Result:
    tokens = deep.deepest(bench.target)
    if tokens is None:
        raise LanewrightError("the server does not say how long its context is", remedy="give it with --max-context")
    async with ticking(bench.progress, f"a prompt of {tokens:,} tokens"):
        found = await deep.send(bench.target, tokens)
    return Result([Check("full_context", "pass" if found.outcome == "served" else "fail", found.account)])


async def _serving(probes: tuple[slips.ServingProbe, ...], bench: Bench) -> Result:
    checks = []
    for probe in probes:
        async with ticking(bench.progress, probe.name):
            checks.append(slips.judge_alone(probe, await slips.measure(probe, bench.target)))
    return Result(checks)


async def _pressure(bench: Bench) -> Result:
    users = max(bench.extras.load.concurrency) if bench.extras.load else serving.PRESSURE_REQUESTS
    return await _serving((serving.pressure_probe(users, bench.turn.get("prefix_tokens", 0)),), bench)


async def _speed(bench: Bench) -> Result:
    samples = await bench.samples(speed.SPEED, await bench.shape(), speed.TRIALS)
    if all(sample["empty"] for sample in samples):
        return Result([Check("speed", "fail", "the server answers with no text")])
    summary = f"prefill at {median(sample['prefill'] for sample in samples):,.0f} tokens/s"
    return Result([Check("speed", "pass", summary)], {"speed_by_depth": speed.by_depth(samples)})


async def _turn(bench: Bench) -> Result:
    shape = await bench.shape()
    samples = await bench.samples(TURN, shape, TURN.rule.trials[0])

    def read() -> tuple[str, dict[str, Any]]:
        seconds = [sample["seconds"] for sample in samples]
        sizes = f"{shape.new_tokens} tokens on a warm {shape.prefix_tokens:,}, and {shape.output_tokens} out"
        return f"{sizes}: {median(seconds):.2f} s", {"latency_seconds": spread(seconds)}

    return _measured(TURN.name, samples, read)


async def _fidelity(bench: Bench) -> Result:
    shape, trials = await bench.shape(), FIDELITY.rule.trials[0]
    first, again = [await bench.samples(FIDELITY, shape, trials) for _ in range(2)]

    def read() -> tuple[str, dict[str, Any]]:
        distances = [loss for pair in zip(first, again, strict=True) for loss in FIDELITY.losses(*pair)]
        summary = f"asked twice, the server is {fmean(distances):.4f} from itself over {len(distances)} positions"
        return summary, {"distance": spread(distances)}

    return _measured(FIDELITY.name, first + again, read)


async def _likelihood(bench: Bench) -> Result:
    samples = await bench.samples(LIKELIHOOD, await bench.shape(deep=False), LIKELIHOOD.rule.trials[0])

    def read() -> tuple[str, dict[str, Any]]:
        nats, tokens = (sum(sample[name] for sample in samples) for name in ("nats", "tokens"))
        return f"{nats / tokens:.3f} nats per token over {tokens:,} tokens", {"nats_per_token": nats / tokens}

    return _measured(LIKELIHOOD.name, samples, read)


async def _recall(bench: Bench) -> Result:
    plan = replace(bench.extras.recall, style="question") if bench.target.chat_only else bench.extras.recall
    if plan.life and not bench.capacity.context:
        raise LanewrightError("the server does not say how long its context is", remedy="give --max-input-tokens")
    shape = await bench.shape(deep=not plan.life)
    depth = plan.depth(shape.depth, bench.room, bench.progress)
    samples = await bench.samples(recall.probe(plan, depth), shape, _RECALL_TRIALS)
    figures = {"recall_by_depth": recall.by_depth(samples), "recall_by_kind": recall.by_kind(samples)}
    if not first_fault(samples) and (reason := recall.too_hard(samples)):
        remedy = "try a lower --max-input-tokens or the other --recall-style, to tell the lane's fault from the model's"
        return Result([Check(recall.NAME, "inconclusive", f"the server {reason}", remedy=remedy)], figures)
    return _measured(recall.NAME, samples, lambda: (f"{recall.tally(samples)} of {recall.reach(samples)}", figures))


async def _workload(bench: Bench) -> Result:
    assert bench.extras.workload
    turns, salt, replies = bench.extras.workload.turns, replay.salt(bench.target.salt), []
    for number, turn in enumerate(turns, 1):
        bench.progress.step(f"request {number} of {len(turns)}")
        replies.append(await replay.tried(replay.timed, bench.target, turn, salt))
    served = [reply for reply in replies if "refused" not in reply]
    names = {"latency_seconds": "seconds"} | {name: name for name in ("first_token_seconds", "per_token_seconds")}
    figures = {name: spread(reply[key] for reply in served) for name, key in names.items()}
    faults = [
        f"{turn.where} gets {reply.get('refused', 'an empty reply')}"
        for turn, reply in zip(turns, replies, strict=True)
        if reply.get("refused") or reply["empty"]
    ]
    summary = f"{len(turns) - len(faults)} of {len(turns)} requests are answered"
    return Result([Check("workload", "fail" if faults else "pass", summary, "\n".join(faults[:10]) or None)], figures)


async def _load(bench: Bench) -> Result:
    plan, shape = bench.extras.load or sweep.LoadPlan(), await bench.shape(deep="prefix_tokens" not in bench.turn)
    swept = await sweep.sweep(bench.target, shape, plan, bench.extras.workload, bench.progress)
    checks = [sweep.judge_errors(None, swept)]
    if checks[0].verdict == "pass":
        checks += (await _serving((sweep.pressure_probe(plan, shape),), bench)).checks
    return Result(checks, {"shape": shape.describe(), "load": swept})


async def _priority(bench: Bench) -> Result:
    slots = max(bench.extras.load.concurrency) if bench.extras.load else bench.lane.knobs.get("max_sequences")
    slots = slots if isinstance(slots, int) else _MOST_SLOTS  # unset, or left to the engine
    async with ticking(bench.progress, "sending an urgent request after a queue"):
        tried = await try_overtaking(bench.target.client, slots, bench.target.context)
    verdict: Verdict = "inconclusive" if tried.works is None else "pass" if tried.works else "fail"
    remedies = {
        "inconclusive": "give at least the number of requests that the server runs at once, with --concurrency",
        "fail": "vLLM needs scheduling_policy: priority; llama.cpp has no priorities",
    }
    return Result([Check("priority", verdict, tried.quote, remedy=remedies.get(verdict))])


PROBES: dict[str, Callable[[Bench], Awaitable[Result]]] = {
    "recall": _recall,
    "workload": _workload,
    "load": _load,
    "priority": _priority,
    "serving": partial(_serving, serving.SERVING),
    "speed": _speed,
    "typical_turn": _turn,
    "fidelity": _fidelity,
    "likelihood": _likelihood,
    "warm_repeat": _warm_repeat,
    "full_context": _full_context,
    "truncation": _truncation,
    "health": _health,
    "chat": _chat,
    "generation": _generation,
    **{probe.name: partial(_serving, (probe,)) for probe in serving.SERVING},
    "pressure": _pressure,
}


NEED_COMPLETIONS = ("priority", "speed", "typical_turn", "fidelity", "likelihood", "health", "generation")
NEED_COUNTS = ("speed", "typical_turn", "workload")


async def run_probe(name: str, bench: Bench) -> Result:
    """Run a probe. Figures from an engine that writes noise are no pass, so its health is checked as well."""
    result = await PROBES[name](bench)
    if result.verdict != "pass" or name == "health" or bench.target.chat_only:
        return result
    checked = health.judge_alone(await health.fault(bench.target))
    return replace(result, checks=[*result.checks, checked]) if checked.verdict == "fail" else result


def probe_named(name: str, extras: Extras) -> str:
    spelt = name.strip().lower().replace("-", "_")
    if spelt not in PROBES:
        raise LanewrightError(f"unknown probe {name!r}", remedy=suggestion(spelt, PROBES))
    if spelt == "workload" and not extras.workload:
        raise LanewrightError("this probe replays your requests", remedy="give them with --workload FILE")
    unused = {
        "--material": extras.recall.life and spelt != "recall",
        "--workload": extras.workload and spelt not in ("workload", "load"),
        "--concurrency, --rate or --requests": extras.load and spelt not in ("load", "priority", "pressure"),
    }
    if option := next((option for option, idle in unused.items() if idle), None):
        raise LanewrightError(f"the probe {spelt} has no use for {option}", remedy="leave it out")
    return spelt
