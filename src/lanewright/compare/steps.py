"""The steps of a canary, the cheap ones first. Once a check has failed, the dear ones are not taken."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from lanewright.checks import quality
from lanewright.checks.check import Check
from lanewright.checks.comparison import compare, pool_gains
from lanewright.checks.inspection import Inspection, inspect
from lanewright.checks.load import sweep
from lanewright.checks.probes import health, recall, replay, serving, slips, speed
from lanewright.checks.probes.fidelity import FIDELITY
from lanewright.checks.probes.likelihood import LIKELIHOOD
from lanewright.checks.probes.turn import TURN
from lanewright.checks.proofs import prove
from lanewright.checks.shape import affordable_depth, choose_shape, longest_prompt
from lanewright.compare import depth
from lanewright.compare.change import changed_knobs
from lanewright.compare.failure import TwinError
from lanewright.compare.plan import Plan
from lanewright.compare.record import Recorder
from lanewright.compare.sampling import Sampler
from lanewright.compare.twins import SIDES, Side, Twins, other
from lanewright.progress import Progress, ticking
from lanewright.stats.rules import overall

_ALWAYS = (
    *("boot", "proofs", "placement", "health", "chat", "generation", "warm_repeat"),
    *(probe.name for probe in serving.SERVING),
    *("truncation", FIDELITY.name, LIKELIHOOD.name, recall.NAME, TURN.name, depth.FULL_CONTEXT),
)


@dataclass
class Steps:
    twins: Twins
    plan: Plan
    recorder: Recorder
    progress: Progress
    _baseline_serving: dict[slips.ServingProbe, slips.Result] = field(default_factory=dict)
    _deadline: float = math.inf

    async def take(self) -> None:
        limit = asyncio.timeout(self.plan.time_limit)
        self._deadline = time.monotonic() + (self.plan.time_limit or math.inf)
        try:
            async with limit:
                await self._in_order()
        except TwinError as failure:
            self.recorder.check(failure.as_check())
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            await self.twins.close()
        if "candidate" not in self.recorder.proven:
            self.recorder.prove("candidate", prove(self.twins.launches["candidate"], None))
        left = [name for name in self._names() if name not in self.recorder.checks]
        reason = "the candidate had already failed" if self._failed else "the time limit came first"
        if limit.expired():
            summary = f"the canary was stopped after {self.plan.time_limit:g} s"
            untried = f"not measured: {', '.join(left)}" if left else None
            self.recorder.check(Check("time_limit", "inconclusive", summary, untried, "give it a longer --time-limit"))
        elif not self._failed and (doubt := quality.unjudged(map(asdict, self.recorder.checks.values()))):
            self.recorder.check(doubt)
        for name in left:
            self.recorder.check(Check(name, "skipped", reason))

    def _names(self) -> list[str]:
        workload = [replay.FIDELITY_NAME, replay.SPEED_NAME] if self.plan.extras.workload else []
        return [*_ALWAYS, *workload, *([sweep.ERRORS_NAME, sweep.NAME] if self.plan.extras.load else [])]

    @property
    def _failed(self) -> bool:
        return self.recorder.verdict == "fail"

    async def _in_order(self) -> None:
        twins, recorder, extras = self.twins, self.recorder, self.plan.extras
        before = await self._inspect("baseline")
        twins.plan_candidate_boot()
        usual_depth = None
        if not twins.together:  # now or never, without another boot
            usual_depth = await self._depth(before)
            for probe in serving.SERVING:
                await self._baseline_on(probe)
        after = await self._inspect("candidate", before)
        if any(recorder.checks[name].verdict == "fail" for name in ("proofs", "placement", "health")):
            return  # this is not the engine that was asked for, so its speed and answers would mean nothing

        sampler = await self._sampler(before, after, usual_depth or await self._depth(before))
        await self._compare_serving(serving.SERVING)
        recorder.check((await depth.compare(twins, "truncation", sampler.shape.depth, self.progress))[0])
        await self._usual_probes(sampler)
        if extras.workload and not self._failed:
            await sampler.run(replay.probes(extras.workload))
        if extras.load and not self._failed:
            await self._load(sampler, extras.load)
        if self.plan.quick:
            recorder.check(Check(depth.FULL_CONTEXT, "skipped", "--quick: no request was sent at the full context"))
        elif not self._failed:
            await self._full_context()
        if twins.is_up("candidate"):
            async with twins.using("candidate") as target:
                at_the_end = health.judge(before.fault, await health.fault(target))
            if at_the_end.verdict != "pass":  # a sound reply does not make up for an unsound one at the start
                recorder.check(at_the_end)

    async def _inspect(self, side: Side, baseline: Inspection | None = None) -> Inspection:
        twins, recorder = self.twins, self.recorder
        changed = changed_knobs(*(twins.launches[each] for each in SIDES)) if baseline else []
        async with twins.using(side) as target:
            if baseline:
                recorder.check(Check("boot", "pass", "a completion came back"))
            self.progress.step(f"reading the {side}'s evidence")
            evidence = baseline.evidence if baseline else None
            found = await inspect(
                target, twins.launches[side], lambda: twins.log(side), self.progress, changed, evidence
            )
        twins.contexts[side] = found.evidence.capacity.context
        recorder.prove(side, found.proofs)
        if baseline:
            checks, warnings = compare(baseline, found, changed, twins.device)
            for check in checks:
                recorder.check(check)
            for warning in warnings:
                self.progress.warn(warning)
            recorder.gain(pool_gains(baseline, found))
        return found

    async def _depth(self, baseline: Inspection) -> int:
        if known := baseline.launch.lane.gate.depth or (self.plan.shared and self.plan.shared.shape["depth_tokens"]):
            return known
        async with self.twins.using("baseline") as target:
            self.progress.step("finding a depth that the baseline can afford")
            return await affordable_depth(target, baseline.evidence.capacity)

    async def _sampler(self, before: Inspection, after: Inspection, usual_depth: int) -> Sampler:
        same_model, lane = before.launch.serves_same_model(after.launch), before.launch.lane
        capacities = [side.evidence.capacity for side in (before, after)]
        shape = choose_shape(lane, usual_depth, capacities, same_model)
        haystack = self.plan.extras.recall.depth(shape.depth, longest_prompt(capacities, same_model), self.progress)
        shape = replace(shape, recall_depth=haystack)
        await self.twins.plan_sampling()
        # Trials are laid out with either twin's tokenizer and template, so only these runs have the same trials.
        comparable = same_model and before.chat.prompt_tokens == after.chat.prompt_tokens
        shared = self.plan.shared
        known = shared.samples if shared and comparable and shared.shape == shape.describe() else {}
        schedule = "together" if self.twins.together else "turns"
        self.recorder.fields(shape=shape.describe(), schedule=schedule, _shares_baseline=comparable)
        return Sampler(
            self.twins, shape, lane.gate, same_model, self.plan, known, self.recorder, self.progress, self._deadline
        )

    async def _serve(self, side: Side, probe: slips.ServingProbe) -> slips.Result:
        """A death ends the canary, unless the baseline has that fault."""
        during = f"the {probe.name} probe"
        async with self.twins.using(side):  # a failure to boot is none of the probe's doing
            pass
        try:
            async with self.twins.using(side, during) as target, ticking(self.progress, f"{during} on the {side}"):
                result = await slips.measure(probe, target, baseline=side == "baseline")
        except TwinError as failure:
            if failure.outcome != "died" or (side == "candidate" and not (await self._baseline_on(probe)).died):
                raise
            if side == "baseline":
                self.progress.warn(f"the baseline fails {probe.name}: {failure}")
            return slips.Result(slips.SlipError(str(failure), "died"), 1)
        self.twins.set_log_aside(side)
        return result

    async def _baseline_on(self, probe: slips.ServingProbe) -> slips.Result:
        if probe not in self._baseline_serving:
            self._baseline_serving[probe] = await self._serve("baseline", probe)
        return self._baseline_serving[probe]

    async def _compare_serving(self, probes: Sequence[slips.ServingProbe]) -> None:
        """Where it is still up, the baseline is asked only about what the candidate gets wrong."""
        results = [await self._serve("candidate", probe) for probe in probes]
        for probe, result in zip(probes, results, strict=True):
            before = await self._baseline_on(probe) if result.faulty else slips.Result()
            check, earlier = slips.judge(probe, before, result), self.recorder.checks.get(probe.name)
            # Under load, pressure is tried a second time, and the graver result stands.
            if not earlier or overall([earlier.verdict, check.verdict]) == overall([check.verdict]):
                self.recorder.check(check)
            if before.slip and not before.died and not (probe.optional and before.faulty):
                self.progress.warn(f"the baseline fails {probe.name} too: {before.slip.what}")

    async def _usual_probes(self, sampler: Sampler) -> None:
        needles = recall.probe(self.plan.extras.recall, sampler.shape.recall_depth)
        if sampler.same_model:
            reason = "the model is the same, so fidelity is judged instead"
            self.recorder.check(Check(LIKELIHOOD.name, "skipped", reason))
        await sampler.run([FIDELITY, *([] if sampler.same_model else [LIKELIHOOD]), needles, TURN], shown=speed.SPEED)
        self.recorder.gain(speed.gains(*sampler.sides(speed.SPEED)))
        for side, timed, asked in zip(SIDES, sampler.sides(speed.SPEED), sampler.sides(needles), strict=True):
            self.recorder.figure("speed_by_depth", side, speed.by_depth(timed))
            self.recorder.figure("recall_by_depth", side, recall.by_depth(asked))
            self.recorder.figure("recall_by_kind", side, recall.by_kind(asked))

    async def _load(self, sampler: Sampler, plan: sweep.LoadPlan) -> None:
        workload, sweeps = self.plan.extras.workload, []
        for side in SIDES:
            await self.twins.until_quiet(other(side))
            async with self.twins.using(side, "the load sweep") as target:
                self.progress.note(f"sweeping the load on the {side}")
                sweeps.append(await sweep.sweep(target, sampler.shape, plan, workload, self.progress))
            self.recorder.figure("load", side, sweeps[-1])
            plan = plan.with_rates_of(sweeps[0])
        self.recorder.check(sweep.judge_errors(*sweeps))
        if not self._failed:
            await self._compare_serving([sweep.pressure_probe(plan, sampler.shape)])
        if not self._failed:
            await sampler.run([sweep.burst_probe(plan, workload)])

    async def _full_context(self) -> None:
        await self.twins.leave_alone("candidate")
        self.progress.note("sending one request at the candidate's full context; --quick skips this")
        check, attempt = await depth.compare(self.twins, depth.FULL_CONTEXT, None, self.progress)
        self.recorder.check(check)
        if attempt and attempt.reply and attempt.outcome == "served":
            point = speed.point(attempt.tokens, attempt.reply.first_token_seconds, attempt.reply)
            self.recorder.figure(
                "speed_by_depth", "candidate", [*self.recorder.figures["speed_by_depth"]["candidate"], point]
            )
