"""The engines of Kubernetes manifests: any object that has a pod's spec."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from lanewright.config.document import parse_documents
from lanewright.config.variables import Variables, computed, literal
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Found, Source, in_container
from lanewright.importers.container import ImportedContainer
from lanewright.servers.containers.docker_run import RunOption, option

Data = Mapping[str, Any]

_UNITS = {"": 1, "m": 0.001} | {unit: 1000**power for power, unit in enumerate("kMGT", 1)}
_UNITS |= {f"{unit}i": 1024**power for power, unit in enumerate("KMGT", 1)}
_READ = "name image command args env envFrom resources volumeMounts securityContext workingDir".split()
# How a pod is placed, reached and kept alive, which a twin has no need of.
_NOT_FOR_TWINS = re.compile(
    r"ports|\w+Probe|imagePull\w+|termination\w+|stdin|tty|containers|volumes|node\w+|affinity|tolerations|restartPolicy"
    r"|serviceAccount\w*|automount\w+|priority\w*|scheduler\w+|topology\w+|dns\w+|enableServiceLinks|host(IPC|Network|name)"
    r"|subdomain|runtimeClassName|securityContext"
)


def starts(source: Source) -> Found:
    try:
        documents = list(parse_documents(source.text, source.name, source.notes))
    except LanewrightError as error:
        error.remedy = "import what `helm template` prints" if "{{" in source.text else error.remedy
        raise
    try:
        objects = [(line, each) for line, data in documents if data for each in data.get("items") or [data]]
        maps = {
            each["metadata"]["name"]: each.get("data") or {} for _, each in objects if each.get("kind") == "ConfigMap"
        }
        found = Found()
        for line, each in objects:
            name = (each.get("metadata") or {}).get("name") or each.get("kind") or "pod"
            engines = [start for pod in _pods(each) for start in in_pod(pod, maps, f"{source.name}:{line}", source)]
            for container, start in engines:
                key = f"{name}/{container}" if engines[1:] else name
                found[key if key not in found else f"{key}/{len(found) + 1}"] = start
            source.unread.extend([f"the {each.get('kind')} {name}"] * (not engines))
            if isinstance(values := (each.get("spec") or {}).get("values"), dict):  # a HelmRelease
                source.embedded[name] = json.dumps(values, indent=1)
            source.embedded.update({f"{name}/{key}": text for key, text in maps.get(name, {}).items() if "\n" in text})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        remedy = "check it with `kubectl apply --dry-run=client`"
        raise LanewrightError("this is not a manifest that can be read", where=source.name, remedy=remedy) from error
    return found


def _pods(data: Any) -> Iterator[Data]:
    if isinstance(data, dict) and isinstance(data.get("containers"), list):
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _pods(each)


def in_pod(
    pod: Data, maps: Mapping[str, Data], where: str, source: Source
) -> Iterator[tuple[str, EngineStart | LanewrightError]]:
    """Yield each container's name and engine. `maps` holds the data of the ConfigMaps that are known."""
    for spec in pod["containers"]:
        container, budget = ImportedContainer(_filled(spec.get("image") or "", {}, Variables())), Variables()
        container.env = _env(spec, maps, container.notes, budget)
        words = {
            key: [_filled(word or "", container.env, budget) for word in spec.get(key) or ()]
            for key in ("command", "args")
        }
        container.entrypoint, container.command = words["command"] or None, words["args"]
        container.options = [*_resources(spec, pod), *_volumes(spec, pod, maps, container)]
        left = [key for each in (pod, spec) for key, value in each.items() if value and key not in _READ]
        container.notes += [
            f"the pod's `{key}` was not carried over" for key in left if not _NOT_FOR_TWINS.fullmatch(key)
        ]
        container.notes.append("to canary it inside the cluster, give this lane to `lanewright kube manifests`")
        try:
            if start := in_container(container, where, source.folder):
                yield spec.get("name", ""), replace(start, service=spec.get("name"))
        except LanewrightError as error:
            yield spec.get("name", ""), error.at(where)


def _filled(text: str, env: Mapping[str, str], budget: Variables) -> str:
    """Fill in $(NAME). A word that is no script may also hold a ${NAME} for envsubst."""

    def value(match: re.Match[str]) -> str:
        is_script = bool(re.search(r"\s", text[:200]))
        filled = env.get(match[1]) if match[1] else env.get(match[2], match[0]) if match[2] and not is_script else None
        if filled is None and match[1] and match[1].isupper() and not is_script:
            filled = f"${{{match[1]}}}"
        budget.spend(len(filled or ""))
        return literal(match[0].replace("$$", "$")) if filled is None else filled

    return re.sub(r"\$\$(?=\()|\$\(([\w.-]+)\)|\$\{(\w+)(?::-[^${}]*)?\}|\$", value, text)


