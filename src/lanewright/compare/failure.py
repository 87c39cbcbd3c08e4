"""A twin that stopped answering: what happened, and whose fault it is."""

from __future__ import annotations

import signal

from lanewright.checks.check import Check
from lanewright.checks.probes.deep import Outcome
from lanewright.client import StalledError
from lanewright.engines.diagnosis import diagnose
from lanewright.engines.endings import NO_DOCKER
from lanewright.engines.log import Log
from lanewright.errors import LanewrightError
from lanewright.servers.launch.launch import Launch

_CLIENT_FAILURES = {125: "container", 255: "ssh connection"}  # exit codes that docker and ssh keep for themselves


class BaselineError(LanewrightError):
    """The baseline could not be measured, so no candidate can be."""


def error_of(side: str) -> type[LanewrightError]:
    return BaselineError if side == "baseline" else LanewrightError


class TwinError(Exception):
    def __init__(
        self, side: str, launch: Launch, log: Log, served: bool, symptom: str, exit_code: int | None, during: str
    ) -> None:
        """`exit_code` is None for an engine that was still running."""
        during = during and f" {during}"
        if exit_code is None:
            what = f"the engine {'stopped serving' if served else 'never served'}{during}: {symptom}"
        else:
            how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
            what = f"the engine died {'while serving' if served else 'before its first completion'}{during} ({how})"
        self.finding = diagnose(launch.engine, log, exit_code)
        super().__init__(f"{what}: {self.finding.cause}" if self.finding.known else what)
        self._side, self._lane, self._served, self._exit_code = side, launch.lane, served, exit_code

    @property
    def outcome(self) -> Outcome:
        return (
            "died" if self._exit_code is not None else "hung" if isinstance(self.__cause__, StalledError) else "error"
        )

    @property
    def evidence(self) -> str | None:
        return self.finding.line.quote if self.finding.line else None

    @property
    def remedy(self) -> str:
        where = (
            "in the folder named above" if self._side == "twin" else f"with `lanewright runs last --log {self._side}`"
        )
        return self.finding.remedy if self.finding.known else f"read the log {where}"

    def as_check(self) -> Check:
        """The candidate's failed check. Raises where the failure says nothing about the candidate."""
        finding, lane, evidence, remedy = self.finding, self._lane, self.evidence, self.remedy
        quoted = f" ({evidence})" if evidence else ""
        start = lane.where("build", "launcher", "start")  # or the build section, where there is no launcher
        if finding.cause == NO_DOCKER.cause:
            raise error_of(self._side)(f"{finding.cause}{quoted}", where=start, remedy=remedy)
        if lane.runs_elsewhere and not finding.known:
            if lane.build.launcher and self._exit_code == 0 and not self._served:
                raise error_of(self._side)(
                    f"the {self._side}'s launcher returned before its engine answered",
                    where=start,
                    remedy="keep the engine in the foreground (no `docker run -d`), so that its log can be read",
                )
            if self._exit_code in _CLIENT_FAILURES:
                way = "launcher" if lane.build.launcher else _CLIENT_FAILURES[self._exit_code]
                raise error_of(self._side)(
                    f"the {self._side}'s {way} failed with exit code {self._exit_code}{quoted}",
                    where=start,
                    remedy="mend it, and check that it left no engine running",
                )
        if self._side == "baseline":
            what = f"the baseline does not work, so there is nothing to compare with: {self}{quoted}"
            raise BaselineError(what, where=lane.where(), remedy=remedy)
        if self._side in ("twin", "lane") and not self._served:
            raise LanewrightError(f"the lane does not work: {self}{quoted}", where=lane.where(), remedy=remedy)
        return Check("health" if self._served else "boot", "fail", str(self), evidence, remedy)
