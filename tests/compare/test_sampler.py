"""Which trials are taken, on which boot, and when they are judged. The twins here are only a record of boots."""

import asyncio
from dataclasses import replace
from itertools import cycle
from unittest.mock import Mock

import pytest

from lanewright.checks.base import Check
from lanewright.checks.plan import Plan
from lanewright.checks.result import Estimate, Quality, Result
from lanewright.checks.timing import TimedCheck
from lanewright.compare.judging import INTERRUPTED
from lanewright.compare.recorder import Recorder
from lanewright.compare.run import Run
from lanewright.compare.sampling import Sampler
from lanewright.compare.schedule import Schedule
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.devices import Device
from lanewright.servers.managed import ManagedServer
from lanewright.servers.server import Server
from lanewright.workloads.workload import Workload
from tests.support.servers import setup


class Twin(ManagedServer):
    def __init__(self, role, boots):
        Server.__init__(self, role=role)
        self.process, self.boot_seconds, self._boots = None, [], boots

    async def start(self):
        if not self.running:
            self.process = Mock(alive=True)
            self.boot_seconds.append(1)
            self._boots.append(self)

    async def stop(self):
        self.process = None

    async def wait_until_idle(self):
        pass


class Comparison:
    """Goes through rows as the loop does."""

    def __init__(self, kind="together", **plan):
        self._boots = []
        self.twins = [Twin(role, self._boots) for role in ("baseline", "candidate")]
        self.recorder = Recorder(Run(), Mock(), Redactor([]))
        self.schedule = Schedule(self.twins, Device(None, ()), Progress())
        self.schedule.kind = kind
        self.progress = Mock(Progress)
        self.sampler = Sampler(self.schedule, self.recorder, self.progress)
        self.setup = replace(setup(schedule=kind), plan=Plan(**plan))

    async def run(self, *rows, guess=None):
        await self.twins[0].start()
        if self.schedule.kind == "turns":
            await self.sampler.take_ahead(rows, guess or self.setup)
            await self.schedule.give_turn(self.twins[1])
            self.sampler.trials.doubt_the_guess(sizes_hold=guess is None)
        await self.schedule.switch_to(self.twins[1])
        await self.sampler.run(rows, self.setup)
        await self.sampler.finish(self.setup)
        return self

    @property
    def boots(self):
        return "".join(twin.role[0] for twin in self._boots)

    @property
    def verdicts(self):
        return {result.name: result.verdict for result in self.recorder.run.checks}


