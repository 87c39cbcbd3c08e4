"""The Kubernetes API. The official client finds the credentials; objects stay plain JSON."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import urllib3
from kubernetes import client, config
from kubernetes.client.rest import RESTClientObject

from lanewright.errors import LanewrightError
from lanewright.operator.names import API_VERSION, Object

_ROOTS = {"deployments": "apis/apps/v1", "lanes": f"apis/{API_VERSION}", "canaries": f"apis/{API_VERSION}"}
_TIMEOUT = urllib3.Timeout(connect=5, read=30)
_OUTAGE_SECONDS = 180
_WARMING_SECONDS = 3  # an API server that has just started refuses requests until it has read its roles


class ApiError(LanewrightError):
    def __init__(self, status: int, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.status = status  # 0 where nothing answered

    @property
    def refused(self) -> bool:
        """For a reason that stays until someone acts."""
        return self.status in (400, 403, 413, 422)

    @property
    def reason(self) -> str:
        return "Forbidden" if self.status == 403 else "Rejected" if self.refused else "ApiUnavailable"


@dataclass(frozen=True)
class Api:
    settings: Any
    pool: urllib3.PoolManager
    namespace: str  # the context's
    patience: float = 0

    def patient(self, seconds: float = _OUTAGE_SECONDS) -> Self:
        """For long work, which should outlast a restart of the API server."""
        return replace(self, patience=seconds)

    @property
    def authorization(self) -> str | None:
        header: str | None = self.settings.get_api_key_with_prefix("BearerToken")  # renews a token that has expired
        return header

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> bytes:
        started = time.monotonic()
        refused_since = None
        while True:
            try:
                return self._once(method, path, body, query)
            except ApiError as error:
                now = time.monotonic()
                if error.status in (401, 403):
                    refused_since = refused_since or now
                    again = now - refused_since < min(self.patience, _WARMING_SECONDS)
                else:
                    again = (error.status in (0, 429) or error.status >= 500) and now - started < self.patience
                if not again:
                    raise
            time.sleep(0.5)

    def _once(self, method: str, path: str, body: Any, query: Object) -> bytes:
        query = {name: value for name, value in query.items() if value is not None}
        headers = {"Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json"}
        headers |= {"User-Agent": "lanewright"} | ({"Authorization": key} if (key := self.authorization) else {})
        url = f"{self.settings.host.rstrip('/')}/{path}?{urlencode(query)}"
        data = None if body is None else json.dumps(body).encode()
        try:
            reply = self.pool.request(method, url, body=data, headers=headers, timeout=_TIMEOUT, retries=False)
        except urllib3.exceptions.HTTPError as error:
            what = f"the cluster at {self.settings.host} does not answer ({error.__cause__ or error})"
            raise ApiError(0, what, "check the kubeconfig and the network") from None
        if reply.status < 300:
            return reply.data
        try:
            message = str(json.loads(reply.data)["message"])
        except (ValueError, LookupError, TypeError):
            message = f"the cluster answered {reply.status} to {method} /{path}"
        if reply.status == 404 and path.startswith(f"apis/{API_VERSION}") and not reply.data.startswith(b"{"):
            raise ApiError(400, "this cluster has no Lanes or Canaries", "install them: kubectl apply -k deploy/base")
        raise ApiError(reply.status, message, "renew the kubeconfig's credentials" if reply.status == 401 else None)

    def _json(self, method: str, path: str, body: Any = None, **query: Any) -> Object:
        found: Object = json.loads(self.request(method, path, body, **query))
        return found

    def find(self, plural: str, namespace: str, name: str) -> Object | None:
        if not name.strip("."):  # it would be a path to something else
            return None
        try:
            return self._json("GET", path(plural, namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def all(self, plural: str, namespace: str | None, labels: str | None = None, cached: bool = False) -> list[Object]:
        """A cached list may be a moment old, and costs the API server far less."""
        listed = self._json("GET", path(plural, namespace), labelSelector=labels, resourceVersion=0 if cached else None)
        items: list[Object] = listed["items"]
        return items

    def create(self, plural: str, new: Object, dry_run: bool = False) -> Object:
        return self._json("POST", path(plural, new["metadata"]["namespace"]), new, dryRun="All" if dry_run else None)

    def patch(self, plural: str, old: Object, change: Object, dry_run: bool = False) -> Object:
        return self._json("PATCH", _path_of(plural, old), change, dryRun="All" if dry_run else None)

    def put_status(self, plural: str, resource: Object) -> Object:
        return self._json("PUT", f"{_path_of(plural, resource)}/status", resource)

    def delete(self, plural: str, old: Object) -> None:
        try:
            self.request("DELETE", _path_of(plural, old), propagationPolicy="Background")
        except ApiError as error:
            if error.status != 404:
                raise

    def log(self, pod: Object, **query: Any) -> str:
        return self.request("GET", f"{_path_of('pods', pod)}/log", **query).decode(errors="replace")


def path(plural: str, namespace: str | None, name: str | None = None) -> str:
    parts = [*(["namespaces", namespace] if namespace else []), plural, *([name] if name else [])]
    return "/".join([_ROOTS.get(plural, "api/v1"), *(quote(part, safe="", errors="replace") for part in parts)])


def _path_of(plural: str, resource: Object) -> str:
    return path(plural, resource["metadata"]["namespace"], resource["metadata"]["name"])


def connect(kubeconfig: Path | None, context: str | None) -> Api:
    """As kubectl does: the file that is named, or $KUBECONFIG, or ~/.kube/config, or else the pod's own account."""
    file = str(kubeconfig or os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser())
    named = bool(kubeconfig or context or os.environ.get("KUBECONFIG"))
    settings, namespace = client.Configuration(), "default"
    try:
        if not named and "KUBERNETES_SERVICE_HOST" in os.environ and not Path(file).exists():
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(file, context, settings, persist_config=False)
            loader = config.kube_config.KubeConfigLoader(config.kube_config.KubeConfigMerger(file).config, context)
            namespace = loader.current_context["context"].get("namespace") or namespace
    except Exception as error:  # the loader checks little, so a wrong file can raise anything
        what = str(error) if isinstance(error, config.ConfigException) else "it is not a kubeconfig"
        remedy = "check it with `kubectl config view`, or give --kubeconfig"
        raise LanewrightError(f"cannot use this kubeconfig ({what.rstrip('.')})", where=file, remedy=remedy) from None
    settings.connection_pool_maxsize = 32
    return Api(settings, RESTClientObject(settings).pool_manager, namespace)
