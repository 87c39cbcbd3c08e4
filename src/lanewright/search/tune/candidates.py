"""From a configuration to its lane and its launch, or to the reason why it is not worth a boot."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import psutil

from lanewright.compare.canary import checked_candidate
from lanewright.compare.report.words import size_text
from lanewright.compare.tuning import TuneTrial
from lanewright.config.document import read_document
from lanewright.config.flags import is_flag_change
from lanewright.config.knobs import Flags, take_knobs
from lanewright.config.load import lane_of
from lanewright.engines.flags import mentions, options
from lanewright.engines.knob import KnobContext
from lanewright.engines.serving_traits import Footprint
from lanewright.engines.tuning import Situation
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.outline import Outline
from lanewright.progress import Progress
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.space import tried_changes
from lanewright.servers import memory_fit
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.single_server import prepared
from lanewright.servers.sizing import outline_of, sizing_of

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Candidates:
    """A lane, and its variants."""

    def __init__(self, lane: Lane, goal: Goal, progress: Progress) -> None:
        """Check and fetch all that the user offers, so that nothing is left to download once production is stopped."""
        self.lane, self._goal, self._progress = lane, goal, progress
        self._document = read_document(lane.path)  # once, since the file may be edited during a long search
        self._outlines: dict[str, Outline | None] = {}
        self.offered = [self._offered(change) for _, change in tried_changes(goal)]
        self.baseline = prepared(lane, progress)
        for other in self.offered:
            if other.model != lane.model:
                self.launch_of(checked_candidate(lane, other))
                self._outline(other)

    def lane_with(self, changes: Sequence[str]) -> Lane:
        spelt = [each for change in changes for each in self._spelt(change)]
        return checked_candidate(self.lane, lane_of(deepcopy(self._document), self.lane.path, spelt))

    def launch_of(self, lane: Lane) -> Launch:
        return prepare_launch(lane, self._progress, beside=self.baseline)

    def situation(self, device: Device, shown: Mapping[str, Any]) -> Situation:
        """Describe the lane on this device. `shown` is the configuration that its engine settled on."""
        engine, model = self.baseline.engine, self._outline(self.lane)
        rows = {name: engine.flag_row(knob.flag) for name, knob in engine.knobs.items()}
        seen = {name: shown.get(name, shown.get(row.shows or "") if row else None) for name, row in rows.items()}
        typed = {name: engine.knobs[name].typed_or_none([value]) for name, value in seen.items() if value is not None}
        in_args = take_knobs(Flags(self.lane.args, engine), engine)
        cores, hardware_threads = (None, None) if self.lane.twin.host else _cores()
        return Situation(
            goal=self._goal.name,
            users=self._goal.users,
            knobs={
                **{name: value for name, value in typed.items() if value is not None},
                **in_args,
                **self.baseline.knobs,
            },
            args=self.lane.args,
            geometry=model.geometry if model else None,
            weights=model.weights if model else 0,
            gpus=[gpu.total for gpu in device.survey()],
            shares_device=self.lane.twin.share_device,
            cores=cores,
            hardware_threads=hardware_threads,
        )

    def ready(self, changes: list[str], device: Device) -> Launch | TuneTrial:
        """Return the launch, or a trial that says why it could not work."""
        try:
            launch = self.launch_of(self.lane_with(changes))
        except LanewrightError as error:
            return TuneTrial(set=changes, outcome="ruled_out", reason=error.what)
        for issue in _issues(launch) - _issues(self.baseline):
            return TuneTrial(set=changes, outcome="ruled_out", reason=issue)
        if shortfall := self._shortfall(launch.lane, device):
            return TuneTrial(set=changes, outcome="ruled_out", reason=shortfall, out_of_memory=True)
        return launch

    def _offered(self, change: str) -> Lane:
        try:
            return lane_of(deepcopy(self._document), self.lane.path, [change])
        except LanewrightError as error:
            error.where = f"--try {change.lstrip('-').partition('=')[0]}"
            raise

    def _spelt(self, change: str) -> Iterator[str]:
        """A knob that the lane gives as a flag is changed as that flag, or the two would contradict each other."""
        name, _, value = change.partition("=")
        knob = None if is_flag_change(change) else self.baseline.engine.knobs.get(name)
        if knob and knob.via == "flag" and not knob.part_of and mentions(self.lane.args, *knob.spellings):
            request = KnobContext(self.baseline.knobs, self.lane.args, self.baseline.build.dialect)
            if (typed := knob.typed_or_none([value])) is not None and (words := knob.words(typed, request)):
                yield from (f"--flag={shlex.join(option.words)}" for option in options(words))
                return
        yield change

    def _outline(self, lane: Lane) -> Outline | None:
        if lane.model not in self._outlines:
            self._outlines[lane.model] = None
            with suppress(LanewrightError):  # as for a name in Ollama's store; boots must then show what fits
                self._outlines[lane.model] = outline_of(lane, lane.model, self._progress)
        return self._outlines[lane.model]

    def _footprint(self, lane: Lane, device: Device) -> Footprint | None:
        model, gpus = self._outline(lane), [gpu.total for gpu in device.survey()]
        if model and not model.geometry.doubts:
            with suppress(LanewrightError):
                sizing, _ = sizing_of(lane, model, gpus, self._progress, on_gpu=bool(gpus))
                return self.baseline.engine.serving_traits.footprint(sizing, None)
        return None

    def _shortfall(self, lane: Lane, device: Device) -> str | None:
        """Say why even the best case does not fit. The lane itself has booted, so whatever needs no more is let by."""
        ours, own = self._footprint(lane, device), self._footprint(self.lane, device)
        if not (ours and own):
            return None
        if ours.holds_a_request is False and own.holds_a_request is not False:
            return f"by the memory plan, its cache cannot hold one request of {ours.cache.context:,} tokens"
        if ours.holds_its_sequences is False and own.holds_its_sequences is not False:
            return "by the memory plan, its cache cannot hold a block for each of its sequences"
        # A GPU refuses what it cannot hold. A host would swap, or kill some other process.
        margin = 1 if device.gpus else memory_fit.MARGIN
        for needed, before, free in zip(
            ours.resident_range or (), own.resident_range or (), device.free(), strict=False
        ):
            if needed.low * margin > free and needed.low > before.low:
                return f"by the memory plan it needs at least {size_text(needed.low)}, and {size_text(free)} are free"
        return None


def _issues(launch: Launch) -> set[str]:
    request = KnobContext(launch.knobs, launch.lane.args, launch.build.dialect)
    return {text for _, text in launch.engine.known_issues(request, launch.model.facts)}


def _cores() -> tuple[int, int]:
    """Return the physical cores and the hardware threads that a process started from here may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # "max" is no limit
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        usable = min(usable, max(1, quota // period))
    return min(usable, psutil.cpu_count(logical=False) or usable), usable
