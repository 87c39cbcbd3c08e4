"""Carry out the `kube` commands: write a resource with the user's own rights, and follow what the operator does."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception

from lanewright.compare.run import load_run
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.operator import manifests, promotion
from lanewright.operator.api import Api, ApiError
from lanewright.operator.names import Object, dig
from lanewright.operator.pods import condition
from lanewright.operator.spec import LONGEST_NAME, LaneSpec, fingerprint, parsed
from lanewright.production.policy import cautions, check_baseline, check_verdict, masked_reason
from lanewright.production.results import change_result
from lanewright.production.settings import changes
from lanewright.progress import Progress

_UNANSWERED_SECONDS = 60
_POLL_SECONDS = 0.25
_HISTORY = 30
_SUFFIX = 6  # of a generated name


@dataclass(frozen=True)
class ClusterClient:
    """Canaries, promotes and rolls back the Lanes of one namespace, from outside the operator."""

    api: Api
    namespace: str
    progress: Progress

    def lane(self, name: str) -> Object:
        if lane := self.api.find("lanes", self.namespace, name):
            return lane
        known = [each["metadata"]["name"] for each in self.api.all("lanes", self.namespace)]
        remedy = suggestion(name, known) if known else "check --namespace, or apply `lanewright kube manifests`"
        raise LanewrightError(f"there is no Lane named {name!r} in the namespace {self.namespace}", remedy=remedy)

    def _follow(self, plural: str, resource: Object, kind: str, done: Callable[[Object], object]) -> Object:
        own, started, said = resource["metadata"], time.monotonic(), None
        while True:
            found = self.api.with_retries().find(plural, self.namespace, own["name"])
            if found is None or found["metadata"]["uid"] != own["uid"]:
                raise LanewrightError(f"{own['name']} was deleted")
            waited = time.monotonic() - started
            if (dig(found, "status", "observedGeneration") or 0) >= own["generation"]:
                if done(found):
                    return found
                message = condition(found, kind).get("message", "waiting")
                (self.progress.step if message == said else self.progress.note)(message)
                said = message
            elif waited > _UNANSWERED_SECONDS:
                remedy = f"check that it runs, and its log; {own['name']} stays, and will be taken up"
                raise LanewrightError(f"no operator has answered in {_UNANSWERED_SECONDS} s", remedy=remedy)
            time.sleep(min(2, _POLL_SECONDS + waited / 100))

    def canary(self, target: str, sets: Sequence[str], **asked: Any) -> Object:
        """Create a Canary and wait for its run. `target` is a Lane's name, or a file that holds the candidate."""
        is_file = any(mark in target for mark in "./")
        found = manifests.read(Path(target), manifests.PodOptions()) if is_file else None
        if found and found.namespace not in (None, self.namespace):
            what = f"this Lane is of the namespace {found.namespace}, not {self.namespace}"
            raise LanewrightError(what, where=target, remedy=f"give --namespace {found.namespace}")
        lane = self.lane(found.name if found else target)
        name, serving = lane["metadata"]["name"], dig(lane, "status", "serving")
        if not serving:
            raise LanewrightError(f"{name} does not serve yet", remedy=f"see `kubectl describe lane {name}`")
        before = after = parsed(LaneSpec, serving["settings"])
        if found:
            after = parsed(LaneSpec, found.spec if found.is_manifest else _with_lane_file(before.settings, found.spec))
            if after.gate != parsed(LaneSpec, lane["spec"]).gate:
                self.progress.warn(f"{target}: this gate section is not used; the Lane's is")
        spec = manifests.canary_spec(name, before, manifests.with_changes(after, name, sets), **asked)
        metadata = {"generateName": f"{name[: LONGEST_NAME - _SUFFIX]}-", "namespace": self.namespace}
        made = self.api.create("canaries", manifests.resource("Canary", metadata, spec))
        self.progress.note(f"Canary {made['metadata']['name']}")
        try:
            ended = self._follow("canaries", made, "Complete", _has_ended)
        except KeyboardInterrupt:
            self.api.delete("canaries", made)
            raise
        if dig(ended, "status", "verdict") == "pass" and ended["status"]["tried"]["change"]:
            ended = self._follow("canaries", made, "Promoted", _is_promotion_decided)
        return record_of(ended)

    def find(self, wanted: str) -> Object:
        """Find a Canary by its name, a part of its run's id, or `last`."""
        if wanted != "last" and (found := self.api.find("canaries", self.namespace, wanted)):
            return found
        ran = [each for each in self.api.all("canaries", self.namespace) if dig(each, "status", "run")]
        ran.sort(key=lambda each: each["status"]["run"]["started"])
        matches = ran[-1:] if wanted == "last" else [each for each in ran if wanted in each["status"]["run"]["id"]]
        if len(matches) != 1:
            what = f"{'more than one' if matches else 'no'} Canary in the namespace {self.namespace} matches {wanted!r}"
            raise LanewrightError(what, remedy="`kubectl get canaries` lists them")
        return matches[0]

    def report(self, wanted: str) -> tuple[Object, list[Object]]:
        """Return a Canary's run, and the latest runs of its Lane."""
        canary, found = self.find(wanted), self.api.all("canaries", self.namespace)
        lane = canary["spec"]["lane"]
        runs = [record_of(each) for each in found if each["spec"]["lane"] == lane and dig(each, "status", "verdict")]
        return record_of(canary), sorted(runs, key=lambda run: run["started"], reverse=True)[:_HISTORY]

    def promote(self, wanted: str, override: str | None, emit: bool) -> Object:
        canary = self.find(wanted)
        if wanted == "last":
            promotion.check_only_waiting(canary, self.api.all("canaries", self.namespace))
        run, tried = record_of(canary), canary["status"]["tried"]
        check_verdict(load_run(run), override)
        lane = self.lane(canary["spec"]["lane"])
        if dig(lane, "status", "serving", "fingerprint") == tried["candidate"]:
            return _result("promote", lane, lane, run=run["id"])
        # No override helps a Lane that does not serve, since there are no settings to change.
        check_baseline(promotion.why_stale(lane, tried), override if dig(lane, "status", "serving") else None)
        for caution in cautions(load_run(run)):
            self.progress.warn(caution)
        why = {"action": "promote", "canary": canary["metadata"]["name"], "run": run["id"]}
        settings = promotion.promoted_settings(lane, tried)
        return self._change(lane, settings, emit, **why, reason=masked_reason(override)) | {
            "warnings": cautions(load_run(run))
        }

    def rollback(self, name: str, number: int | None, reason: str | None, emit: bool) -> Object:
        lane = self.lane(name)
        target, settings = promotion.rollback_target(lane, number)
        if fingerprint(settings) == lane["status"]["serving"]["fingerprint"]:
            return _result("rollback", lane, lane)
        why = {"action": "rollback", "to": target["number"], "reason": masked_reason(reason)}
        return self._change(lane, settings, emit, **why) | {"run": target.get("run")}

    def _change(self, lane: Object, settings: Object, emit: bool, **why: Any) -> Object:
        entry = {"run": why.get("run"), "reason": why["reason"]}
        entry["changes"] = changes(_flat(lane["status"]["serving"]["settings"]), _flat(settings))
        result = partial(_result, why["action"], before=lane, **entry)
        if emit or promotion.git_owns(lane):
            return result(after=lane, outcome="emitted", patch=promotion.git_patch(lane, settings))
        written = self._write(lane, settings, why)
        ended = self._follow("lanes", written, "Ready", partial(_is_settled, written))
        status = ended["status"]
        if status["serving"]["fingerprint"] == fingerprint(settings) and "retiring" not in status:
            return result(after=ended, outcome="done")
        failed = dig(status, "failure", "fingerprint") == fingerprint(settings)
        cause = status["failure"]["message"] if failed else condition(ended, "Ready")["message"]
        self.progress.note(f"see `kubectl describe lane {lane['metadata']['name']}`")
        return result(after=ended, outcome="failed", cause=cause, proofs=[])

    @retry(retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409))
    def _write(self, lane: Object, settings: Object, why: Object) -> Object:
        """Patch the Lane's spec, unless someone has edited it. A conflict with a write of its status is retried."""
        name = lane["metadata"]["name"]
        latest = self.lane(name)
        edited = latest["metadata"]["generation"] != lane["metadata"]["generation"]
        if edited or promotion.is_changing(lane) or promotion.is_changing(latest):
            remedy = f"wait for it with `kubectl wait --for=condition=Ready lane/{name}`"
            raise LanewrightError(f"{name} is changing already, or no operator has seen its spec", remedy=remedy)
        return self.api.patch("lanes", latest, promotion.spec_patch(latest, settings, **why))


