"""The specs of a Lane and a Canary. Fields that a lane file also has come from its model, and are spelt the same."""

# ruff: noqa: RUF012 - pydantic copies a default for each instance

from __future__ import annotations

import json
from copy import copy
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from lanewright.errors import LanewrightError
from lanewright.lane import BuildChoice, Gate, Lane, Seconds, Section, ServeSettings, Text, TwinSettings
from lanewright.models.digest import text_digest
from lanewright.operator import images
from lanewright.operator.names import MODELS, Object

LONGEST_NAME = 50  # a Deployment's name adds the revision, and a label's value ends at 63
NAME_PATTERN = r"^[a-z]([-a-z0-9]*[a-z0-9])?$"
# A change of any of these is a new revision.
SETTINGS = "name engine model knobs args env build image command resources placement volume secrets user".split()

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
Image = Annotated[str, Field(pattern=images.PATTERN, max_length=512)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|(\d+|(GPU|MIG)-[0-9a-f-]+)(,(\d+|(GPU|MIG)-[0-9a-f-]+))*)$")]
Quantity = Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern=r"^\d+(\.\d+)?(m|k|[KMGTPE]i|[MGTPE])?$")]
Model = TypeVar("Model", bound=BaseModel)


def _field_of(section: type[BaseModel], name: str) -> Any:
    """Copy a field's limits, default and description from another model."""
    return copy(section.model_fields[name])


class BuildSpec(Section):
    """The engine's version in an image."""

    version: str | None = _field_of(BuildChoice, "version")


class Resources(Section):
    """What a pod reserves."""

    requests: dict[str, Quantity] = {}
    """As in a container."""
    limits: dict[str, Quantity] = {}
    """As in a container. GPUs go here, as nvidia.com/gpu or amd.com/gpu."""


