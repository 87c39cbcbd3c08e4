"""Go through the table row by row and round by round, until every check is decided or one has failed.

Twins that take turns boot at most twice each. On its last turn a side takes all the trials that could be wanted of it,
and whatever then has both its samples is judged at once:

1. The baseline takes every check's first round.
2. The candidate takes the same. A quick failure ends the run here.
3. If only times are still open, the candidate is booted afresh, so that they span two boots. Otherwise, the baseline.
4. The other side answers what is still open.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from lanewright.checks.base import Check, Pair, Setup, first_fault
from lanewright.checks.result import UNKNOWN, Result
from lanewright.checks.table import Table
from lanewright.compare.cost import about
from lanewright.compare.judging import ANOTHER_FAILED, NO_PASS_LEFT, OUT_OF_TIME, Question
from lanewright.compare.recorder import Recorder
from lanewright.compare.schedule import Schedule
from lanewright.compare.trials import Job, Trials
from lanewright.progress import Progress
from lanewright.servers.server import BASELINE, CANDIDATE


class Sampler:
    """Decides which trials are taken, and when."""

    def __init__(self, schedule: Schedule, recorder: Recorder, progress: Progress) -> None:
        self.trials = Trials(schedule, recorder, progress)
        self.deadline = math.inf  # on the monotonic clock
        self.ran_short_of_time = False
        self._schedule, self._recorder, self._progress = schedule, recorder, progress
        self._baseline, self._candidate = schedule.servers[0], schedule.servers[-1]
        self._unreached: list[Sequence[Check]] = []
        self._begun: list[list[Question]] = []
        self._outcomes: dict[str, Sequence[Pair]] = {}
        self._blocked = False

    async def run(self, rows: Table, setup: Setup) -> bool:
        """Take these rows as far as they can go without a change of turn. Return whether later rows are wanted."""
        if setup.schedule == "recording":
            await self.take_ahead(rows, setup)
        elif setup.schedule == "alone":
            for row in rows:
                await self._judge_alone(row, setup)
        else:
            self._unreached += rows
            await self._turn(setup)
        return not self._blocked and (self._wants_all_figures(setup) or not self._recorder.has_failed)

    async def finish(self, setup: Setup) -> None:
        """Pass the turn between twins until nothing is open."""
        schedule = self._schedule
        while schedule.kind == "turns" and not self._recorder.has_failed and (self._open() or self._unreached):
            only_times = not self._unreached and all(each.check.timed for each in self._open())
            again = schedule.turn is self._candidate and schedule.is_first_turn and only_times
            await schedule.give_turn(self._candidate if again or schedule.turn is self._baseline else self._baseline)
            await self._turn(setup)
        self.stop(ANOTHER_FAILED)

    def stop(self, reason: str) -> None:
        """Judge every open check on the samples that it has."""
        for question in self._open():
            question.cut_short(reason)

    async def take_ahead(self, rows: Table, setup: Setup) -> None:
        """Have the baseline take, without judging them, the trials that it could be asked for once it is down."""
        outcomes, first_turn = dict(self._outcomes), self._schedule.is_first_turn
        setup = replace(setup, samples=outcomes, controls=self.trials.controls)
        for check in (check for row in rows for check in row):
            seldom_wanted = first_turn and check.lazy_baseline and check.costly
            if seldom_wanted or not check.worth_a_boot or self._schedule.why_skipped(check, self._baseline, setup):
                continue
            budget = self._totals(check, setup)[-1]
            await self._take_up_to(min(budget, check.trials_ahead(setup)) if first_turn else budget, check, setup)
            if not first_turn:
                await self._take_spare_control(check, setup)
            outcomes[check.name] = self._on_both_sides(BASELINE, check)
        if setup.schedule == "recording":
            self._outcomes = outcomes

    async def _turn(self, setup: Setup) -> None:
        """Carry on the open rows, and then begin new ones."""
        for row in self._begun:
            if any(each.is_open for each in row) and not self._recorder.has_failed:
                await self._rounds(row)
        if not self._schedule.may_ask(self._candidate):
            if not self._recorder.has_failed:
                await self.take_ahead(self._unreached, setup)
            return
        while self._unreached and not self._blocked:
            if self._open() and not self._candidate.running:  # it has crashed, and the baseline has yet to excuse that
                return
            setup = replace(setup, samples=self._outcomes, controls=self.trials.controls)
            checks = [check for check in self._unreached.pop(0) if self._applies(check, setup)]
            records = self.trials, self._recorder, self._progress
            self._begun.append([Question(check, setup, self._totals(check, setup), *records) for check in checks])
            for question in self._begun[-1]:
                await self._scout(question)
            await self._rounds(self._begun[-1])

    async def _scout(self, question: Question) -> None:
        """Spare both sides a check that the baseline turns out unable to do."""
        check, setup = question.check, question.setup
        if not (check.scouts(setup) and question.total):
            return
        job = await self.trials.job(check, 0, setup)
        if self.trials.needs_baseline(check, 0, setup):
            await self.trials.take(self._baseline, job, setup, f"{check.name} on the baseline")
        if self.trials.has(BASELINE, job) and "fault" not in (sample := self.trials.samples(BASELINE, check)[0]):
            question.skip_if_moot(Pair(sample, sample))

    async def _rounds(self, row: Sequence[Question]) -> None:
        """Sample and judge a row until each of its checks has ended, or waits for the other twin."""
        questions = [each for each in row if each.is_open]
        for each in questions:
            self._outcomes.pop(each.check.name, None)
        while questions := [each for each in questions if each.total <= self._most_this_turn(each)]:
            await self._take_round(questions)
            questions = [each for each in questions if await self._judge(each)]
            for question in questions:
                question.go_on_or_end()
            questions = self._worth_another_round([each for each in questions if each.is_open])
        for each in row:
            if each.is_open and not self._recorder.has_failed:
                await self._take_spare_trials(each)
            self._outcomes[each.check.name] = self.trials.so_far(each.check) if each.is_open else each.pairs
        results = (self._recorder.run.check(each.check.name) for each in row if each.check.blocking)
        self._blocked |= any(result and result.verdict == "fail" for result in results)

    async def _take_round(self, questions: Sequence[Question]) -> None:
        trials, setup = self.trials, questions[0].setup
        groups = [
            [await trials.job(each.check, trial, each.setup) for trial in range(len(each.pairs), each.total)]
            for each in questions
        ]
        order = self._schedule.order([each.check for each in questions], groups, trials.crowded)
        for done, (server, job) in enumerate(order, 1):
            if server is self._candidate or trials.needs_baseline(job.check, job.trial, setup):
                doing = f"round {questions[0].round + 1}, trial {done} of {len(order)}: {job.name} on the {server.role}"
                await trials.take(server, job, setup, doing)

    async def _judge(self, question: Question) -> bool:
        """Judge a round, first taking any trial that it calls for. Return False if a sample has to wait its turn."""
        check, setup, trials = question.check, question.setup, self.trials
        pairs = trials.pairs(check, setup)[: question.total]
        if len(pairs) < question.total:
            return False
        if CANDIDATE not in self._schedule.snapshots and (workload := check.follow_up(pairs)):
            job = Job(check, len(pairs), workload)
            await trials.take(self._candidate, job, setup, f"{check.name} on the candidate")
            if not trials.has(CANDIDATE, job):
                return False
            pairs = trials.pairs(check, setup)
        if not await trials.take_control(check, pairs, setup):
            return False
        question.judge(pairs)
        return True

    def _worth_another_round(self, questions: list[Question]) -> list[Question]:
        """The intervals hold at every round, so stopping sooner can only leave a check undecided."""
        if any(each.stayed_undecided and each.check.part == "quality" for row in self._begun for each in row):
            for question in (each for each in questions if each.check.part == "quality"):
                question.end(NO_PASS_LEFT)
            questions = [each for each in questions if each.is_open]
        soon = self.trials.seconds_to((each.check, each.total) for each in questions)
        failed, too_late = self._recorder.has_failed, time.monotonic() + soon > self.deadline
        if failed or too_late or not questions:
            for question in questions:
                question.end(ANOTHER_FAILED if failed else OUT_OF_TIME)
                self.ran_short_of_time |= not failed
            return []
        in_all = self.trials.seconds_to((each.check, each.totals[-1]) for each in questions)
        self._progress.note(
            f"round {questions[0].round} of at most {max(len(each.totals) for each in questions)} leaves "
            f"{', '.join(name for each in questions for name in each.undecided)} undecided, and nothing failed; "
            f"the next takes about {about(soon)}, and all of them {about(in_all)}"
        )
        return questions

    async def _take_spare_trials(self, question: Question) -> None:
        """Take what a waiting check could want of this side. A side that has another turn to come stops halfway."""
        totals, schedule = question.totals, self._schedule
        halfway = schedule.is_first_turn and not question.check.timed
        total = totals[len(totals) // 2] if halfway else self._most_this_turn(question)
        await self._take_up_to(total, question.check, question.setup)
        if schedule.turn is self._baseline:
            await self._take_spare_control(question.check, question.setup)

    async def _take_spare_control(self, check: Check, setup: Setup) -> None:
        """A baseline that will not be asked again takes its control whatever the samples say, as for a snapshot."""
        await self.trials.take_control(check, [], replace(setup, schedule="recording"))

    async def _take_up_to(self, total: int, check: Check, setup: Setup) -> None:
        """Take trials on one side: the only one, or the one whose turn it is."""
        server = self._schedule.turn
        for trial in range(total):
            if trial not in self.trials.taken[server.role][check.name]:
                doing = f"{check.name} on the {server.role}, trial {trial + 1} of {total}"
                await self.trials.take(server, await self.trials.job(check, trial, setup), setup, doing)
            if setup.schedule == "alone" and first_fault(self.trials.samples(server.role, check)):
                return

    async def _judge_alone(self, row: Sequence[Check], setup: Setup) -> None:
        setup = replace(setup, samples=self._outcomes)
        checks = [check for check in row if not self._blocked and self._applies(check, setup)]
        for check in checks:
            await self._take_up_to(self._totals(check, setup)[-1], check, setup)
            self._outcomes[check.name] = self._on_both_sides(CANDIDATE, check)
            samples = self.trials.samples(CANDIDATE, check)
            self._recorder.results(results := check.judge_alone(samples, setup))
            self._recorder.figures(CANDIDATE, check.figures(samples) if samples else {})
            self._blocked |= check.blocking and any(result.verdict == "fail" for result in results)

    def _wants_all_figures(self, setup: Setup) -> bool:
        return setup.schedule == "alone" or setup.plan.for_a_table

    def _is_wanted_after_a_failure(self, check: Check, setup: Setup) -> bool:
        """A comparison stops at its first failure. An audit and a table of models want the other figures too."""
        if not self._wants_all_figures(setup):
            return check.headline
        return not check.costly and (setup.schedule == "alone" or check.part in ("quality", "speed"))

    def _applies(self, check: Check, setup: Setup) -> bool:
        """Return whether to run a check. If a comparison leaves it out, record why."""
        candidate, schedule, alone = self._candidate, self._schedule, setup.schedule == "alone"
        if self._recorder.has_failed and not self._is_wanted_after_a_failure(check, setup):
            return False
        if candidate in schedule.twins and not candidate.running and not check.worth_a_boot:
            return False
        reason = schedule.why_skipped(check, candidate, setup)
        if not reason and check.trials(setup)[0] and not schedule.most_trials(check):
            reason = f"{UNKNOWN}the snapshot has no sample of this that the other side could be paired with"
        if reason and not alone:
            unsaid = (name for name in check.names if not self._recorder.run.check(name))
            self._recorder.results([Result(name, "skipped", reason) for name in unsaid])
        return not reason

    def _totals(self, check: Check, setup: Setup) -> list[int]:
        most = self._schedule.most_trials(check)
        return sorted({min(total, most) for total in check.trials(setup)[: setup.plan.rounds]})

    def _most_this_turn(self, question: Question) -> int:
        """A twin's first boot is timed for only one round, so that its second gives the others."""
        return question.totals[0 if question.check.timed and self._schedule.is_first_turn else -1]

    def _on_both_sides(self, role: str, check: Check) -> list[Pair]:
        return [Pair(sample, sample) for sample in self.trials.samples(role, check)]

    def _open(self) -> list[Question]:
        return [question for row in self._begun for question in row if question.is_open]
