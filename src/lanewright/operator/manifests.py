"""Turn a lane file or a Lane's manifest into Lane and Canary resources. No cluster is needed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from lanewright.config.diff import diff
from lanewright.config.document import Document, parse_document, read_text
from lanewright.config.load import lane_of
from lanewright.engines.flags import options
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import locate
from lanewright.operator.launch import lane_data, places, pod_launch, references
from lanewright.operator.names import API_VERSION, MODELS, Object, dig
from lanewright.operator.patches import merged
from lanewright.operator.spec import LONGEST_NAME, CanarySpec, LaneSpec, fingerprint, parsed
from lanewright.redact import MASK, masked_env
from lanewright.servers.containers.images import image_version
from lanewright.servers.launch.invocation import docker_run_of
from lanewright.servers.launch.launch import lane_redactor

_KEPT = {"twin": {"schedule", "boot_timeout", "request_timeout"}, "serve": {"drain_timeout"}}
_INHERITED = re.compile(r"(?<!\$)(\$\$)*\$\{\w+\}")  # ${NAME}
_DEFAULT = re.compile(r"\$\$|\$\{\w+:-([^}]*)\}")  # ${NAME:-default}, or an escaped $
_VENDORS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
_CHANGEABLE = ("image", "model", "knobs", "args", "env", "build")


@dataclass(frozen=True)
class PodOptions:
    """What a pod needs and a lane file does not say, from the options of `kube manifests`."""

    image: str | None = None
    gpus: int = 0
    vendor: str = "nvidia"
    node: str | None = None
    claim: str | None = None
    host_path: str | None = None


@dataclass
class LaneSource:
    """A Lane's name and spec as read from a lane file or a manifest, with any warnings."""

    name: str  # of the resource
    spec: Object  # which lacks `image` where nothing named one
    warnings: list[str] = field(default_factory=list)
    is_manifest: bool = False
    namespace: str | None = None


