"""Build the Deployments, Services and pods of Lanes and Canaries."""

from __future__ import annotations

import math
import secrets

from lanewright.operator import names
from lanewright.operator.launch import PodLaunch
from lanewright.operator.names import CONTAINER, MANAGED, MODELS, PORT, Object
from lanewright.operator.spec import LaneSpec, fingerprint

VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_PROBE_SECONDS = 5
_TWIN_GRACE = 10


def is_gpu(resource: str) -> bool:
    return resource.startswith(("nvidia.com/", "amd.com/"))


def _literal(word: str) -> str:
    """Escape $, or the node would replace $(NAME) with that variable, which may be a secret."""
    return word.replace("$", "$$")


def _present(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value}


def _metadata(owner: Object, name: str, labels: dict[str, str]) -> Object:
    own = owner["metadata"]
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {key: own[key] for key in ("name", "uid")}
    references = [reference | {"controller": True}]
    return {"name": name, "namespace": own["namespace"], "labels": MANAGED | labels, "ownerReferences": references}


def _container(spec: LaneSpec, launch: PodLaunch, device: str) -> Object:
    resources = {
        part: {name: amount for name, amount in amounts.items() if device == "auto" or not is_gpu(name)}
        for part, amounts in spec.resources.model_dump().items()
    }
    env = launch.env
    if device != "auto":
        env |= {VISIBLE: "void" if device == "cpu" else device}
    elif not any(map(is_gpu, resources["limits"])):  # a CUDA image asks for every card, whoever has reserved it
        env = {VISIBLE: "void"} | env
    referred = {name: key for name, key in spec.secrets.env.items() if name not in env}
    variables = [{"name": name, **_present(value=_literal(value))} for name, value in env.items()]
    variables += [{"name": name, "valueFrom": {"secretKeyRef": key.model_dump()}} for name, key in referred.items()]
    flag, key_name = launch.engine.key_flag, launch.engine.api_key_variable
    key_words = [flag, f"$({key_name})"] if flag and key_name in {*env, *referred} else []  # the kubelet fills it in
    security: Object = {"allowPrivilegeEscalation": False, "seccompProfile": {"type": "RuntimeDefault"}}
    if spec.user:
        security |= {"runAsUser": spec.user, "runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}}
    mounts: list[Object] = [{"name": "shm", "mountPath": "/dev/shm"}]
    mounts += [{"name": "models", "mountPath": MODELS, "readOnly": spec.volume.read_only}] if spec.volume else []
    return _present(
        name=CONTAINER,
        image=launch.build.label,
        command=[_literal(word) for word in launch.build.command],
        args=[*map(_literal, launch.arguments), *key_words],
        env=variables,
        ports=[{"name": "http", "containerPort": PORT}],
        resources=_present(**resources),
        securityContext=security,
        volumeMounts=mounts,
    )


def _pod_spec(spec: LaneSpec, container: Object, node: str | None) -> Object:
    volumes: list[Object] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]  # vLLM's workers talk through it
    if spec.volume and spec.volume.claim:
        volumes.append({"name": "models", "persistentVolumeClaim": {"claimName": spec.volume.claim}})
    elif spec.volume:
        volumes.append({"name": "models", "hostPath": {"path": spec.volume.host_path, "type": "Directory"}})
    # Not nodeName, which would go past the scheduler, and so past taints and what others have reserved.
    terms = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    return {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT, which the engine reads
        **_present(
            volumes=volumes,
            affinity=node and {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            nodeSelector=spec.placement.node_selector,
            tolerations=[each.model_dump(exclude_none=True) for each in spec.placement.tolerations],
            runtimeClassName=spec.placement.runtime_class,
            imagePullSecrets=[{"name": name} for name in spec.secrets.image_pull],
        ),
    }


def deployment_name(lane: Object, revision: str) -> str:
    return f"{lane['metadata']['name']}-{revision}"


def deployment(lane: Object, revision: str, spec: LaneSpec, launch: PodLaunch) -> Object:
    labels = {names.LANE: lane["metadata"]["name"], names.REVISION: revision}
    container = _container(spec, launch, "auto")
    made_with = fingerprint(container)
    health = {"httpGet": {"path": "/health", "port": PORT}, "periodSeconds": _PROBE_SECONDS, "timeoutSeconds": 5}
    container |= {
        "startupProbe": health | {"failureThreshold": math.ceil(spec.twin.boot_timeout / _PROBE_SECONDS)},
        "readinessProbe": health | {"failureThreshold": 6},
        # All of an engine's threads may be busy with long requests.
        "livenessProbe": health | {"periodSeconds": 30, "timeoutSeconds": 30, "failureThreshold": 20},
    }
    template = {"metadata": {"labels": MANAGED | labels}, "spec": _pod_spec(spec, container, spec.placement.node)}
    metadata = _metadata(lane, deployment_name(lane, revision), labels)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata | {"annotations": {names.TEMPLATE: made_with}},
        "spec": {
            "replicas": spec.replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"type": "Recreate"},
            "progressDeadlineSeconds": math.ceil(2 * spec.twin.boot_timeout),
            "template": template,
        },
    }


