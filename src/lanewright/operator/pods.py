"""Read a pod's status and log."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from lanewright.engines.base import Engine
from lanewright.engines.diagnosis import diagnose
from lanewright.engines.log import EngineLog
from lanewright.operator.names import CONTAINER, PORT, Object, dig
from lanewright.redact import Redactor, secrets_in

if TYPE_CHECKING:
    from lanewright.operator.api import Api

_LONGEST_LOG = 16 << 20
_PULLING = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
_STARTING = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff")


@dataclass(frozen=True)
class Trouble:
    """Why a Lane or a pod is not ready, as a condition's reason and message."""

    reason: str
    message: str
    final: bool = False  # waiting will not help


class GracePeriod:
    """Times how long trouble has lasted. Kubernetes retries by itself, so a pod is not given up at once."""

    def __init__(self) -> None:
        self._since: float | None = None

    def spent(self, trouble: Trouble | None, seconds: float) -> bool:
        if trouble is None:
            self._since = None
            return False
        self._since = self._since or time.monotonic()
        return trouble.final or time.monotonic() - self._since >= seconds


def _container(pod: Object) -> Object:
    return next((each for each in dig(pod, "status", "containerStatuses") or () if each["name"] == CONTAINER), {})


def condition(resource: Object, kind: str) -> Object:
    return next((each for each in dig(resource, "status", "conditions") or () if each["type"] == kind), {})


def is_ready(pod: Object) -> bool:
    return condition(pod, "Ready").get("status") == "True" and "running" in _container(pod).get("state", {})


def has_started(pod: Object) -> bool:
    return bool(dig(pod, "status", "podIP") and ("running" in _container(pod).get("state", {}) or death(pod)))


def image_id(pod: Object) -> str | None:
    return _container(pod).get("imageID") or None


def start_of(pod: Object) -> str:
    """Return an id that changes whenever the engine is restarted."""
    return f"{pod['metadata']['name']}/{_container(pod).get('restartCount', 0)}"


def url(pod: Object) -> str:
    address = pod["status"]["podIP"]
    return f"http://[{address}]:{PORT}" if ":" in address else f"http://{address}:{PORT}"


def age(resource: Object) -> float:
    return time.time() - datetime.fromisoformat(resource["metadata"]["creationTimestamp"]).timestamp()


def is_overdue(pod: Object) -> bool:
    """Return whether a deleted pod has outlasted its grace period."""
    deadline = pod["metadata"].get("deletionTimestamp")
    return bool(deadline) and datetime.fromisoformat(deadline).timestamp() < time.time()


def running_for(pod: Object) -> float:
    """Return the seconds since the engine started, or infinity if it is not running."""
    started = dig(_container(pod), "state", "running", "startedAt")
    return time.time() - datetime.fromisoformat(started).timestamp() if started else float("inf")


def death(pod: Object) -> Object | None:
    """Return how the engine last exited, or None if it never has."""
    container = _container(pod)
    found: Object | None = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    return found


def obstacle(pod: Object) -> Trouble | None:
    """Return what keeps the engine from being started, if anything."""
    name, status = pod["metadata"]["name"], pod.get("status", {})
    if (placed := condition(pod, "PodScheduled")).get("status") == "False":
        return Trouble(
            "Unschedulable", f"pod {name} cannot be scheduled: {placed.get('message', placed.get('reason'))}"
        )
    if status.get("phase") == "Failed" and status.get("reason"):
        return Trouble("PodLost", f"pod {name} was ended by its node: {status.get('message', status['reason'])}", True)
    waiting = dig(_container(pod), "state", "waiting") or {}
    reason, message = waiting.get("reason"), waiting.get("message", "")
    if reason in _PULLING:
        image = _container(pod).get("image")
        return Trouble("ImagePullFailed", f"the image {image} cannot be pulled ({reason}): {message}")
    if (ended := death(pod)) and ended.get("reason") == "StartError":  # such as a command that the image lacks
        return Trouble("ContainerError", f"pod {name} cannot start its container: {ended.get('message')}", True)
    if reason and reason not in _STARTING:
        return Trouble("ContainerError", f"pod {name} cannot start its container ({reason}): {message}")
    return None


def log_text(api: Api, pod: Object, *, of_death: bool = False) -> str:
    """Read the engine's log. With `of_death`, read that of the container that died, even if it has been replaced."""
    previous = of_death and "terminated" not in _container(pod).get("state", {})
    return api.log(pod, container=CONTAINER, limitBytes=_LONGEST_LOG, previous="true" if previous else None)


def steady_log(api: Api, pod: Object, refresh: Callable[[], Object]) -> str:
    """Read the log of the engine that died, if one has. A status that is a moment old would name another container."""
    while True:
        text, before, pod = log_text(api, pod, of_death=bool(death(pod))), pod, refresh()
        if (start_of(pod), death(pod)) == (start_of(before), death(before)):
            return text


def log_of(text: str) -> EngineLog:
    return EngineLog.of(text.removesuffix("\n").split("\n"))


def crash(api: Api, pod: Object, engine: Engine, *, quoting: bool) -> Trouble:
    """Diagnose a dead engine. Turn `quoting` off once it has served users, since any log line may hold a prompt."""
    name, ended = pod["metadata"]["name"], death(pod) or {}
    text = steady_log(api, pod, lambda: api.find("pods", pod["metadata"]["namespace"], name) or pod)
    finding = diagnose(engine, log_of(text), ended.get("exitCode"))
    how = "it passed its memory limit" if ended.get("reason") == "OOMKilled" else f"exit code {ended.get('exitCode')}"
    message = f"the engine in pod {name} died ({how})" + (f": {finding.cause}" if finding.known else "")
    if finding.line:
        message += f" ({finding.line.quote})" if quoting else f" (line {finding.line.number} of its previous log)"
    return Trouble("CrashLoop", scrubbed(f"{message}; {finding.remedy}" if finding.known else message), final=True)


def scrubbed(value: Any) -> Any:
    """Mask whatever looks like a secret in text from a log. The operator never sees a pod's real secrets."""
    if isinstance(value, str):
        return Redactor(secrets_in({}, [value])).text(value)
    if isinstance(value, dict):
        quotes = ("summary", "evidence", "error", "warnings", "checks", "proofs", "baseline_proofs")
        return {key: scrubbed(item) if key in quotes else item for key, item in value.items()}
    return [scrubbed(item) for item in value] if isinstance(value, list) else value