def resource_name(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return (plain if plain[:1].isalpha() else f"lane-{plain}")[:LONGEST_NAME].rstrip("-")


def from_lane_file(document: Document, path: Path, chosen: PodOptions) -> LaneSource:
    """Convert a lane file, with its paths as a pod sees them and its secrets as references."""
    env, inherited = dig(document.data, "env"), []
    for name, value in list(env.items()) if isinstance(env, dict) else ():
        if isinstance(value, str) and _INHERITED.search(value):  # its value must reach no manifest
            inherited.append(name)
            del env[name]
        elif isinstance(value, str):
            env[name] = _DEFAULT.sub(lambda match: "$$" if match[1] is None else match[1], value)
    lane = lane_of(document, path)
    engine, found = ENGINES[lane.engine], LaneSource(resource_name(lane.name), {})
    if engine.stage:
        raise LanewrightError(
            f"the operator cannot run {engine.name}", where=lane.where("engine"), remedy="use `serve`"
        )
    hidden = [*inherited, *(name for name, value in masked_env(lane.env).items() if value == MASK)]
    args = _without_keys(lane.args)
    hidden += [engine.api_key_variable] * (args != list(lane.args))
    if lane_redactor(lane).data(plain := [*args, *(v for k, v in lane.env.items() if k not in hidden)]) != plain:
        raise LanewrightError(
            "args or env holds a secret", where=lane.where("args"), remedy="give it a variable of its own"
        )
    knobs = {
        name: _in_pod(value, lane, chosen, found) if engine.knobs[name].refers_to else value
        for name, value in lane.knobs.items()
    }
    container = docker_run_of(lane)
    sections = lane.model_dump(mode="json", include={"gate": True, **_KEPT}, exclude_defaults=True)
    spec = {
        "name": lane.name if lane.name != found.name else None,
        "engine": lane.engine,
        "model": _in_pod(lane.model, lane, chosen, found),
        "knobs": knobs,
        "args": args,
        "env": {name: value for name, value in lane.env.items() if name not in hidden},
        "build": lane.build.version and {"version": lane.build.version},
        "image": container and container.image,
        "secrets": hidden and {"env": {name: {"name": found.name, "key": name} for name in hidden}},
        **sections,
    }
    found.spec = {key: value for key, value in spec.items() if value}
    if hidden:
        found.warnings.append(f"secrets are never printed, so the Secret {found.name} must hold {', '.join(hidden)}")
    if dropped := _dropped(lane):
        found.warnings.append(f"a Lane has no {', '.join(dropped)}; docs/reference/kubernetes.md says what it has")
    return found


def _dropped(lane: Lane) -> list[str]:
    only_image = {"build": {"container": {"image"}}}
    given = lane.model_dump(include={"twin", "serve", "build"}, exclude=only_image, exclude_defaults=True)
    kept = _KEPT | {"build": {"version"}}
    return [
        f"{section}.{key}"
        for section, keys in given.items()
        for key in keys
        if key not in kept[section] and keys[key] != {}
    ]


def _without_keys(args: Sequence[str]) -> list[str]:
    found, dropped = options(args), set[int]()
    for option, end in zip(found, [*(each.position for each in found[1:]), len(args)], strict=False):
        dropped.update(range(option.position, end) if option.flag in ("--api-key", "--api-key-file") else ())
    return [word for position, word in enumerate(args) if position not in dropped]


def _in_pod(value: Any, lane: Lane, chosen: PodOptions, found: LaneSource) -> Any:
    if isinstance(value, dict):
        return {key: _in_pod(item, lane, chosen, found) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_pod(item, lane, chosen, found) for item in value]
    engine, path = ENGINES[lane.engine], PurePosixPath(value)
    if locate(value, engine.model_format, lane.folder).repo and path.suffix not in (".jinja", ".json"):
        if engine.model_format == "gguf":
            found.warnings.append(f"llama.cpp will fetch {value} itself, so it must hold GGUF files: no pod converts")
        return value
    if chosen.host_path and path.is_relative_to(chosen.host_path):
        return str(MODELS / path.relative_to(chosen.host_path))
    if path.is_relative_to(MODELS):
        return value
    inside = not (path.is_absolute() or ".." in path.parts or value.startswith("~"))
    moved = str(PurePosixPath(MODELS) / (path if inside else path.name))
    found.warnings.append(f"the volume must have {value} as {moved}")
    return moved


def resource(kind: str, metadata: Object, spec: Object) -> Object:
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def read(path: Path, chosen: PodOptions) -> LaneSource:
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
        converted = LaneSource(name, spec, is_manifest=True, namespace=dig(exact, "metadata", "namespace"))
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
    """Return the spec with each knob in its own type, as the CRD's schema requires."""
    lane = pod_launch(spec, name).lane
    written = spec.model_dump(mode="json", exclude_defaults=True)
    return written | {"engine": lane.engine} | ({"knobs": lane.knobs} if lane.knobs else {})


def resources(found: LaneSource, changes: Sequence[str], namespace: str | None) -> list[Object]:
    """Return the Lane, and a Canary if there are changes."""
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
    """Apply --set changes as in a lane file, and also accept image=…."""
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
    fixed = [each.setting for each in diff(before.settings, after.settings) if each.setting not in _CHANGEABLE]
    if fixed:
        remedy = f"a Canary can change {', '.join(_CHANGEABLE)}; apply the rest to the Lane"
        raise LanewrightError(f"{', '.join(fixed)} cannot be tried on a twin", remedy=remedy)
    change: Object = {key: new[key] or [] for key in ("image", "model", "args") if old[key] != new[key]}
    for section in ("knobs", "env", "build"):
        for each in diff(old[section] or {}, new[section] or {}):
            if each.candidate is None:
                change.setdefault("unset", []).append(f"{section}.{each.setting}")
            else:
                change.setdefault(section, {})[each.setting] = each.candidate
    if lane_redactor(pod_launch(after, name).lane).data(change) != change:
        raise LanewrightError(
            "the change holds a secret, which a Canary would show", remedy="use the Lane's secrets.env"
        )
    spec = {"lane": name} | {key: value for key, value in {"change": change, **asked}.items() if value}
    parsed(CanarySpec, spec)
    return spec
