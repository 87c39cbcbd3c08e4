"""Change a Lane's spec on a Canary's evidence, or back to an earlier revision. The Lane's controller does the rest."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.operator import images, names
from lanewright.operator.names import Object, annotation, dig
from lanewright.operator.patches import difference, merged
from lanewright.operator.pods import condition
from lanewright.operator.spec import SETTINGS, LaneSpec, fingerprint, parsed
from lanewright.production.yaml_text import as_yaml

# What Flux, Argo CD and Helm put on the objects that they would change back.
_GIT_MARKS = (
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "meta.helm.sh/release-name",
)


def git_owns(lane: Object) -> bool:
    if (said := annotation(lane, names.OWNER)) is not None:
        return said.strip().lower() != "cluster"
    marks = lane["metadata"].get("labels", {}) | lane["metadata"].get("annotations", {})
    return any(mark in marks for mark in _GIT_MARKS)


def change_note(lane: Object, settings: Object) -> Object:
    """Return the details of the promotion or rollback that asked for these settings, if one did."""
    try:
        said = json.loads(annotation(lane, names.CHANGE) or "{}")
    except (ValueError, RecursionError):
        return {}
    if not isinstance(said, dict) or said.get("fingerprint") != fingerprint(settings):
        return {}
    kinds = {"action": str, "canary": str, "run": str, "reason": str, "to": int}
    return {key: said[key] for key, kind in kinds.items() if isinstance(said.get(key), kind)}


def spec_patch(lane: Object, settings: Object, **why: Any) -> Object:
    """Build a patch that gives the Lane these settings, and fails if the Lane has changed since it was read."""
    note = json.dumps({"fingerprint": fingerprint(settings), **why}) if why else None
    metadata = {"resourceVersion": lane["metadata"]["resourceVersion"], "annotations": {names.CHANGE: note}}
    change = difference({key: value for key, value in lane["spec"].items() if key in SETTINGS}, settings)
    if not change:  # the spec has it already, from an edit that failed
        metadata["annotations"][names.RETRY] = metadata["resourceVersion"]
    return {"metadata": metadata, "spec": change}


def git_patch(lane: Object, settings: Object) -> str:
    """Return the change as YAML for kustomize's `patches`, or for `kubectl patch --type merge --patch-file`."""
    own = lane["metadata"]
    before = dig(lane, "status", "serving", "settings")
    metadata = {"name": own["name"], "namespace": own["namespace"]}
    head = {"apiVersion": names.API_VERSION, "kind": "Lane", "metadata": metadata}
    return as_yaml([head | {"spec": difference(before, settings)}])


def promoted_settings(lane: Object, tried: Object) -> Object:
    return parsed(LaneSpec, merged(lane["status"]["serving"]["settings"], tried["change"])).settings


def why_stale(lane: Object, tried: Object) -> str | None:
    serving = dig(lane, "status", "serving")
    if not serving or serving["fingerprint"] != tried["baseline"]:
        return "the Lane has changed since this run"
    if images.digest(serving["image_id"]) != tried["digest"]:
        return "the Lane's image has another digest than in this run"
    return None


def check_only_waiting(last: Object, canaries: Iterable[Object]) -> None:
    """Refuse `last` if the newest Canary of another Lane is neither promoted nor parked."""
    ran = sorted((each for each in canaries if dig(each, "status", "run")), key=lambda c: c["status"]["run"]["started"])
    newest = {each["spec"]["lane"]: each for each in ran}
    waiting = [
        each
        for lane, each in newest.items()
        if lane != last["spec"]["lane"]
        and not each["spec"].get("parked")
        and condition(each, "Promoted").get("status") != "True"
    ]
    if waiting:
        listed = ", ".join(f"{each['metadata']['name']} (of {each['spec']['lane']})" for each in (last, *waiting))
        raise LanewrightError("`last` is ambiguous: several Lanes have been tried", remedy=f"name a Canary: {listed}")


def is_changing(lane: Object) -> bool:
    status = lane.get("status", {})
    return bool(status.get("pending")) or status.get("observedGeneration") != lane["metadata"]["generation"]


def rollback_target(lane: Object, number: int | None) -> tuple[Object, Object]:
    """Return the revision to go back to, and its settings, pinned to the image that it ran."""
    name, serving = lane["metadata"]["name"], dig(lane, "status", "serving")
    if not serving:
        raise LanewrightError(f"{name} has never served", remedy=f"see `kubectl describe lane {name}`")
    kept = {each["number"]: each for each in [serving, *lane["status"].get("history", ())]}
    target = kept.get(number or serving.get("parent"))
    if target is None:
        what = f"has no revision {number}" if number else f"runs revision {serving['number']}, and keeps none before it"
        raise LanewrightError(f"{name} {what}", remedy=f"it keeps {', '.join(map(str, sorted(kept)))}")
    image = target["settings"]["image"]
    if (image, target["image_id"]) != (serving["settings"]["image"], serving["image_id"]):
        image = images.pinned(image, target["image_id"])
    return target, target["settings"] | {"image": image}


def written_settings(lane: Object) -> str | None:
    """Return the fingerprint of the Lane's spec, which may differ from that of the serving revision."""
    try:
        return fingerprint(parsed(LaneSpec, lane["spec"]).settings)
    except LanewrightError:
        return None