class Scripted(Check):
    """Its verdict after each round of two trials is given. `asked` has a letter for each sample that was taken."""

    part = "quality"

    def __init__(self, name, *verdicts, **traits):
        self.name, self._verdicts, self.asked, self.judged_at = name, verdicts, "", []
        vars(self).update(traits)

    def trials(self, setup):
        return (2, 4, 6)

    async def workload(self, server, setup, trial):
        return Workload(sizes={"trial": trial, "depth": setup.sizes.depth_tokens})

    async def measure(self, server, workload):
        self.asked += server.role[0]
        return dict(workload.sizes)

    def judge(self, pairs, setup):
        assert all(pair.baseline["depth"] == pair.candidate["depth"] for pair in pairs)
        self.judged_at.append(len(pairs))
        self.pairs = pairs
        return Result(self.name, self._verdicts[(len(pairs) - 1) // 2], "", estimate=len(pairs), margin=1)


class Lazy(Check):
    """The baseline excuses a fault by having it too."""

    name, lazy_baseline, costly = "lazy", True, True

    def __init__(self, *faulty):
        self._faulty = faulty

    async def measure(self, server, workload):
        return {"fault": "wrong"} if server.role in self._faulty else {"right": True}

    def judge(self, pairs, setup):
        [(baseline, candidate)] = pairs
        return Result(self.name, "pass" if "right" in candidate else "skipped" if "fault" in baseline else "fail", "")


OPEN = "inconclusive"


@pytest.mark.parametrize(
    ("quality", "times", "boots", "verdict"),
    [
        (["fail"], ["pass"], "bc", "fail"),
        (["pass"], ["fail"], "bc", "fail"),
        ([OPEN, "fail"], [OPEN, "pass"], "bcb", "fail"),
        ([OPEN, "pass"], ["pass"], "bcb", "pass"),
        ([OPEN, OPEN, "pass"], ["pass"], "bcbc", "pass"),
        (["pass"], [OPEN, OPEN, "pass"], "bccb", "pass"),
        ([OPEN, "pass"], [OPEN, "pass"], "bcbc", "pass"),
        ([OPEN] * 3, [OPEN] * 3, "bcbc", OPEN),
    ],
)
async def test_twins_that_take_turns_boot_only_while_something_is_open(quality, times, boots, verdict):
    rows = [Scripted("first", *quality)], [Scripted("second", *quality)], [Scripted("times", *times, timed=True)]

    done = await Comparison("turns").run(*rows)

    assert done.boots == boots
    assert max(done.verdicts.values(), key=["pass", OPEN, "fail"].index) == verdict


@pytest.mark.parametrize("quality", [["pass"], [OPEN, "pass"]])
async def test_times_span_two_boots_of_each_side(quality):
    times = Scripted("times", OPEN, "pass", timed=True)

    await Comparison("turns").run([Scripted("quality", *quality)], [times])

    assert [(pair.baseline["boot"], pair.candidate["boot"]) for pair in times.pairs] == [(1, 1)] * 2 + [(2, 2)] * 2
    assert times.judged_at == [2, 4]


@pytest.mark.parametrize(
    ("faulty", "boots", "verdict"),
    [((), "bccb", "pass"), (["candidate"], "bcb", "fail"), (["baseline", "candidate"], "bcbc", "skipped")],
)
async def test_a_fault_waits_for_the_baselines_excuse_within_four_boots(faulty, boots, verdict):
    done = await Comparison("turns").run([Lazy(*faulty)], [Scripted("times", OPEN, "pass", timed=True)])

    assert (done.boots, done.verdicts["lazy"]) == (boots, verdict)


async def test_trials_that_were_taken_on_a_wrong_guess_at_the_candidate_are_taken_again():
    comparison, checks = Comparison("turns"), [Scripted("quality", "pass"), Scripted("times", "pass", timed=True)]
    guess = replace(comparison.setup, sizes=replace(comparison.setup.sizes, depth_tokens=77))

    await comparison.run(*([check] for check in checks), guess=guess)

    assert (comparison.boots, set(comparison.verdicts.values())) == ("bcb", {"pass"})
    assert all(pair.baseline["depth"] != 77 for check in checks for pair in check.pairs)


async def test_only_the_open_check_of_a_row_gets_more_samples_and_a_failure_ends_the_run():
    settled, close, later = Scripted("settled", "pass"), Scripted("close", OPEN, "fail"), Scripted("later", "pass")

    done = await Comparison().run([settled, close], [later])

    assert (settled.asked, close.asked, later.asked) == ("bccb", "bccb" * 2, "")
    assert done.verdicts == {"settled": "pass", "close": "fail"}


@pytest.mark.parametrize(("blocking", "samples"), [(False, 4), (True, 0)])
async def test_a_table_of_models_still_gets_one_round_of_figures_after_a_failure(blocking, samples):
    deep, serving = Scripted("deep", "pass", costly=True), Scripted("serving", "pass", part="serving")
    times = Scripted("times", OPEN, "pass", timed=True, part="speed")

    await Comparison(for_a_table=True).run([Scripted("quality", "fail", blocking=blocking)], [deep, serving], [times])

    assert (deep.asked, serving.asked, len(times.asked)) == ("", "", samples)


async def test_the_headline_check_gets_one_round_after_a_failure():
    headline = Scripted("headline", OPEN, "pass", headline=True)

    done = await Comparison().run([Scripted("chat", "fail")], [headline, Scripted("other", "pass")])

    assert (done.verdicts, headline.judged_at) == ({"chat": "fail", "headline": OPEN}, [2])


class TwoLines(Scripted):
    names = ("one", "other")

    def results(self, pairs, setup):
        return [Result("one", "pass", ""), replace(self.judge(pairs, setup), name="other")]

    def run_fields(self, pairs, setup):
        return {"quality": Quality("same", Estimate(0, 0, 1), positions=len(pairs))}

    def setting_of(self, result, setup):
        return f"{result.name}_margin"


async def test_a_check_stays_open_while_any_of_its_lines_is_and_names_that_lines_margin():
    done = await Comparison().run([TwoLines("both", OPEN, "fail")])

    run = done.recorder.run
    assert "leaves other undecided" in done.progress.note.call_args.args[0]
    assert ([check.verdict for check in run.checks], run.quality.positions) == (["pass", "fail"], 4)
    assert "other_margin" in run.checks[1].remedy


class NeedsControl(Scripted):
    reusable = True

    def control(self, pairs, setup):
        return Workload(sizes={"control": 1})

    def judge(self, pairs, setup):
        return replace(super().judge(pairs, setup), summary=str(setup.controls[self.name]["control"]))


@pytest.mark.parametrize(("kind", "boots"), [("together", "bc"), ("turns", "bcb")])
async def test_a_control_is_taken_once_before_the_pairs_are_judged(kind, boots):
    check = NeedsControl("quality", OPEN, "pass")

    done = await Comparison(kind).run([check])

    assert (done.boots, check.asked.count("b"), done.recorder.run.checks[0].summary) == (boots, 4 + 1, "1")


async def test_a_control_that_only_the_last_round_calls_for_costs_no_fifth_boot():
    class Late(Scripted):
        def control(self, pairs, setup):
            return Workload(sizes={"control": 1}) if len(pairs) == 6 or setup.schedule == "recording" else None

    done = await Comparison("turns").run([Late("quality", OPEN, OPEN, "pass")])

    assert (done.boots, done.verdicts, [*done.sampler.trials.controls]) == ("bcbc", {"quality": "pass"}, ["quality"])


async def test_a_baseline_whose_samples_are_all_stored_is_not_booted_again():
    first, again = await Comparison().run([NeedsControl("quality", OPEN, "pass")]), Comparison("turns")
    stored = first.sampler.trials.taken["baseline"].items()
    again.sampler.trials.earlier["baseline"] = {
        (name, trial.sample["workload"]): trial.sample for name, trials in stored for trial in trials.values()
    }

    await again.run([check := NeedsControl("quality", OPEN, "pass")])

    assert (again.boots, check.asked, again.verdicts) == ("bc", "cccc", {"quality": "pass"})


async def test_a_workload_can_follow_from_an_earlier_rows_samples():
    class Follows(Scripted):
        async def workload(self, server, setup, trial):
            return Workload(sizes={"depth": len(setup.samples["first"])})

    await Comparison().run([Scripted("first", OPEN, "pass")], [follows := Follows("second", "pass")])

    assert follows.pairs[0].candidate == {"depth": 4}


async def test_a_candidates_sample_never_stands_in_for_the_baselines():
    class Reads(Lazy):
        name = "reads"

        def judge(self, pairs, setup):
            return Result(self.name, "pass", repr(setup.samples["lazy"][0].baseline))

    done = await Comparison("turns").run([Lazy("candidate")], [Reads()])

    assert done.recorder.run.check("reads").summary == "{}"


@pytest.mark.parametrize(("needs_room", "baseline_is_up"), [(False, True), (True, False)])
async def test_the_other_twin_is_stopped_only_for_a_trial_that_goes_wrong_beside_it(needs_room, baseline_is_up):
    comparison = Comparison()

    class Large(Lazy):
        whole_device = True

        async def measure(self, server, workload):
            return {"fault": "out of memory"} if needs_room and comparison.twins[0].running else {"right": True}

    await comparison.run([Large()])

    assert (comparison.verdicts, comparison.twins[0].running) == ({"lazy": "pass"}, baseline_is_up)


@pytest.mark.parametrize(("would_be", "samples", "pairs"), [("pass", 7, 3), ("fail", 6, 3), ("pass", 5, 2)])
async def test_a_stop_within_a_round_shows_the_estimate_and_decides_nothing(would_be, samples, pairs):
    class Stopped(TwoLines):
        async def measure(self, server, workload):
            if len(self.asked) == samples:
                raise asyncio.CancelledError
            return await super().measure(server, workload)

    comparison = Comparison()
    with pytest.raises(asyncio.CancelledError):
        await comparison.run([Stopped("both", OPEN, would_be)])
    comparison.sampler.stop(INTERRUPTED)

    run = comparison.recorder.run
    assert (run.check("other").verdict, run.check("other").estimate, run.quality.positions) == (OPEN, pairs, pairs)
    assert run.quality.label == ("unknown" if pairs == 3 else "same")


class NearTheMargin(TimedCheck):
    """The candidate is 14% slower, give or take `scatter`, and each trial moves the clock on by five seconds."""

    name, now = "turn", 0

    def __init__(self, scatter=0.0):
        self._ratios = cycle([1.14 + scatter, 1.14 - scatter])

    async def workload(self, *_):
        return Workload()

    async def measure(self, server, _):
        self.now += 5
        return {"seconds": next(self._ratios) if server.role == "candidate" else 1}


async def test_timing_stops_once_more_samples_could_not_settle_the_speed():
    [result] = (await Comparison().run([NearTheMargin()])).recorder.run.checks

    assert (result.verdict, result.samples) == (OPEN, 8)
    assert "too close to the margin" in result.evidence


@pytest.mark.parametrize(("deadline", "pairs"), [(139, 8), (141, 14)])
async def test_no_round_is_begun_that_would_pass_the_time_limit(monkeypatch, deadline, pairs):
    check, comparison = NearTheMargin(scatter=0.2), Comparison()
    for module in ("sampling", "trials"):
        monkeypatch.setattr(f"lanewright.compare.{module}.time", Mock(monotonic=lambda: check.now))
    comparison.sampler.deadline = deadline

    [result] = (await comparison.run([check])).recorder.run.checks

    assert (result.samples, "time limit" in result.evidence, comparison.sampler.ran_short_of_time) == (
        pairs,
        True,
        True,
    )


class Scouting(Scripted):
    def scouts(self, setup):
        return True


@pytest.mark.parametrize(("kind", "asked"), [("together", "b"), ("turns", "bb")])
async def test_the_candidate_is_not_asked_what_the_baseline_cannot_do(kind, asked):
    check, later = Scouting("hard", "skipped"), Scripted("later", "pass")

    done = await Comparison(kind).run([check], [later])

    assert (check.asked, done.verdicts) == (asked, {"hard": "skipped", "later": "pass"})


async def test_a_scouted_trial_counts_and_never_passes_a_check_by_itself():
    check = Scouting("easy", "pass")

    done = await Comparison().run([check])

    assert (sorted(check.asked), check.judged_at[-1], done.verdicts) == (list("bbcc"), 2, {"easy": "pass"})


@pytest.mark.parametrize(("part", "rounds"), [("quality", [2]), ("speed", [2, 4])])
async def test_answers_get_no_further_rounds_once_an_earlier_check_of_them_has_stayed_undecided(part, rounds):
    first, later = Scripted("first", *["inconclusive"] * 3, part=part), Scripted("later", "inconclusive", "pass")

    await Comparison().run([first], [later])

    assert (first.judged_at, later.judged_at) == ([2, 4, 6], rounds)
