"""A check: it lays out its requests, sends them to one server at a time, and judges the samples without any I/O."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lanewright.checks.plan import Part, Plan
from lanewright.checks.result import Gain, Result
from lanewright.config.diff import Change
from lanewright.lane import Gate
from lanewright.servers.devices import Device
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.profile import Profile
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sample, Sizes, Workload

# completions: /v1/completions. counts: token usage in every reply. sizes: the run's prompt lengths.
Need = Literal["completions", "counts", "sizes"]
# together: both sides are up. turns: one at a time, with reboots. snapshot: a side was measured earlier.
# alone: there is no baseline. recording: there is no candidate yet, and a snapshot is being taken.
ScheduleKind = Literal["together", "turns", "snapshot", "alone", "recording"]


@dataclass(frozen=True)
class Setup:
    """What is known before a check runs. With no baseline, the one server's profile stands for both sides."""

    baseline: Profile
    candidate: Profile
    plan: Plan = field(default_factory=Plan)
    gate: Gate = field(default_factory=Gate)
    changed_knobs: Collection[str] = ()
    device: Device = field(default_factory=lambda: Device(None, ()))
    sizes: Sizes = field(default_factory=Sizes)
    schedule: ScheduleKind = "together"
    changes: Sequence[Change] = ()
    trades: Sequence[str] = ()  # the changed settings that are known to trade quality for something else
    # By check, the pairs of earlier rows. Until the second side has booted, the first's samples stand for both.
    samples: Mapping[str, Sequence[Pair]] = field(default_factory=dict)
    controls: Mapping[str, Sample] = field(default_factory=dict)  # by check: the baseline's sample of its `control`

    @property
    def same_model(self) -> bool:
        return self.baseline.has_same_weights(self.candidate)

    @property
    def same_hardware(self) -> bool:
        return self.baseline.hardware is not None and self.baseline.hardware == self.candidate.hardware

    @property
    def chat_only(self) -> bool:
        return self.baseline.chat_only or self.candidate.chat_only


class Pair(NamedTuple):
    """The two samples of one trial. The baseline's is empty if it was not asked."""

    baseline: Sample
    candidate: Sample


class Check:
    """One question about a server. A subclass needs a `name`, `measure` and `judge`; the rest has defaults.

    An instance serves one run.
    """

    name: str
    sends = "a few short requests"  # what it costs a server
    needs: tuple[Need, ...] = ()
    part: Part | None = "serving"  # with None, or if it is `blocking`, it is run whichever part --only chooses
    judged = True  # otherwise it gives only gains and figures
    stands_alone = True  # it says something of one server too, so `bench` offers it
    setting: str | None = None  # of the gate, which holds its margin
    timed = False
    stress = False  # it could crash or slow a server, so one that Lanewright did not start gets it only on request
    whole_device = False  # if it goes wrong beside the other twin, it is tried again alone
    costly = False  # once another check has failed, it is not run even for an audit or a table of models
    headline = False  # its figures are what people ask first, so it gets a round even after another check has failed
    worth_a_boot = True  # otherwise it is run only if the candidate happens to be up
    blocking = False  # if it fails, this is not the engine that was asked for, and nothing else is worth measuring
    lazy_baseline = False  # the baseline is asked only if `is_faulty` holds for the candidate's sample
    builds_on: str | None = None  # the earlier check whose samples it cannot do without
    reusable = False  # the same server gives the same sample at any time

    @property
    def names(self) -> tuple[str, ...]:
        """The lines that it can give, so that a run which does not reach it can say what was left out."""
        return (self.name,) if self.judged else ()

    @property
    def if_baseline_not_asked(self) -> str | None:
        """The remedy for a failure that the baseline had no chance to excuse."""
        return "the baseline was not asked this, and may fail it too; measure it with --stress" if self.stress else None

    def is_in(self, part: Part | None) -> bool:
        return part is None or self.blocking or self.part in (None, part)

    def cost(self) -> str:
        return self.sends

    def skip_reason(self, setup: Setup) -> str | None:
        """Return why it does not apply to this run, if it does not."""
        return None

    def trials(self, setup: Setup) -> tuple[int, ...]:
        """Return how many trials have been run after each round. It gets another round only while inconclusive."""
        return (1,)

    def trials_ahead(self, setup: Setup) -> int:
        """Return how many trials a baseline takes before it is stopped to let the candidate boot."""
        return self.trials(setup)[0]

    def scouts(self, setup: Setup) -> bool:
        """Return whether the baseline takes a trial first. If that alone gets the check skipped, nobody takes more."""
        return False

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """Lay out a trial's requests, using either side's tokenizer. Both sides then get the same ones."""
        return Workload()

    async def measure(self, server: Server, workload: Workload) -> Sample:
        raise NotImplementedError

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result | None:
        raise NotImplementedError

    def results(self, pairs: Sequence[Pair], setup: Setup) -> list[Result]:
        """Return every line of the verdict that these samples give. Most checks have just the one of `judge`."""
        result = self.judge(pairs, setup)
        return [result] if result else []

    def control(self, pairs: Sequence[Pair], setup: Setup) -> Workload | None:
        """Return one more trial for the baseline alone, if the verdict depends on the baseline's own noise.

        It is measured once, before these pairs are judged, and is then in `setup.controls`. A snapshot asks with none.
        """
        return None

    def setting_of(self, result: Result, setup: Setup) -> str | None:
        """Return the setting of the gate that holds this line's margin, if it has one."""
        return self.setting

    def cannot_narrow(self, result: Result, setup: Setup) -> bool:
        """Return whether this line would stay inconclusive however many more samples were taken."""
        return False

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        """Return the fields of the run that this check fills, such as `quality`."""
        return {}

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        """Judge one server, for `bench` and `audit`. By default any fault is held against it."""
        return self.results([Pair({}, sample) for sample in samples], setup)

    def is_faulty(self, sample: Sample) -> bool:
        return "fault" in sample

    def sample_of_crash(self, error: EngineFailedError) -> Sample | None:
        """Return a sample that records an engine's death, if a baseline that dies of the same trial would excuse it."""
        return None

    def follow_up(self, pairs: Sequence[Pair]) -> Workload | None:
        """Return one more trial for the candidate alone, if the samples so far call for one."""
        return None

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterable[str]:
        return ()

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterable[Gain]:
        return ()

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        """Return data for the report's tables and charts, from one side's samples."""
        return {}


def first_fault(samples: Iterable[Sample]) -> str | None:
    return next((sample["fault"] for sample in samples if "fault" in sample), None)
