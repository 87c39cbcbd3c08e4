"""From a lane file, or a Lane's manifest, to the resources that say the same. It needs no cluster."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lanewright.config.document import Document, parse_document, read_text
from lanewright.config.load import lane_of
from lanewright.errors import LanewrightError
from lanewright.operator.conversion import Converted, Options, from_lane_file
from lanewright.operator.launch import lane_data, places, pod_launch, references
from lanewright.operator.names import API_VERSION, MODELS, Object, dig
from lanewright.operator.patches import difference, merged
from lanewright.operator.spec import LONGEST_NAME, CanarySpec, LaneSpec, fingerprint, parsed
from lanewright.servers.containers.images import image_version
from lanewright.servers.launch.launch import lane_redactor

_VENDORS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_CHANGEABLE = ("image", "model", "knobs", "args", "env", "build")


def resource(kind: str, metadata: Object, spec: Object) -> Object:
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def read(path: Path, chosen: Options) -> Converted:
    text = read_text(path)
    exact = parse_document(text, str(path), keep_case=True).data
    if not (isinstance(exact, dict) and "kind" in exact):
        converted = from_lane_file(parse_document(text, str(path)), path, chosen)
    elif exact["kind"] == "Lane" and isinstance(name := dig(exact, "metadata", "name"), str):
        try:
            spec = typed(parsed(LaneSpec, exact.get("spec")), name)
        except LanewrightError as error:
            error.where = f"{path}: {error.where}"
            raise
        converted = Converted(name, spec, is_manifest=True, namespace=dig(exact, "metadata", "namespace"))
    else:
        raise LanewrightError("this is neither a lane file nor a Lane with a name", where=str(path))
    given = {
        "image": chosen.image,
        "resources": {"limits": {_VENDORS[chosen.vendor]: chosen.gpus}} if chosen.gpus else None,
        "placement": {"node": chosen.node} if chosen.node else None,
        "volume": {"claim": chosen.claim, "host_path": chosen.host_path} if chosen.claim or chosen.host_path else None,
    }
    converted.spec = merged(converted.spec, {key: value for key, value in given.items() if value})
    return converted


def typed(spec: LaneSpec, name: str) -> Object:
    """With each knob in its own type, as the schema wants it."""
    lane = pod_launch(spec, name).lane
    written = spec.model_dump(mode="json", exclude_defaults=True)
    return written | {"engine": lane.engine} | ({"knobs": lane.knobs} if lane.knobs else {})


def resources(found: Converted, changes: Sequence[str], namespace: str | None) -> list[Object]:
    """The Lane, and a Canary of any changes."""
    if "image" not in found.spec:
        raise LanewrightError("a Lane needs an image, and this file names none", remedy="give --image")
    spec = parsed(LaneSpec, found.spec)
    launch = pod_launch(spec, found.name)
    paths = [launch.lane.model, *(path for name in launch.digests for path in references(launch.knobs[name]))]
    if not spec.volume and any(path.startswith(f"{MODELS}/") for path in paths):
        raise LanewrightError(f"the lane needs files under {MODELS}", remedy="give --claim NAME or --host-path FOLDER")
    if not (spec.build.version or image_version(spec.image)):
        found.warnings.append(
            "the image's tag has no version, so flags are spelt for the newest known; set build.version"
        )
    metadata = {"name": found.name, "namespace": namespace or found.namespace}
    made = [resource("Lane", metadata, typed(spec, found.name))]
    if changes:
        canary = canary_spec(found.name, spec, with_changes(spec, found.name, changes))
        name = f"{found.name[: LONGEST_NAME - 7]}-{fingerprint(canary)[:6]}"
        made.append(resource("Canary", metadata | {"name": name}, canary))
    return made


def with_changes(spec: LaneSpec, name: str, changes: Sequence[str]) -> LaneSpec:
    """As --set makes them in a lane file, and image=… beside those."""
    image = [change.partition("=")[2].strip() for change in changes if change.partition("=")[0].strip() == "image"]
    others = [change.replace("$", "$$") if change.strip().startswith("env") else change for change in changes]
    data = lane_data(spec, name)
    document = Document(data, dict(places(data, "spec")))
    lane = lane_of(document, Path(name), [each for each in others if each.partition("=")[0].strip() != "image"])
    if lane.build.executable or lane.runs_elsewhere:
        raise LanewrightError("a pod runs no launcher or executable", where="--set", remedy="use --set image=…")
    changed = lane.model_dump(mode="json", include={"model", "knobs", "args", "env"})
    changed |= {"build": {"version": lane.build.version}, "image": image[-1] if image else spec.image}
    return spec.running(spec.settings | changed)


def canary_spec(name: str, before: LaneSpec, after: LaneSpec, **asked: Any) -> Object:
    old, new = ({key: typed(side, name).get(key) for key in _CHANGEABLE} for side in (before, after))
    fixed = [key for key in difference(before.settings, after.settings) if key not in _CHANGEABLE]
    if fixed:
        remedy = f"a Canary can change {', '.join(_CHANGEABLE)}; apply the rest to the Lane"
        raise LanewrightError(f"{', '.join(fixed)} cannot be tried on a twin", remedy=remedy)
    change: Object = {key: new[key] or [] for key in ("image", "model", "args") if old[key] != new[key]}
    for section in ("knobs", "env", "build"):
        was, now = old[section] or {}, new[section] or {}
        if differing := {key: value for key, value in now.items() if was.get(key) != value}:
            change[section] = differing
        if gone := [f"{section}.{key}" for key in was if key not in now]:
            change["unset"] = [*change.get("unset", ()), *gone]
    if lane_redactor(pod_launch(after, name).lane).data(change) != change:
        raise LanewrightError(
            "the change holds a secret, which a Canary would show", remedy="use the Lane's secrets.env"
        )
    spec = {"lane": name} | {key: value for key, value in {"change": change, **asked}.items() if value}
    parsed(CanarySpec, spec)
    return spec