def service(lane: Object, revision: str) -> Object:
    name = lane["metadata"]["name"]
    ports = [{"name": "http", "port": PORT, "targetPort": PORT}]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": _metadata(lane, name, {names.LANE: name}),
        "spec": {"selector": {names.LANE: name, names.REVISION: revision}, "ports": ports},
    }


def _canary_pod(canary: Object, role: str, labels: dict[str, str], spec: Object) -> Object:
    name = canary["metadata"]["name"]
    return _pod(_metadata(canary, f"{name}-{role[:4]}-{secrets.token_hex(3)}", {names.CANARY: name, **labels}), spec)


def _pod(metadata: Object, spec: Object) -> Object:
    # No one opens this gate. The pod is never ready, so no Service sends it requests, whatever that selects.
    spec |= {"readinessGates": [{"conditionType": f"{names.GROUP}/serves-users"}]}
    spec |= {"terminationGracePeriodSeconds": _TWIN_GRACE}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def twin(canary: Object, side: str, spec: LaneSpec, launch: PodLaunch, node: str | None, device: str) -> Object:
    pod = _canary_pod(canary, side, {names.TWIN: side}, _pod_spec(spec, _container(spec, launch, device), node))
    pod["metadata"]["annotations"] = {names.DEVICE: device}
    return pod


def digest_lookup_pod(canary: Object, spec: LaneSpec, launch: PodLaunch, node: str | None) -> Object:
    """Build a pod that makes a node pull a tag, and so report its current digest."""
    return _canary_pod(canary, "look", {}, _pulling(spec, launch, node, imagePullPolicy="Always"))


def pull_pod(lane: Object, revision: str, spec: LaneSpec, launch: PodLaunch, *, reserving: bool) -> Object:
    """Build a pod that pulls a revision's image. With `reserving`, it goes to a node that could run the revision."""
    label = revision + names.PULLING
    labels = {names.LANE: lane["metadata"]["name"], names.REVISION: label}
    pod_spec = _pulling(spec, launch, spec.placement.node)
    if reserving:
        pod_spec["containers"][0]["resources"] = _container(spec, launch, "auto").get("resources", {})
    return _pod(_metadata(lane, deployment_name(lane, label), labels), pod_spec)


def _pulling(spec: LaneSpec, launch: PodLaunch, node: str | None, **fields: str) -> Object:
    """Build the spec of a pod that only pulls an image. It has no GPU, no volume and none of the Lane's variables."""
    small = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    kept = ("name", "image", "command", "securityContext")
    container = {key: value for key, value in _container(spec, launch, "cpu").items() if key in kept}
    container |= {"args": [launch.engine.help_flag], "resources": small, **fields}
    container["env"] = [{"name": VISIBLE, "value": "void"}]
    return _pod_spec(spec, container, node) | {"restartPolicy": "Never", "volumes": []}
