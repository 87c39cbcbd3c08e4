"""Talk to the Kubernetes API through the official client, with retries and plain errors."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import urllib3
from kubernetes import client, config
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from lanewright.errors import LanewrightError
from lanewright.operator.names import API_VERSION, Object

_ROOTS = {"deployments": "apis/apps/v1", "lanes": f"apis/{API_VERSION}", "canaries": f"apis/{API_VERSION}"}
_TIMEOUTS = (5, 30)  # to connect, and to read
_OUTAGE_SECONDS = 180
_REFUSALS_AT_STARTUP = 6  # an API server that has just started refuses requests until it has read its roles


class ApiError(LanewrightError):
    """A request to the API server failed. `status` is the HTTP status, or 0 if nothing answered."""

    def __init__(self, status: int, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.status = status

    @property
    def refused(self) -> bool:
        """Return whether the request will keep failing until someone acts."""
        return self.status in (400, 403, 413, 422)

    @property
    def reason(self) -> str:
        return "Forbidden" if self.status == 403 else "Rejected" if self.refused else "ApiUnavailable"


@contextmanager
def ignore_status(status: int) -> Iterator[None]:
    """Suppress an ApiError with this HTTP status."""
    try:
        yield
    except ApiError as error:
        if error.status != status:
            raise


@dataclass(frozen=True)
class Api:
    """Reads and writes a cluster's resources as plain JSON, by their plural names."""

    client: client.ApiClient
    namespace: str  # the context's
    retry_seconds: float = 0

    def with_retries(self, seconds: float = _OUTAGE_SECONDS) -> Self:
        """Return a copy that retries, for long work that should outlast a restart of the API server."""
        return replace(self, retry_seconds=seconds)

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> bytes:
        refusals = itertools.count()

        def is_transient(error: BaseException) -> bool:
            if not isinstance(error, ApiError):
                return False
            if error.status in (401, 403):
                return next(refusals) < _REFUSALS_AT_STARTUP
            return error.status in (0, 429) or error.status >= 500

        retry, stop = retry_if_exception(is_transient), stop_after_delay(self.retry_seconds)
        retrying = Retrying(retry=retry, stop=stop, wait=wait_fixed(0.5), reraise=True)
        return retrying(self._send, method, path, body, query)

    def _send(self, method: str, path: str, body: Any, query: Object) -> bytes:
        request = self.client.param_serialize(
            method,
            f"/{path}",
            query_params=[(name, value) for name, value in query.items() if value is not None],
            header_params={"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"},
            body=body,
            auth_settings=["BearerToken"],  # which also renews a token that has expired
        )
        try:
            reply = self.client.call_api(*request, _request_timeout=_TIMEOUTS)
            data: bytes = reply.read()
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            cause = error.__cause__ or error.__context__ or error
            what = f"the cluster at {self.client.configuration.host} does not answer ({cause})"
            raise ApiError(0, what, "check the kubeconfig and the network") from None
        if reply.status < 300:
            return data
        try:
            message = str(json.loads(data)["message"])
        except (ValueError, LookupError, TypeError):
            message = f"the cluster answered {reply.status} to {method} /{path}"
        if reply.status == 404 and path.startswith(f"apis/{API_VERSION}") and not data.startswith(b"{"):
            raise ApiError(400, "this cluster has no Lanes or Canaries", "install them: kubectl apply -k deploy/base")
        raise ApiError(reply.status, message, "renew the kubeconfig's credentials" if reply.status == 401 else None)

    def _json(self, method: str, path: str, body: Any = None, **query: Any) -> Object:
        return dict(json.loads(self.request(method, path, body, **query)))

    def find(self, plural: str, namespace: str, name: str) -> Object | None:
        if name.strip("."):  # dots alone would be a path to something else
            with ignore_status(404):
                return self._json("GET", path(plural, namespace, name))
        return None

    def all(self, plural: str, namespace: str | None, labels: str | None = None, cached: bool = False) -> list[Object]:
        """List resources. A cached list may be a moment old, and costs the API server far less."""
        listed = self._json("GET", path(plural, namespace), labelSelector=labels, resourceVersion=0 if cached else None)
        return list(listed["items"])

    def create(self, plural: str, new: Object, dry_run: bool = False) -> Object:
        return self._json("POST", path(plural, new["metadata"]["namespace"]), new, dryRun="All" if dry_run else None)

    def patch(self, plural: str, old: Object, change: Object, dry_run: bool = False) -> Object:
        return self._json("PATCH", _path_of(plural, old), change, dryRun="All" if dry_run else None)

    def put_status(self, plural: str, resource: Object) -> Object:
        return self._json("PUT", f"{_path_of(plural, resource)}/status", resource)

    def delete(self, plural: str, old: Object) -> None:
        with ignore_status(404):
            self.request("DELETE", _path_of(plural, old), propagationPolicy="Background")

    def log(self, pod: Object, **query: Any) -> str:
        return self.request("GET", f"{_path_of('pods', pod)}/log", **query).decode(errors="replace")


def path(plural: str, namespace: str | None, name: str | None = None) -> str:
    parts = [*(["namespaces", namespace] if namespace else []), plural, *([name] if name else [])]
    return "/".join([_ROOTS.get(plural, "api/v1"), *(quote(part, safe="", errors="replace") for part in parts)])


def _path_of(plural: str, resource: Object) -> str:
    return path(plural, resource["metadata"]["namespace"], resource["metadata"]["name"])


def connect(kubeconfig: Path | None, context: str | None) -> Api:
    """Find credentials as kubectl does: in the named file, $KUBECONFIG, ~/.kube/config or the pod's own account."""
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
    settings.retries = False  # `Api.request` decides that
    connection = client.ApiClient(settings)
    connection.user_agent = "lanewright"
    return Api(connection, namespace)
