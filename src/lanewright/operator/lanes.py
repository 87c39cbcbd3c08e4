"""Reconcile Lanes, and summarise each in its status conditions."""

from __future__ import annotations

from functools import partial

from lanewright.errors import LanewrightError
from lanewright.operator import images, pods, promotion
from lanewright.operator.api import Api, ApiError
from lanewright.operator.launch import pod_launch
from lanewright.operator.names import Object, dig, is_ending
from lanewright.operator.pods import Trouble
from lanewright.operator.revisions import NameTakenError, Revisions
from lanewright.operator.rollout import Rollout, RolloutMemory
from lanewright.operator.spec import LaneSpec, fingerprint, parsed
from lanewright.operator.status import Status
from lanewright.operator.work import Key, WorkQueue

_SOON, _LATER = 1, 10
_ORDINARY = ("Starting", "Proving", "Draining")


class LaneController:
    """Brings each Lane's Deployments and Service into line with its spec."""

    def __init__(self, api: Api, work: WorkQueue) -> None:
        self._api, self._work = api, work
        self._memories: dict[Key, RolloutMemory] = {}

    def reconcile(self, key: Key) -> float | None:
        lane = self._api.find(*key)
        if lane is None or is_ending(lane):  # Kubernetes removes what it owned
            self._memories.pop(key, None)
            return None
        status = Status(self._api, "lanes", lane)
        try:
            state = self._converge(key, lane, status)
        except ApiError as error:
            if not error.refused:
                raise
            state = Trouble(error.reason, error.what, final=True)
        except LanewrightError as error:
            state = Trouble("NameTaken" if isinstance(error, NameTakenError) else "InvalidSpec", str(error), final=True)
        _set_conditions(status, state)
        status.save()
        if state is None:
            self._memories.pop(key, None)
            return None
        # Pods wake it when they change. Only clocks and permissions do not.
        timed = (status["pending"] or status["retiring"]) and not state.final
        return _SOON if timed and state.reason not in ("Starting", "Proving") else _LATER

    def _converge(self, key: Key, lane: Object, status: Status) -> Trouble | None:
        """Take the next steps towards the spec, and return what is still in the way, if anything."""
        spec, invalid = _usable_spec(lane, status["serving"])
        revisions = Revisions(self._api, lane, spec)
        for label in revisions.unused_labels(status["serving"], status["pending"], status["retiring"]):
            revisions.remove(label)
        memory = self._memories.setdefault(key, RolloutMemory())
        rollout = Rollout(self._api, lane, spec, status, revisions, memory, partial(self._work.add, key))
        if rollout.has_failed:
            self._undo(lane, spec, status)
        if status["retiring"]:
            rollout.retire()
        rollout.plan()
        waiting = rollout.advance() if status["pending"] else None
        revisions.remove_pull_pods(status["pending"])
        serving = status["serving"]
        if not serving:
            revisions.select(None)
            return waiting
        if status["pending"] and spec.serve.schedule == "turns" and _is_making_room(waiting, revisions, serving):
            status.set("Serving", False, "TakingTurns", f"revision {serving['number']} gives way to the next")
            return waiting
        revisions.run(serving)
        revisions.select(serving)
        if not status["retiring"]:
            memory.draining.clear()
        unproven = rollout.reprove_after_restart()
        down = _set_serving(rollout, serving)
        if status["retiring"]:
            waiting = Trouble("Draining", f"revision {status['retiring']['number']} is draining")
        elif rollout.has_failed and not invalid and fingerprint(spec.settings) != serving["fingerprint"]:
            failure = status["failure"]
            message = f"revision {failure['number']} failed, and revision {serving['number']} stays"
            waiting = Trouble(failure["cause"], f"{message}: {failure['message']}", final=True)
        return invalid or waiting or down or unproven

    def _undo(self, lane: Object, spec: LaneSpec, status: Status) -> None:
        """Take a failed promotion or rollback out of the spec again. A user's own edit is left alone."""
        failure = status["failure"]
        ours = failure["action"] in ("promote", "rollback") and not promotion.git_owns(lane)
        if ours and fingerprint(spec.settings) == failure["fingerprint"]:
            self._api.patch("lanes", lane, promotion.spec_patch(lane, status["serving"]["settings"]))
            raise ApiError(409, "the spec was put back")  # so this pass's status would be out of date


def _usable_spec(lane: Object, serving: Object | None) -> tuple[LaneSpec, Trouble | None]:
    """Parse the Lane's spec. If it is invalid, fall back to the serving revision, and return the error too."""
    try:
        spec = parsed(LaneSpec, lane["spec"])
        pod_launch(spec, lane["metadata"]["name"])
    except LanewrightError as error:
        if not serving:
            raise
        kept = {key: value for key, value in lane["spec"].items() if key in ("replicas", "serve")}
        return parsed(LaneSpec, serving["settings"] | kept), Trouble("InvalidSpec", str(error), final=True)
    return spec, None


def _is_making_room(waiting: Trouble | None, revisions: Revisions, serving: Object) -> bool:
    return revisions.is_stopped(serving) or bool(waiting and waiting.reason == "Draining")


def _set_serving(rollout: Rollout, serving: Object) -> Trouble | None:
    revisions, number = rollout.revisions, serving["number"]
    if ready := revisions.ready(serving):
        count = f"{len(ready)} of {rollout.spec.replicas} pods"
        rollout.status.set("Serving", True, "PodsReady", f"{count} of revision {number} are ready")
        return None
    crashes = (rollout.crash(pod, serving, quoting=False) for pod in revisions.pods(serving) if pods.death(pod))
    down = revisions.obstacle(serving) or next(crashes, None) or Trouble("Starting", f"revision {number} is starting")
    rollout.status.set("Serving", False, down.reason, down.message)
    return down


def _set_conditions(status: Status, state: Trouble | None) -> None:
    serving = status["serving"]
    status["digest"] = images.digest(dig(serving, "image_id"))
    status["proofs"] = dig(serving, "evidence", "proofs")
    if serving:
        _set_proven(status, serving["evidence"])
    else:
        status.set("Serving", False, "NoRevision", "no revision has been proven yet")
    if state and state.final:
        status.set("Stalled", True, state.reason, state.message)
    else:
        status.unset("Stalled")
    if state is None:
        status.set("Ready", True, "Ready", f"revision {serving['number']} serves the spec")
    elif status.set("Ready", False, state.reason, state.message) and state.reason not in _ORDINARY:
        status.event(state.reason, state.message, warning=True)


def _set_proven(status: Status, shown: Object) -> None:
    knobs = [proof for proof in shown["proofs"] if proof["status"] != "unproven"]
    doubts = ", ".join(f"{proof['knob']} is {proof['status']}" for proof in knobs if proof["status"] != "proven")
    if any(proof["status"] in ("overridden", "inert") for proof in knobs):
        status.set("Proven", False, "KnobIgnored", doubts)
    elif doubts:
        why = "; the engine wants an API key, so only its log was read" if shown["locked"] else ""
        status.set("Proven", None, "EvidenceMissing", doubts + why)
    else:
        status.set("Proven", True, "Proven", f"{len(knobs)} of {len(knobs)} knobs proven")