class Toleration(Section):
    """A taint that the Lane's pods accept."""

    key: Text | None = None
    operator: Literal["Exists", "Equal"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class PlacementSpec(Section):
    """Which nodes may run a Lane."""

    node: Name | None = None
    """The node where production runs."""
    node_selector: dict[str, str] = {}
    """Labels that a node must have, for production and for twins."""
    tolerations: tuple[Toleration, ...] = ()
    """As in a pod."""
    runtime_class: Name | None = None
    """Such as nvidia."""


class VolumeSpec(Section):
    """Where a Lane's models and adapters are stored."""

    claim: Name | None = None
    """A PersistentVolumeClaim."""
    host_path: Annotated[str, Field(pattern=r"^/")] | None = None
    """A folder that each node has."""
    read_only: bool = True
    """Turn it off for an engine that downloads into the volume."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.claim) == bool(self.host_path):
            raise ValueError("give either claim or host_path")
        return self


class SecretKey(Section):
    """One key of a Secret."""

    name: Name
    key: Text


class Secrets(Section):
    """The Secrets that a Lane's pods use."""

    env: dict[Variable, SecretKey] = {}
    """Variables whose values the node takes from Secrets. The operator never reads them."""
    image_pull: tuple[Name, ...] = ()
    """Secrets that let a node pull the image."""


class TwinSpec(Section):
    """Where and how twins run."""

    node: Name | None = None
    """Where twins run. By default placement.node, or else wherever the scheduler puts the first."""
    device: Device = "auto"
    """auto (the Lane's resources), cpu, or NVIDIA cards of that node, by number or UUID."""
    schedule: Literal["auto", "together", "turns"] = "auto"
    """Whether both twins stay up together. With auto, they do only where they reserve nothing."""
    boot_timeout: float = _field_of(TwinSettings, "boot_timeout")
    request_timeout: float = _field_of(TwinSettings, "request_timeout")


class ServeSpec(Section):
    """How one revision gives way to the next."""

    schedule: Literal["together", "turns"] = "together"
    """Whether a new revision starts beside the old one, or after it, with nothing serving meanwhile."""
    drain_timeout: float = _field_of(ServeSettings, "drain_timeout")


class CanaryPolicy(Section):
    """What a Lane lets its Canaries do."""

    promote: bool = False
    """A Canary that passes may promote itself."""
    images: tuple[Text, ...] = ()
    """Patterns for image repositories beside the Lane's own."""
    models: tuple[Text, ...] = ()
    """Patterns for models beside the files in the volume and the Lane's own."""
    args: tuple[Text, ...] = ()
    """Flags in args that may be added, changed or removed."""
    env: tuple[Variable, ...] = ()
    """Variables that may be added, changed or removed."""
    devices: tuple[Device, ...] = ()
    """Devices beside twin.device."""


class LaneSpec(Section):
    """What to serve, where to run it, and how to judge a change."""

    name: Annotated[str, _field_of(Lane, "name")] | None = None
    """What clients call the model. By default the resource's name."""
    engine: Text
    """llama.cpp, sglang or vllm."""
    model: Text
    """A path in the pod, where the volume is /models, or a hub id that the engine fetches."""
    knobs: dict[str, Any] = _field_of(Lane, "knobs")
    args: tuple[str, ...] = _field_of(Lane, "args")
    env: dict[Variable, str] = {}
    """The engine's environment, exactly as written."""
    build: BuildSpec = BuildSpec()
    """The engine's version in the image, where its tag does not say. Flags are spelt for it."""
    image: Image
    """An image that starts the engine's server."""
    command: tuple[Text, ...] = ()
    """What starts the server, where the image's entry point does not."""
    replicas: Annotated[int, Field(ge=1, le=1000)] = 1
    """Pods that serve."""
    resources: Resources = Resources()
    """What each pod reserves."""
    placement: PlacementSpec = PlacementSpec()
    """Which nodes may run it."""
    volume: VolumeSpec | None = Field(None, description=f"Models and adapters, mounted at {MODELS}.")
    secrets: Secrets = Secrets()
    """References to Secrets in the Lane's namespace."""
    user: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """Runs the engine as this user, without capabilities. By default as the image says."""
    stuck_timeout: Seconds = 180
    """Seconds for which a new pod may lack a node, its image, a Secret or a permission."""
    twin: TwinSpec = TwinSpec()
    """Where and how twins run."""
    gate: Gate = _field_of(Lane, "gate")
    serve: ServeSpec = ServeSpec()
    """How one revision gives way to the next."""
    canaries: CanaryPolicy = CanaryPolicy()
    """What a Canary may do beyond changing knobs and the image's tag."""

    @property
    def settings(self) -> Object:
        return self.model_dump(mode="json", include=set(SETTINGS), exclude_defaults=True)

    def running(self, settings: Object) -> LaneSpec:
        """Return this spec with another revision's settings."""
        return parsed(LaneSpec, self.model_dump(mode="json", exclude=set(SETTINGS)) | settings)


class ChangeSpec(Section):
    """The settings that a Canary tries."""

    image: Image | None = None
    """Another image."""
    model: Text | None = None
    """Another model."""
    knobs: dict[str, Any] = {}
    """Knobs to set."""
    args: tuple[str, ...] | None = None
    """Replaces all of args."""
    env: dict[Variable, str] = {}
    """Variables to set."""
    build: BuildSpec = BuildSpec()
    """The engine's version in the new image, where its tag does not say."""
    unset: tuple[Annotated[str, Field(pattern=r"^((knobs|env)\.\w+|build\.version)$")], ...] = ()
    """Settings to remove, as knobs.NAME, env.NAME or build.version."""


class ParkedSpec(Section):
    """Why a Canary is parked, and what makes it run again."""

    reason: Annotated[Text, Field(max_length=2000)]
    """Why it cannot ship."""
    image: Image | None = None
    """A tag to watch, and to try the change on when it moves. By default the digest that the Lane runs is watched."""
    every: Annotated[float, Field(ge=1, le=2_592_000)] = 3600
    """Seconds between looks at that tag."""


class CanarySpec(Section):
    """The change to try, and the Lane to try it on."""

    lane: Annotated[str, Field(pattern=NAME_PATTERN, max_length=LONGEST_NAME)]
    """A Lane in the same namespace. Its gate judges the change."""
    change: ChangeSpec = ChangeSpec()
    """What the candidate has that the Lane has not. With none, the Lane is compared with itself."""
    node: Name | None = None
    """Where the twins run. By default as the Lane's twin section says."""
    device: Device | None = None
    """auto, cpu, or NVIDIA cards of that node. The Lane must allow it."""
    quick: bool = False
    """Skip the request at the candidate's full context."""
    load: bool = False
    """Also sweep concurrency and arrival rate."""
    max_input_tokens: Annotated[int, Field(ge=256, le=2_000_000)] | None = None
    """Measure recall at this depth."""
    promote: bool = False
    """Promote it if it passes, where the Lane allows that."""
    parked: ParkedSpec | None = None
    """Shelves it: it is never promoted by itself, and runs again when its trigger's digest changes."""


def parsed(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        keys = [str(key) for key in problem["loc"] if not str(key).startswith(("[key]", "constrained-"))]
        unknown = problem["type"] == "extra_forbidden"
        what = "there is no such field" if unknown else problem["msg"].removeprefix("Value error, ")
        raise LanewrightError(what, where=".".join(["spec", *keys])) from None


def fingerprint(value: Any) -> str:
    return text_digest(json.dumps(value, sort_keys=True))[-12:]
