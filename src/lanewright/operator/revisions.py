"""Read and write one Lane's Deployments, pods and Service."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewright.errors import LanewrightError
from lanewright.operator import names, objects, pods
from lanewright.operator.api import Api, ignore_status
from lanewright.operator.launch import PodLaunch, pod_launch
from lanewright.operator.names import Object, annotation, dig, is_ending, is_owned
from lanewright.operator.pods import Trouble
from lanewright.operator.spec import LaneSpec

_GUARDED = ("image", "command", "args", "env")  # what decides the proofs; the API server respells none of them


class NameTakenError(LanewrightError):
    """Someone else's object has the name that the Lane needs."""


class Revisions:
    """The cluster's objects for one Lane's revisions.

    A revision is an entry of the Lane's status. Its `label` names its Deployment and selects its pods.
    """

    def __init__(self, api: Api, lane: Object, spec: LaneSpec) -> None:
        self._api, self._lane, self._spec = api, lane, spec
        self._name, namespace = lane["metadata"]["name"], lane["metadata"]["namespace"]
        labels = names.selector(names.MANAGED | {names.LANE: self._name})
        found = api.all("deployments", namespace, labels, cached=True)
        self._deployments = {_label(each): each for each in found if is_owned(each, lane)}
        self._pods = api.all("pods", namespace, labels, cached=True)
        self._service = api.find("services", namespace, self._name)
        if self._service and not is_owned(self._service, lane):
            what = f"the Service {self._name} exists, and is not this Lane's"
            raise NameTakenError(what, where="metadata.name", remedy="delete it, or give the Lane another name")

    def launch(self, revision: Object) -> PodLaunch:
        return pod_launch(self._spec.running(revision["settings"]), self._name, revision["image"])

    def pods(self, revision: Object, *, ending: bool = False) -> list[Object]:
        own = [pod for pod in self._pods if _label(pod) == revision["label"]]
        # An evicted pod stays as a record, while another takes its place.
        return [pod for pod in own if dig(pod, "status", "phase") != "Failed" and (ending or not is_ending(pod))]

    def ready(self, revision: Object) -> list[Object]:
        return [pod for pod in self.pods(revision) if pods.is_ready(pod)]

    def age(self, revision: Object) -> float:
        """Return the seconds that a revision has had to load. Like the startup probe, this leaves out the pull."""
        found = self._deployments.get(revision["label"])
        return min([pods.age(found), *map(pods.running_for, self.pods(revision))]) if found else 0

    def exists(self, revision: Object) -> bool:
        return revision["label"] in self._deployments

    def is_stopped(self, revision: Object) -> bool:
        found = self._deployments.get(revision["label"])
        return not found or found["spec"]["replicas"] == 0

    def obstacle(self, revision: Object) -> Trouble | None:
        failure = pods.condition(self._deployments.get(revision["label"], {}), "ReplicaFailure")
        if failure.get("status") == "True":  # a quota, or a pod security level
            return Trouble("Forbidden", f"its pods cannot be created: {failure.get('message')}")
        return next(filter(None, map(pods.obstacle, self.pods(revision))), None)

    def _manifest(self, make: Callable[..., Object], revision: Object) -> Object:
        return make(self._lane, revision["label"], self._spec.running(revision["settings"]), self.launch(revision))

    def dry_run_swap(self, old: Object, new: Object) -> None:
        """Raise if the cluster would refuse to stop the old revision or to start the new one."""
        self._api.patch("deployments", self._deployments[old["label"]], {"spec": {"replicas": 0}}, dry_run=True)
        if new["label"] not in self._deployments:
            self._api.create("deployments", self._manifest(objects.deployment, new), dry_run=True)

    def pull_pod(self, revision: Object, *, reserving: bool) -> Object:
        wanted = self._manifest(partial(objects.pull_pod, reserving=reserving), revision)
        found = next((pod for pod in self._pods if _label(pod) == _label(wanted)), None)
        return found or self._api.create("pods", wanted)

    def is_pulling(self, revision: Object) -> bool:
        """Return whether its pull pod is still there. One whose node has gone would never leave."""
        own = [pod for pod in self._pods if _label(pod) == revision["label"] + names.PULLING]
        return not all(map(pods.is_overdue, own))

    def remove_pull_pods(self, pending: Object | None) -> None:
        """Remove each but the one that is at work. If its node has ended that one, the next pass makes another."""
        wanted = pending and "image_id" not in pending and pending["label"] + names.PULLING
        for pod in self._pods:
            at_work = _label(pod) == wanted and dig(pod, "status", "phase") != "Failed"
            if is_owned(pod, self._lane) and not at_work and not is_ending(pod):
                self._api.delete("pods", pod)

    def run(self, revision: Object, *, stopped: bool = False) -> None:
        wanted, found = self._manifest(objects.deployment, revision), self._deployments.get(revision["label"])
        replicas = wanted["spec"]["replicas"] = 0 if stopped else self._spec.replicas
        if found is None:
            with ignore_status(409):  # the list was a moment old
                self._deployments[revision["label"]] = self._api.create("deployments", wanted)
            return
        patch: Object = {} if found["spec"]["replicas"] == replicas else {"replicas": replicas}
        # A newer Lanewright may spell a revision differently, which is no reason to restart production.
        if annotation(found, names.TEMPLATE) == annotation(wanted, names.TEMPLATE):
            have, want = (each["spec"]["template"]["spec"]["containers"] for each in (found, wanted))
            if any(have[0].get(key) != want[0].get(key) for key in _GUARDED):
                patch["template"] = {"spec": {"containers": want}}
        if patch:
            self._deployments[revision["label"]] = self._api.patch("deployments", found, {"spec": patch})

    def select(self, revision: Object | None) -> None:
        wanted = objects.service(self._lane, revision["label"] if revision else names.NO_REVISION)
        if self._service is None:
            self._service = self._api.create("services", wanted)
        elif (selected := self._service["spec"].get("selector", {})) != wanted["spec"]["selector"]:
            patch = {"spec": {"selector": dict.fromkeys(selected) | wanted["spec"]["selector"]}}
            self._service = self._api.patch("services", self._service, patch)

    def remove(self, label: str) -> None:
        name = objects.deployment_name(self._lane, label)
        self._api.delete("deployments", {"metadata": self._lane["metadata"] | {"name": name}})
        self._deployments.pop(label, None)

    def unused_labels(self, *kept: Object | None) -> list[str]:
        labels = {each["label"] for each in kept if each} | {dig(self._service, "spec", "selector", names.REVISION)}
        return [label for label, found in self._deployments.items() if label not in labels and not is_ending(found)]


def _label(resource: Object) -> str:
    return str(resource["metadata"]["labels"].get(names.REVISION))
