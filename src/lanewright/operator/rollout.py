"""Move a Lane from its serving revision to the one that its spec asks for: start, prove, switch, drain.

Each pass takes what steps it can from the status and the cluster alone, so an operator that was killed carries on. The
Service moves just before the status says so. A kill between the two leaves both revisions up, and the new one is proven
again.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from lanewright.client import RequestError
from lanewright.compare.run import load_run
from lanewright.config.diff import diff
from lanewright.operator import images, names, pods, promotion, proving
from lanewright.operator.api import Api, ApiError
from lanewright.operator.names import Object, annotation, dig
from lanewright.operator.pods import GracePeriod, Trouble
from lanewright.operator.revisions import Revisions
from lanewright.operator.spec import LaneSpec, fingerprint
from lanewright.operator.status import Status, now
from lanewright.operator.work import in_background
from lanewright.production import evidence

_HISTORY = 10
_SETTLE_SECONDS = 3  # nodes learn of a Service's new pods a moment after it has changed
_RETRY_SECONDS = 1


@dataclass
class RolloutMemory:
    """What the operator keeps of a rollout between passes. Losing it only restarts a timer or a proof."""

    patience: dict[str, GracePeriod] = field(default_factory=dict)
    examining: dict[str, Future[Object]] = field(default_factory=dict)
    unexamined: dict[str, tuple[Trouble, float]] = field(default_factory=dict)
    draining: dict[str, float] = field(default_factory=dict)
    crashes: dict[str, Trouble] = field(default_factory=dict)


@dataclass
class Rollout:
    """One pass over a Lane's rollout. It records its progress in the Lane's status."""

    api: Api
    lane: Object
    spec: LaneSpec
    status: Status
    revisions: Revisions
    memory: RolloutMemory
    wake: Callable[[], None]

    @property
    def attempt(self) -> str:
        """Return an id for this try of the spec. A failed revision is not started again until it changes."""
        return f"{self.lane['metadata']['generation']}/{annotation(self.lane, names.RETRY) or ''}"

    @property
    def has_failed(self) -> bool:
        """Return whether this very spec has failed. An edit made while a revision drained and died has not."""
        failure = self.status["failure"] or {}
        return (failure.get("attempt"), failure.get("fingerprint")) == (self.attempt, fingerprint(self.spec.settings))

    @property
    def _takes_turns(self) -> bool:
        return bool(self.status["serving"]) and self.spec.serve.schedule == "turns"

    def plan(self) -> None:
        status, settings = self.status, self.spec.settings
        serving, wanted = status["serving"], fingerprint(settings)
        if dig(status["pending"], "fingerprint") != wanted:
            status["pending"] = None
        if status["pending"] or status["retiring"] or dig(serving, "fingerprint") == wanted or self.has_failed:
            return
        number = (status["revisions"] or 0) + 1
        image = settings["image"]
        if serving and serving["settings"]["image"] == image:  # a tag that has moved must not ride in with a knob
            image = images.pinned(image, serving["image_id"])
        why = {"action": "edit" if serving else "declare"} | promotion.change_note(self.lane, settings)
        label = f"{number}-{fingerprint([self.lane['metadata']['uid'], wanted])[:5]}"
        new = {"number": number, "label": label, "fingerprint": wanted, "settings": settings, "image": image, **why}
        status["pending"], status["revisions"] = new | self._expectations(new), number
        status.event("Starting", f"starting revision {number} ({status['pending']['action']})")

    def _expectations(self, new: Object) -> Object:
        """Return the evidence that the new revision must show, and the run or revision that it comes from."""
        serving = self.status["serving"]
        if not serving:
            return {}
        for old in self.status["history"] or ():
            if old["number"] == new.get("to"):
                return {"expected": old["evidence"], "parent": old.get("parent")}
        for canary in self.api.all("canaries", self.lane["metadata"]["namespace"]):
            found = canary.get("status", {})
            if canary["spec"]["lane"] != self.lane["metadata"]["name"] or not found.get("verdict"):
                continue
            run = found["run"] | {key: found[key] for key in ("proofs", "checks")}
            passed = found["verdict"] == "pass" and found["tried"]["candidate"] == new["fingerprint"]
            # A change that came through Git names no run. One that overrides a verdict does.
            if run["id"] == new.get("run") or (passed and "run" not in new):
                word = {"canary": canary["metadata"]["name"], "run": run["id"], "parent": serving["number"]}
                return word | {"expected": evidence.of_run(load_run(run))}
        before, after = (self.revisions.launch(each).knobs for each in (serving, new))
        changed = [change.setting for change in diff(before, after)]
        expected = evidence.of_an_edit(serving["evidence"])
        return {"expected": expected, "changed": changed, "parent": serving["number"]}

    def advance(self) -> Trouble | None:
        """Take the pending revision a step further, and return what it waits for."""
        new = self.status["pending"]
        try:
            waiting = self._step(new)
        except ApiError as error:
            if not error.refused:
                raise
            waiting = Trouble(error.reason, error.what)
        if waiting is None:
            return None
        trouble = None if waiting.reason in ("Starting", "Draining") else waiting
        patience = self.memory.patience.setdefault(new["label"], GracePeriod())
        if waiting.reason == "Proving" or not patience.spent(trouble, self.spec.stuck_timeout):
            return waiting
        if not self.status["serving"]:  # there is nothing to go back to, so Kubernetes keeps trying
            return Trouble(waiting.reason, waiting.message, final=True)
        self.status["pending"] = None
        self._give_up(new, waiting)
        return None

    def _step(self, new: Object) -> Trouble | None:
        revisions, serving, number = self.revisions, self.status["serving"], new["number"]
        if waiting := self._pull_first(new):
            return waiting
        if self._takes_turns and not self._stop_old_revision(serving, new):
            return Trouble("Draining", f"revision {serving['number']} is making room for revision {number}")
        revisions.run(new)
        if obstacle := revisions.obstacle(new):
            return self._with_hint(obstacle)
        ready = revisions.ready(new)
        for pod in revisions.pods(new):
            if pods.death(pod) and (serving or pod not in ready):
                return self.crash(pod, new, quoting=True)
        if len(ready) < self.spec.replicas:
            if revisions.age(new) > (limit := self.spec.twin.boot_timeout):
                message = f"revision {number} was not ready within twin.boot_timeout ({limit:g} s)"
                return Trouble("BootTimeout", f"{message}; see `kubectl describe pod`", final=True)
            return Trouble("Starting", f"revision {number} is starting")
        shown = self._examine(ready[0], new, new.get("expected"))
        if isinstance(shown, Trouble):
            return shown
        if faults := proving.shortfalls(new.get("expected"), shown, new.get("changed", ())):
            return Trouble("ProofFailed", f"in production, {', and '.join(faults)}", final=True)
        revisions.select(new)
        kept = {key: value for key, value in new.items() if key not in ("expected", "changed") and value is not None}
        self._serve(kept | {"since": now()}, ready[0], shown)
        self.status["pending"], self.status["retiring"] = None, serving
        self.status["failure"] = None
        self.status.event("Switched", f"revision {number} is proven, and the Service selects it")
        return None

    def _serve(self, revision: Object, pod: Object, shown: Object) -> None:
        old = self.status["serving"]
        if old and old["number"] != revision["number"]:
            self.status["history"] = [old, *(self.status["history"] or ())][:_HISTORY]
        self.status["serving"] = revision | {"evidence": shown, "image_id": pods.image_id(pod)}
        self.status["pod"] = pods.start_of(pod)

    def _give_up(self, revision: Object, trouble: Trouble) -> None:
        kept = {key: revision[key] for key in ("number", "fingerprint", "action", "canary", "run") if key in revision}
        self.status["failure"] = kept | {"cause": trouble.reason, "message": trouble.message, "attempt": self.attempt}
        stays = self.status["serving"]["number"]
        message = f"revision {revision['number']} failed, and revision {stays} stays: {trouble.message}"
        self.status.event("RolledBack", message, warning=True)

    def _with_hint(self, obstacle: Trouble) -> Trouble:
        hint = "; with one GPU for both revisions, set serve.schedule: turns"
        crowded = self.status["serving"] and "Insufficient" in obstacle.message and not self._takes_turns
        return Trouble(obstacle.reason, obstacle.message + hint) if crowded else obstacle

    def _needs_pull(self, new: Object) -> bool:
        before = dig(self.status["serving"], "settings") or {}
        changed = {key for key in ("image", "placement") if before.get(key) != new["settings"].get(key)}
        if self._takes_turns and changed:  # a missing image or node must show before production is stopped
            return True
        return "image" in changed and not images.digest(new["image"])

    def _pull_first(self, new: Object) -> Trouble | None:
        """Have a node pull a new image, and pin the revision to the digest that it got."""
        revisions, number, limit = self.revisions, new["number"], self.spec.twin.boot_timeout
        if revisions.exists(new) or not self._needs_pull(new):
            return None
        starting = Trouble("Starting", f"revision {number} is starting")
        if "image_id" in new:  # the pod that pulled may still hold the GPU
            return starting if revisions.is_pulling(new) and not self._takes_turns else None
        pod = revisions.pull_pod(new, reserving=not self._takes_turns)
        if image_id := pods.image_id(pod):
            new["image_id"] = image_id
            new["image"] = new["image"] if images.digest(new["image"]) else images.pinned(new["image"], image_id)
            return starting  # so that the digest is stored before anything runs on it
        if obstacle := pods.obstacle(pod):
            return self._with_hint(obstacle)
        if pods.age(pod) > limit:
            message = f"the image of revision {number} was not pulled within twin.boot_timeout ({limit:g} s)"
            return Trouble("BootTimeout", message, final=True)
        return Trouble("Starting", f"pulling the image of revision {number}")

    def _stop_old_revision(self, serving: Object, new: Object) -> bool:
        if not self.revisions.is_stopped(serving):
            self.revisions.dry_run_swap(serving, new)
            self.revisions.select(None)
            if not self._drained(serving):
                return False
            self.revisions.run(serving, stopped=True)
        return not self.revisions.pods(serving, ending=True)

    def _drained(self, revision: Object) -> bool:
        """Return whether a revision is idle or out of time. Engines drop their requests on SIGTERM."""
        waited = time.monotonic() - self.memory.draining.setdefault(revision["label"], time.monotonic())
        ready, launch = self.revisions.ready(revision), self.revisions.launch(revision)
        if not ready or waited >= self.spec.serve.drain_timeout:
            return True
        return waited >= _SETTLE_SECONDS and all(proving.in_flight(pod, launch) == 0 for pod in ready)

    def retire(self) -> None:
        """Remove the old revision once it has drained, or give it the Service back if the new one dies first."""
        old, new, revisions = self.status["retiring"], self.status["serving"], self.revisions
        dead = [pod for pod in revisions.pods(new) if pods.death(pod)]
        if dead and revisions.ready(old):
            revisions.select(old)
            self.status["serving"], self.status["history"] = old, self.status["history"][1:]
            self.status["retiring"] = self.status["pod"] = None
            self._give_up(new, self.crash(dead[0], new, quoting=False))
            return
        revisions.select(new)
        if self._drained(old):
            revisions.remove(old["label"])
            self.status["retiring"] = None
            self.status.event("Retired", f"revision {old['number']} has drained and is removed")

    def reprove_after_restart(self) -> Trouble | None:
        """Prove a restarted engine again, since it may have another image or other settings."""
        serving = self.status["serving"]
        ready = self.revisions.ready(serving)
        if not ready or self.status["pod"] in map(pods.start_of, ready):
            return None
        pod = min(ready, key=pods.running_for)  # the kubelet may have rotated the others' first log lines away
        if len(ready) < self.spec.replicas and pods.running_for(pod) > self.spec.twin.boot_timeout:
            return None  # the one that restarted is still loading
        shown = self._examine(pod, serving, serving["evidence"])
        if isinstance(shown, Trouble):
            return shown
        if lost := proving.shortfalls(serving["evidence"], shown, ()):
            self.status.event("Drifted", f"since it was started again, {', and '.join(lost)}", warning=True)
        if pods.image_id(pod) != serving["image_id"]:
            self.status.event("Drifted", f"its image is now {pods.image_id(pod)}", warning=True)
        self._serve(serving, pod, shown)
        return None

    def _examine(self, pod: Object, revision: Object, before: Object | None) -> Object | Trouble:
        start, launch, memory = pods.start_of(pod), self.revisions.launch(revision), self.memory
        trouble, when = memory.unexamined.get(start, (None, 0))
        if start not in memory.examining and time.monotonic() >= when:
            memory.examining[start] = in_background(partial(proving.examine, self.api, pod, launch), self.wake)
        future = memory.examining.get(start)
        if not (future and future.done()):
            return trouble or Trouble("Proving", f"proving revision {revision['number']}")
        try:
            return evidence.carried_over(future.result(), before, launch.engine.serving_traits.proven_on_twins)
        except ApiError as error:
            trouble = Trouble(error.reason, error.what)
        except RequestError as error:
            what = f"the operator cannot ask pod {pod['metadata']['name']}: {error.what}"
            trouble = Trouble("Unreachable", f"{what}; check that no NetworkPolicy stands between them")
        except Exception as error:  # a reply that no reader expected
            trouble = Trouble("ProofFailed", f"its evidence cannot be read ({type(error).__name__})")
        del memory.examining[start]
        memory.unexamined[start] = trouble, time.monotonic() + _RETRY_SECONDS
        return trouble

    def crash(self, pod: Object, revision: Object, *, quoting: bool) -> Trouble:
        death = f"{pod['metadata']['name']} {dig(pods.death(pod), 'containerID')}"
        if death not in self.memory.crashes:
            try:
                engine = self.revisions.launch(revision).engine
                self.memory.crashes = {death: pods.crash(self.api, pod, engine, quoting=quoting)}
            except ApiError as error:
                what = f"the engine in pod {pod['metadata']['name']} died, and its log cannot be read: {error.what}"
                return Trouble("CrashLoop", what)
        return self.memory.crashes[death]
