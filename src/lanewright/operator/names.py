"""Names, labels and annotations of Lanewright's resources, and functions that read them."""

from __future__ import annotations

from typing import Any

Object = dict[str, Any]

GROUP, VERSION = "lanewright.dev", "v1"
API_VERSION = f"{GROUP}/{VERSION}"

# Labels. A twin has none of a lane's, so that no selector which was written for production matches it.
MANAGED = {"app.kubernetes.io/managed-by": "lanewright"}
LANE, REVISION, CANARY, TWIN = (f"{GROUP}/{name}" for name in ("lane", "revision", "canary", "twin"))
NO_REVISION = "none"
PULLING = "-pull"  # after a revision's label, on the pod that pulls its image

# Annotations
OWNER = f"{GROUP}/owner"  # on a Lane: git or cluster
RETRY = f"{GROUP}/retry"  # on a Lane or a Canary: any new value has it tried again
CHANGE = f"{GROUP}/change"  # on a Lane: the promotion or rollback that wrote its spec
TEMPLATE = f"{GROUP}/template"  # on a Deployment: the digest of what it was made with
DEVICE = f"{GROUP}/device"  # on a twin

CONTAINER, PORT, MODELS = "engine", 8080, "/models"


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def dig(value: Any, *keys: str) -> Any:
    """Follow nested keys, and return None if any is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def annotation(resource: Object, name: str) -> str | None:
    found: str | None = dig(resource, "metadata", "annotations", name)
    return found


def is_ending(resource: Object) -> bool:
    return "deletionTimestamp" in resource["metadata"]


def is_owned(resource: Object, owner: Object) -> bool:
    return any(each["uid"] == owner["metadata"]["uid"] for each in resource["metadata"].get("ownerReferences", ()))