def _with_lane_file(settings: Object, from_file: Object) -> Object:
    """Lay a lane file over a Lane's settings, keeping those that only a cluster has."""
    own = ("name", "engine", "model", "knobs", "args", "env", "build", "gate")
    kept = {key: value for key, value in settings.items() if key not in own}
    secret = dig(settings, "secrets", "env") or {}
    if missing := [name for name in dig(from_file, "secrets", "env") or () if name not in secret]:
        raise LanewrightError(f"the Lane has no secret for {', '.join(missing)}", remedy="add it to its secrets.env")
    return kept | {key: value for key, value in from_file.items() if key in (*own, "image")}


def _flat(settings: Object) -> Object:
    """Flatten settings to the names that a run's changes use."""
    sections = ("knobs", "env", "build")
    inner = {f"{section}.{name}": value for section in sections for name, value in settings.get(section, {}).items()}
    return {name: value for name, value in settings.items() if name not in sections} | inner


def _has_ended(canary: Object) -> bool:
    return condition(canary, "Complete").get("status") == "True"


def _is_promotion_decided(canary: Object) -> bool:
    return condition(canary, "Promoted").get("status") in ("True", "False") or bool(condition(canary, "Stalled"))


def _is_settled(written: Object, lane: Object) -> bool:
    if lane["status"] == written["status"]:  # a retry changes no generation, so the old failure still stands
        return False
    return "True" in (condition(lane, kind).get("status") for kind in ("Ready", "Stalled"))


def _result(action: str, before: Object, after: Object, **known: Any) -> Object:
    """Build the same result as a local change, plus any patch. There is no gateway to count the requests cut."""
    old, new = (lane["status"]["serving"] for lane in (before, after))
    found = {"serving": condition(after, "Serving").get("status") == "True", "proofs": new["evidence"]["proofs"]}
    found |= {"requests_cut": None, "patch": None}
    return change_result(after["metadata"]["name"], action, old["number"], new["number"], **found | known)


def record_of(canary: Object) -> Object:
    """Return a Canary's run as a local canary stores it, with the Canary's name and the state of its promotion."""
    name, status = canary["metadata"]["name"], canary.get("status", {})
    if not status.get("verdict"):
        why = condition(canary, "Complete").get("message", "no operator has seen it yet")
        raise LanewrightError(f"the Canary {name} has no verdict: {why}")
    said = condition(canary, "Promoted")
    promoted = {"state": said["reason"], "message": said["message"]} if said else None
    run: Object = status["run"] | {key: status[key] for key in ("verdict", "proofs", "checks")}
    return run | {"canary": name, "promotion": promoted, "patch": status.get("patch")}
