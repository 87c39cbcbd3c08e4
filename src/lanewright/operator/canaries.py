"""Reconcile Canaries: wait for the Lane, queue for a device, run the twins, and store the verdict."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from lanewright.config.diff import changes_text
from lanewright.errors import LanewrightError
from lanewright.operator import names, promotion, trial
from lanewright.operator.api import Api, ApiError
from lanewright.operator.device_queue import DeviceClaim, DeviceQueue
from lanewright.operator.names import Object, annotation, dig, is_ending
from lanewright.operator.outcome import follow_promotion
from lanewright.operator.parking import TriggerWatcher
from lanewright.operator.pods import condition, scrubbed
from lanewright.operator.policy import NotAllowedError
from lanewright.operator.spec import CanarySpec, fingerprint, parsed
from lanewright.operator.status import Status, now
from lanewright.operator.twins import Pods, StuckError
from lanewright.operator.work import Key, WorkQueue, in_background

ENDED = ("Finished", "Parked", "Error")
_RESULTS = ("verdict", "summary", "proofs", "checks", "run", "node", "tried", "patch", "interruptions")
_MOST_INTERRUPTIONS, _EARLIER, _LONGEST_SUMMARY = 5, 10, 120
_REFUSED_SECONDS, _LEAVING_SECONDS = 10, 15
logger = logging.getLogger("lanewright")


@dataclass
class _ActiveRun:
    request_id: tuple[str, str]  # the Canary's uid, and what it asked
    runtime: Pods
    result: Future[Object] = field(default_factory=Future)
    note: str = "starting the baseline's twin"
    abandoned: bool = False  # it cannot be taken up again, even if the edit that ended it is undone


class CanaryController:
    """Takes each Canary through its phases, running its twins on a background thread."""

    def __init__(self, api: Api, work: WorkQueue) -> None:
        self._api, self._work = api, work
        self.queue, self._triggers = DeviceQueue(api, work), TriggerWatcher(api, work)
        self._runs: dict[Key, _ActiveRun] = {}

    def close(self) -> None:
        """Cancel all runs, so that no twin holds a GPU while no operator runs. The next operator restarts them."""
        runs = list(self._runs.values())
        for run in runs:
            run.runtime.cancel()
        concurrent.futures.wait([run.result for run in runs], _LEAVING_SECONDS)

    def reconcile(self, key: Key) -> float | None:
        canary, run = self._api.find(*key), self._runs.get(key)
        canary = None if canary and is_ending(canary) else canary
        abandoned = bool(run and (run.abandoned or run.request_id != (canary and _request_id(canary))))
        if run and abandoned:
            run.abandoned = True
            run.runtime.cancel()
            if not run.result.done():
                return None
            del self._runs[key]
            self.queue.release(key)
            run = None
        if canary is None:
            self._triggers.forget(key)
            self.queue.release(key)
            self._delete_pods(key)
            return None
        status = Status(self._api, "canaries", canary)
        if status["asked"] != (asked := _request_id(canary)[1]):
            _reset(status)
            status["asked"], status["trigger"], status["retrial"] = asked, None, None
        elif abandoned:
            _reset(status)
        again = None
        try:
            if run:
                self._watch(key, run, status)
            else:
                again = self._reconcile_idle(key, canary, status)
                status.unset("Stalled")
        except LanewrightError as error:
            if isinstance(error, ApiError) and not error.refused:
                raise
            if status["phase"] in ENDED:
                status.set("Stalled", True, _reason(error), str(error))
                again = _REFUSED_SECONDS if isinstance(error, ApiError) else None
            else:
                _fail(status, _reason(error), str(error))
        status.save()
        if status["phase"] not in ("Queued", "Running"):
            self.queue.release(key)
        if run and status["phase"] != "Running":
            del self._runs[key]
            return 0  # now that the verdict is stored, it can be acted on
        return again

    def _reconcile_idle(self, key: Key, canary: Object, status: Status) -> float | None:
        if not self._triggers.is_looking_up(key):
            self._delete_pods(key)
        if status["phase"] == "Running":
            status["interruptions"] = (status["interruptions"] or 0) + 1
            if status["interruptions"] >= _MOST_INTERRUPTIONS:
                _fail(status, "Interrupted", f"the operator was restarted during it {_MOST_INTERRUPTIONS} times")
                return None
            status.event("Interrupted", "the operator was restarted, so it begins again", warning=True)
        spec = parsed(CanarySpec, canary["spec"])
        lane = self._api.find("lanes", key.namespace, spec.lane)
        if status["phase"] not in ENDED:
            self._begin(key, canary, spec, lane, status)
            return None
        if spec.parked and self._triggers.is_due(key, canary, spec, lane, status):
            _reset(status)
            return 0
        if not spec.parked:
            status.unset("Parked")
        if status["verdict"]:
            status["phase"] = "Parked" if spec.parked else "Finished"
            follow_promotion(self._api, canary, spec, lane, status)
        return None

    def _delete_pods(self, key: Key) -> None:
        labels = names.selector(names.MANAGED | {names.CANARY: key.name})
        for pod in self._api.all("pods", key.namespace, labels, cached=True):
            if not is_ending(pod):
                self._api.delete("pods", pod)

    def _begin(self, key: Key, canary: Object, spec: CanarySpec, lane: Object | None, status: Status) -> None:
        if waiting := _why_lane_unready(spec.lane, lane):
            status["phase"] = "Waiting"
            status.set("Complete", False, *waiting)
            return
        assert lane
        prepared = trial.prepare(spec, lane, status["retrial"])
        status["node"] = prepared.node
        status["summary"] = (changes_text(prepared.changes) or "against itself")[:_LONGEST_SUMMARY]
        claim = DeviceClaim(prepared.node, prepared.device, canary["metadata"]["creationTimestamp"])
        if ahead := self.queue.acquire(key, claim):
            status["phase"] = "Queued"
            if status.set("Complete", False, "Queued", f"waiting for {ahead}"):
                status.event("Queued", f"waiting for {ahead}")
            return
        runtime = Pods(self._api, canary, prepared.spec, prepared.launches, prepared.node, prepared.device)
        run = _ActiveRun(_request_id(canary), runtime)
        status["phase"] = "Running"
        status.set("Complete", False, "Running", run.note)
        status.event("Started", f"trying {status['summary']}")
        status.save()

        def tell(note: str) -> None:
            run.note = note
            self._work.add(key)

        run.result = in_background(partial(trial.run, prepared, runtime, tell), partial(self._work.add, key))
        self._runs[key] = run

    def _watch(self, key: Key, run: _ActiveRun, status: Status) -> None:
        status["node"] = run.runtime.node
        self.queue.set_node(key, run.runtime.node)
        if not run.result.done():
            status.set("Complete", False, "Running", run.note)
        elif status["phase"] != "Running":  # it was stored, though the answer to that was lost
            return
        elif isinstance(error := run.result.exception(), LanewrightError):
            _fail(status, _reason(error), scrubbed(str(error)))
        elif error is None:
            _conclude(status, run.result.result())
        elif not isinstance(error, asyncio.CancelledError):
            logger.error("%s has met a bug", key.name, exc_info=error)
            _fail(status, "Bug", f"Lanewright has a bug ({type(error).__name__}); the operator's log has the traceback")


def _request_id(canary: Object) -> tuple[str, str]:
    asked = {key: value for key, value in canary["spec"].items() if key not in ("promote", "parked")}
    return canary["metadata"]["uid"], fingerprint([asked, annotation(canary, names.RETRY)])


def _why_lane_unready(name: str, lane: Object | None) -> tuple[str, str] | None:
    if lane is None:
        return "LaneNotFound", f"spec.lane: there is no Lane named {name} in this namespace"
    ready = condition(lane, "Ready")
    if not dig(lane, "status", "serving") or promotion.is_changing(lane) or ready.get("reason") == "InvalidSpec":
        return "LaneNotReady", f"waiting for the Lane {name}: {ready.get('message', 'it is new')}"
    return None


def _reason(error: LanewrightError) -> str:
    if isinstance(error, StuckError | ApiError):
        return error.reason
    if isinstance(error, NotAllowedError):
        return "NotAllowed"
    return "InvalidSpec" if error.where and error.where.startswith("spec.") else "CouldNotRun"


def _reset(status: Status) -> None:
    if status["verdict"]:
        run = status["run"]
        entry = {"run": run["id"], "verdict": status["verdict"], "digest": run["candidate"]["build"]["digest"]}
        status["earlier"] = [entry | {"until": now()}, *(status["earlier"] or ())][:_EARLIER]
    for name in (*_RESULTS, "conditions"):
        status[name] = None
    status["phase"] = "Waiting"
    status.set("Complete", False, "Waiting", "it is about to run")


def _fail(status: Status, reason: str, message: str) -> None:
    status["phase"] = "Error"
    status.set("Complete", True, reason, message)
    status.set("Passed", None, reason, "it reached no verdict")
    status.event(reason, message, warning=True)


def _conclude(status: Status, found: Object) -> None:
    for name, value in found.items():
        status[name] = value
    verdict = found["verdict"]
    deciding = [f"{check['name']}: {check['summary']}" for check in found["checks"] if check["verdict"] == verdict]
    message = f"{len(deciding)} checks passed" if verdict == "pass" else "; ".join(deciding)
    reason = {"pass": "Passed", "fail": "Failed"}.get(verdict, "Inconclusive")
    status["phase"] = "Finished"
    status.set("Complete", True, reason, message)
    status.set("Passed", {"pass": True, "fail": False}.get(verdict), reason, message)
    status.event(reason, message, warning=verdict != "pass")
