"""One run of a Canary: its two sides, checked, and the usual loop on twins that are pods."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

from lanewright.checks.plan import LoadPlan, Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare.change import lane_changes, refuse_idle_changes
from lanewright.compare.loop import compare
from lanewright.compare.recorder import RecordedProgress
from lanewright.errors import LanewrightError
from lanewright.operator import images, objects, pods, policy
from lanewright.operator.launch import PodLaunch, pod_launch
from lanewright.operator.names import Object
from lanewright.operator.patches import difference, merged
from lanewright.operator.spec import CanarySpec, LaneSpec, fingerprint, parsed
from lanewright.operator.twins import NodeDevice, Pods
from lanewright.progress import Progress
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.server import BASELINE, CANDIDATE

_LARGEST_CHANGE = 32 << 10  # the status repeats it several times, and an object may have 1.5 MB


@dataclass(frozen=True)
class PreparedRun:
    """All that a run needs, before any pod is made."""

    spec: LaneSpec  # of the revision that serves
    serving: Object
    candidate: Object  # its settings
    launches: dict[str, PodLaunch]
    plan: Plan
    node: str | None
    device: str

    @property
    def changes(self) -> list[Object]:
        return [change.model_dump(mode="json") for change in lane_changes(*self.launches.values())]


def prepare(canary: CanarySpec, lane: Object, retrial_image: str | None) -> PreparedRun:
    """Check a Canary and build both launches. Raise for whatever is wrong, before any pod is made."""
    serving = lane["status"]["serving"]
    spec = parsed(LaneSpec, lane["spec"]).running(serving["settings"])
    change = canary.change.model_dump(mode="json", exclude_defaults=True)
    if len(json.dumps(change)) > _LARGEST_CHANGE:
        raise LanewrightError(f"it is larger than {_LARGEST_CHANGE >> 10} KiB", where="spec.change")
    if canary.parked and canary.parked.image:
        policy.check_image(spec, canary.parked.image, "parked.image")
    patch = {key: value for key, value in change.items() if key != "unset"}
    patch |= {"image": retrial_image} if retrial_image else {}
    candidate = spec.running(merged(_unset(serving["settings"], canary, patch), patch))
    if candidate.build != spec.build and candidate.image == spec.image:  # it would pass, as the Lane against itself
        what = "this only names the version in an image"
        raise LanewrightError(what, where="spec.change.build.version", remedy="change the image, to try another build")
    pinned = images.pinned(spec.image, serving["image_id"])
    before = pod_launch(spec, canary.lane, pinned)
    after = pod_launch(candidate, canary.lane, pinned if candidate.image == spec.image else None, change)
    policy.check_change(spec, before, after)
    refuse_idle_changes(before.lane, after.lane)
    node, device = policy.place(spec, canary)
    plan = Plan(canary.quick, max_input_tokens=canary.max_input_tokens, load=LoadPlan() if canary.load else None)
    launches = {
        side: _as_twin(each, spec, device) for side, each in zip((BASELINE, CANDIDATE), (before, after), strict=True)
    }
    return PreparedRun(spec, serving, candidate.settings, launches, plan, node, device)


def _unset(settings: Object, canary: CanarySpec, patch: Object) -> Object:
    for name in canary.change.unset:
        section, key = name.split(".")
        if key not in settings.get(section, {}):  # a misspelling would pass, as the Lane against itself
            raise LanewrightError(f"the Lane has no {name}", where="spec.change.unset", remedy="check the name")
        settings = merged(settings, {section: {key: None}})
    # A knob's value is replaced whole, as --set does, even where it is a mapping.
    return merged(settings, {"knobs": dict.fromkeys(patch.get("knobs", ()))})


def _as_twin(launch: PodLaunch, spec: LaneSpec, device: str) -> PodLaunch:
    """It has a key of its own, so it needs none of production's, and others in the cluster cannot load it."""
    schedule = spec.twin.schedule
    if schedule == "auto":  # twins that each reserved a GPU would be timed on different cards
        reserves = spec.resources.requests or spec.resources.limits or device not in ("auto", "cpu")
        schedule = "turns" if reserves else "together"
    settings = {"schedule": schedule, "device": "cpu" if device == "cpu" else "auto"}
    lane = launch.lane.model_copy(update={"twin": launch.lane.twin.model_copy(update=settings)})
    return replace(launch, lane=lane, key=secrets.token_hex(16))


class _Notes(Progress):
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell

    def note(self, text: str) -> None:
        self._tell(text)


def run(trial: PreparedRun, runtime: Pods, tell: Callable[[str], None]) -> Object:
    """Run the comparison, and return the fields of the Canary's status."""
    launches = trial.launches
    progress = RecordedProgress(_Notes(tell), lane_redactor(*(launch.lane for launch in launches.values())))
    for hazard in (hazard for launch in launches.values() for hazard in launch.known_issues()):
        progress.warn(hazard)
    if not trial.launches["baseline"].build.digest:
        progress.warn("the Lane's image came from no registry, so its twins cannot be pinned to its digest")
    on_gpu = trial.device != "cpu" and (trial.device != "auto" or any(map(objects.is_gpu, trial.spec.resources.limits)))
    lease = DeviceLease(NodeDevice(trial.node, (trial.device,) if on_gpu else ()))
    sides, checks = (launches[BASELINE], launches[CANDIDATE]), comparison_checks(trial.plan)
    finished = compare(*sides, checks, trial.plan, progress, kind="canary", lease=lease, runtime=runtime.start)
    record = pods.scrubbed(finished.document())
    for check in record["checks"]:
        kept = f"`kubectl exec` in the operator's pod, and `lanewright runs {record['id']} --log"
        check["remedy"] = check["remedy"] and check["remedy"].replace("`lanewright runs last --log", kept)
    for side in launches:
        record[side]["build"]["digest"] = images.digest(runtime.image_ids.get(side)) or record[side]["build"]["digest"]
    candidate = trial.candidate
    if candidate["image"] != trial.spec.image:  # what is promoted must be what was tried, wherever the tag has gone
        candidate = candidate | {"image": images.pinned(candidate["image"], runtime.image_ids.get("candidate"))}
    tried = {
        "baseline": trial.serving["fingerprint"],
        "digest": images.digest(trial.serving["image_id"]),
        "candidate": fingerprint(candidate),
        "change": difference(trial.serving["settings"], candidate),
    }
    return {key: record.pop(key) for key in ("verdict", "proofs", "checks")} | {"run": record, "tried": tried}