def _env(spec: Data, maps: Mapping[str, Data], notes: list[str], budget: Variables) -> dict[str, str]:
    env: dict[str, str] = {}
    for entry in spec.get("envFrom") or ():
        name = (entry.get("configMapRef") or entry.get("secretRef") or {}).get("name", "")
        if "configMapRef" in entry and name in maps:
            env |= {entry.get("prefix", "") + key: literal(value or "") for key, value in maps[name].items()}
        else:
            notes.append(f"the variables in {name} are not in this file: add them to env")
    for entry in spec.get("env") or ():
        name, origin = entry["name"], entry.get("valueFrom") or {}
        key = origin.get("configMapKeyRef") or origin.get("secretKeyRef") or {}
        if not origin:
            env[name] = _filled(entry.get("value") or "", env, budget)
        elif "configMapKeyRef" in origin and key["key"] in maps.get(key["name"], {}):
            env[name] = literal(maps[key["name"]][key["key"]] or "")
        elif key:
            env[name] = f"${{{name}}}"
            notes.append(f"{name} comes from {key.get('name')} in the cluster: export it")
        else:
            env[name] = computed("Kubernetes", name)
    return {name: value for name, value in env.items() if name.isidentifier()}


def _amount(quantity: str) -> float | None:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([a-zA-Z]*)", str(quantity))
    return float(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None


def _resources(spec: Data, pod: Data) -> Iterator[RunOption]:
    resources = spec.get("resources") or {}
    limits = resources.get("limits") or {}
    asked = {name: count for name, count in {**(resources.get("requests") or {}), **limits}.items() if count != "0"}
    if str(pod.get("runtimeClassName")).startswith("nvidia") and not any(name.startswith("nvidia.") for name in asked):
        yield option("--runtime", "nvidia")  # pods share a GPU by asking for none
    for name, count in asked.items():
        if name.startswith("nvidia.com/"):
            yield option("--gpus", count if str(count).isdecimal() else "all")
        elif name == "amd.com/gpu":
            yield from (option("--device", device) for device in ("/dev/kfd", "/dev/dri"))
        elif name.startswith("gpu.intel.com/"):
            yield option("--device", "/dev/dri")
    if cpus := _amount(limits.get("cpu", "")):
        yield option("--cpus", f"{cpus:g}")
    if memory := _amount(limits.get("memory", "")):
        yield option("--memory", f"{int(memory) >> 20}m")
    security = {**(pod.get("securityContext") or {}), **(spec.get("securityContext") or {})}
    if user := security.get("runAsUser"):
        yield option("--user", ":".join(filter(None, (user, security.get("runAsGroup")))))
    yield from (option("--cap-add", name) for name in (security.get("capabilities") or {}).get("add") or ())
    yield from [option("--privileged")] * (str(security.get("privileged")).lower() == "true")
    yield from [option("--ipc", "host")] * (str(pod.get("hostIPC")).lower() == "true")
    yield from [option("--workdir", spec["workingDir"])] if spec.get("workingDir") else ()


def _volumes(spec: Data, pod: Data, maps: Mapping[str, Data], container: ImportedContainer) -> Iterator[RunOption]:
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or ()}
    for mount in spec.get("volumeMounts") or ():
        volume, target, part = volumes.get(mount["name"], {}), mount["mountPath"], mount.get("subPath")
        if "hostPath" in volume:
            mode = ":ro" * (str(mount.get("readOnly")).lower() == "true")
            yield option("--volume", f"{PurePosixPath(volume['hostPath']['path'], part or '')}:{target}{mode}")
        elif "emptyDir" in volume and target.rstrip("/") == "/dev/shm":
            size = _amount((volume["emptyDir"] or {}).get("sizeLimit", ""))
            yield option("--shm-size", f"{int(size) >> 20}m") if size else option("--ipc", "host")
        elif "emptyDir" not in volume or pod.get("initContainers"):
            container.notes.append(
                f"twins lack the volume {mount['name']} at {target}: add it to build.container.mounts"
            )
        data = maps.get((volume.get("configMap") or {}).get("name", ""), {})
        paths = {item["key"]: item["path"] for item in (volume.get("configMap") or {}).get("items") or ()}
        for key, text in data.items():
            container.files |= {
                target if part == paths.get(key, key) else str(PurePosixPath(target, paths.get(key, key))): text
            }
