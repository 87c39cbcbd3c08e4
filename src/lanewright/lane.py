"""What a lane file holds. Knobs are typed by each engine's table."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, StringConstraints, model_validator

FORMAT_VERSION = 1

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
Tokens = Annotated[int, Field(ge=1, le=100_000_000)]
DeviceChoice = Annotated[str, Field(pattern=r"^(auto|cpu|\d+(,\d+)*)$", examples=["auto", "cpu", "0", "0,1"])]
GpuChoice = Annotated[str, Field(pattern=r"^(all|(\d+(:\d+)?|(GPU|MIG)-[\w/-]+)(,(\d+(:\d+)?|(GPU|MIG)-[\w/-]+))*)$")]
Host = Annotated[str, Field(pattern=r"^\w[\w.@:-]*$", examples=["me@gpu-box"])]


class Section(BaseModel):
    """A part of a lane file. Unknown keys are refused, and a blank value is unset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}


class Launcher(Section):
    """Your own commands that start and stop the engine."""

    start: Text
    """Runs the engine in the foreground, without a shell. Must hold {port} and {args}."""
    stop: Text
    """A shell command that ends that engine. May hold {port} and {host}."""

    @model_validator(mode="after")
    def _has_placeholders(self) -> Self:
        if missing := [name for name in ("{port}", "{args}") if name not in self.start]:
            raise ValueError(f"the start command lacks {' and '.join(missing)}; put it where the engine should get it")
        return self


class Container(Section):
    """A container that runs the engine."""

    image: Annotated[Text, Field(pattern=r"^\w\S*$", examples=["vllm/vllm-openai:v0.32.0"])]
    """The engine's image. It is pulled if it is not there."""
    mounts: tuple[Text, ...] = ()
    """Each as `docker run` takes it after --volume (SOURCE:TARGET:ro) or --mount (type=…)."""
    gpus: GpuChoice | None = None
    """The host's NVIDIA GPUs that it gets: all, or numbers or UUIDs. twin.device and serve.device replace them."""
    devices: tuple[Text, ...] = ()
    """Device files, such as /dev/kfd and /dev/dri, or CDI names, such as nvidia.com/gpu=0."""
    entrypoint: tuple[str, ...] | None = None
    """Replaces the image's own. The engine's flags come after it."""
    command: tuple[str, ...] = ()
    """Words between the entrypoint and the engine's flags, such as [vllm, serve]."""
    network: Text | None = None
    """host, or a network to join. By default one that only Lanewright's containers are on."""
    options: tuple[str, ...] = ()
    """Other options of `docker run`, such as [--ipc, host]."""
    program: Text = "docker"
    """docker, podman or nerdctl, after sudo if it needs that."""


class BuildChoice(Section):
    """Which engine build runs the lane."""

    version: (
        Annotated[str, Field(pattern=r"^[bv]?[0-9]{1,9}(\.\w+){0,3}$", max_length=40, examples=["9222"])] | None
    ) = None
    """The llama.cpp or Ollama to install from conda-forge. Beside another way to start, it only names the version."""
    executable: Text | None = None
    """The engine's program, or the Python of an environment that has vLLM or SGLang."""
    container: Container | None = None
    """A container that runs the engine."""
    launcher: Launcher | None = None
    """Your own commands that start and stop the engine."""

    @model_validator(mode="after")
    def _has_one_way_to_start(self) -> Self:
        ways = {"an executable": self.executable, "a container": self.container, "a launcher": self.launcher}
        if len(named := [way for way, given in ways.items() if given]) > 1:
            raise ValueError(f"it names both {named[0]} and {named[1]}; keep one")
        return self


class Production(Section):
    """Commands that stop production for the canary and start it again."""

    stop: Text
    """A shell command that frees the device before the twins boot."""
    start: Text
    """A shell command that starts production again and returns. It runs however the canary ends."""


class TwinSettings(Section):
    """Where and how twins run."""

    device: DeviceChoice = "auto"
    """auto (every visible GPU, else the CPU), cpu, or GPU numbers."""
    host: Host | None = None
    """The ssh destination where the engine runs. Paths then name files on that host."""
    schedule: Literal["auto", "together", "turns"] = "auto"
    """Whether both twins stay up together or take turns. auto measures whether both fit."""
    share_device: bool = False
    """Go ahead even though something else is using the GPU."""
    production: Production | None = None
    """Commands that stop production for the canary and start it again."""
    boot_timeout: Seconds = 1800
    """Seconds from the start to the first completion."""
    request_timeout: Seconds = 600
    """Seconds for one request."""


class ServeSettings(Section):
    """How `lanewright serve` names, places and swaps the lane."""

    aliases: tuple[Text, ...] = ()
    """Other names that clients may ask for."""
    retired: tuple[Text, ...] = ()
    """Names that are refused, with this lane named as their successor."""
    device: DeviceChoice | None = None
    """Where production runs. By default where the twins do."""
    host: Host | None = None
    """The ssh destination where production runs. By default that of the twins."""
    group: Text | None = None
    """Lanes of one group share a device, and only one of them is awake at a time."""
    min_awake: Annotated[float, Field(ge=0, le=86_400)] = 15
    """Seconds that a lane keeps the device after it wakes, before another of its group may have it."""
    idle_timeout: Seconds | None = None
    """Seconds without a request after which the lane sleeps."""
    sleep: Literal["auto", "discard", "stop"] = "auto"
    """auto uses the engine's own sleep where that frees memory; discard has it drop its weights too; stop ends it."""
    schedule: Literal["auto", "together", "turns"] = "auto"
    """Whether a new revision boots beside the old one, or after it while requests wait. auto measures."""
    queue_size: Annotated[int, Field(ge=1, le=100_000)] = 256
    """Requests that may wait for the lane to start, wake or be swapped."""
    queue_timeout: Seconds = 1200
    """Seconds that each of them may wait. Allow for min_awake, a whole drain and a boot."""
    drain_timeout: Seconds = 600
    """Seconds that requests in flight get to finish before their engine sleeps or stops."""
    probation: Literal["rollback", "alarm", "off"] = "rollback"
    """What happens when a promoted revision does clear harm under traffic. With off, it is not watched."""
    probation_hours: Annotated[float, Field(gt=0, le=720)] = 24
    """How long it is watched. A quiet lane is watched until it has had 300 requests, for up to 30 days."""


class TurnShape(Section):
    """The shape of the typical turn."""

    prefix_tokens: Tokens | None = None
    """The warm prefix. By default half the depth."""
    new_tokens: Tokens = 64
    """Tokens added to the prefix."""
    output_tokens: Tokens = 64
    """Tokens generated."""


class Gate(Section):
    """The margins that a candidate must keep."""

    slowdown: Annotated[float, Field(gt=0, le=100)] = 0.15
    """How much more time prefill, decode and the typical turn may each take: 0.15 is 15%."""
    recall_drop: Annotated[float, Field(gt=0, lt=1)] = 0.10
    """How much lower recall may be: 0.10 is 10 percentage points."""
    kl: Annotated[float, Field(gt=0, le=100)] = 0.01
    """The KL divergence, in nats a token, up to which the answers count as the same."""
    likelihood_drop: Annotated[float, Field(gt=0, le=100)] = 0.05
    """The budget for a trade, such as a quantised cache or model, in nats a token: 0.05 is about 5% of perplexity."""
    distance: Annotated[float, Field(gt=0, lt=1)] | None = None
    """If set, it takes the place of both for the same model: the largest total variation distance."""
    disagreement: Annotated[float, Field(gt=0, lt=1)] = 0.01
    """For a lane that embeds or reranks, how far vectors (1 - cosine) and scores (1 - concordance) may move."""
    turn: TurnShape = TurnShape()
    """The shape of the typical turn."""
    depth: Annotated[int, Field(ge=128, le=2_000_000)] | None = None
    """Tokens in the deepest probe. By default the full context for quality, and a second of prefill for speed."""


class Imported(Section):
    """What `lanewright import` made this file from."""

    program: Text | None = None
    """What stood before the engine's flags, with secrets masked."""
    flags: Text | None = None
    """Those flags as they were written. `promote --emit command` makes its change in them."""
    file: Text | None = None
    """The compose file, which `promote --emit compose` fits its change to."""
    override: Text | None = None
    """The override file that was read with it."""
    service: Text | None = None
    """The service in that file."""

    @model_validator(mode="after")
    def _quotes_are_closed(self) -> Self:
        for text in (self.program, self.flags):
            shlex.split(text or "")
        return self


class Lane(Section):
    """One model, served by one engine with one set of settings."""

    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    """The version of this file format."""
    name: Annotated[str, Field(pattern=r"^\w[\w./-]*$", max_length=100, examples=["chat", "qwen3-8b"])]
    """What clients call the model."""
    engine: Text
    """llama.cpp, ollama, sglang or vllm."""
    model: Text
    """A hub id[@revision], a hub GGUF as repo:quant, or a path; for Ollama also a name in its store, or a Modelfile."""
    knobs: dict[str, Any] = {}
    """Settings that Lanewright both emits and proves."""
    args: tuple[str, ...] = ()
    """Passed to the engine as they are. A canary proves those that it changes."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$", examples=["HF_TOKEN"])], str] = {}
    """The engine's environment. ${NAME} takes a value from yours."""
    env_file: tuple[Text, ...] = ()
    """Files of NAME=value lines, where ${NAME} is looked up before your environment."""
    build: BuildChoice = BuildChoice()
    """Which engine build runs the lane."""
    twin: TwinSettings = TwinSettings()
    """Where and how twins run."""
    gate: Gate = Gate()
    """The margins that a candidate must keep."""
    serve: ServeSettings = ServeSettings()
    """How `lanewright serve` names, places and swaps the lane."""
    imported: Imported = Imported()
    """What `lanewright import` made this file from."""

    _path: Path = PrivateAttr(Path("lane.yaml"))
    _places: dict[tuple[str, ...], str] = PrivateAttr(default_factory=dict)
    _warnings: tuple[str, ...] = PrivateAttr(())

    @property
    def path(self) -> Path:
        return self._path

    @property
    def folder(self) -> Path:
        """Relative paths in the file start here."""
        return self._path.absolute().parent

    @property
    def runs_elsewhere(self) -> bool:
        """Whether the engine may see other files than this process: in a container, over ssh, or by a launcher."""
        return bool(self.build.container or self.build.launcher or self.twin.host)

    def where(self, *keys: str) -> str:
        """Return the file and line, or the --set, that gave this setting."""
        return place_of(self._places, keys)

    def read_from(self, path: Path, places: dict[tuple[str, ...], str]) -> Self:
        self._path, self._places = path, places
        return self

    def changed(self, fields: dict[str, Any], places: dict[tuple[str, ...], str]) -> Self:
        """Return a copy with other fields, and with the places that gave them."""
        return self.model_copy(update=fields).read_from(self._path, self._places | places)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What its user should know of the way in which it was changed."""
        return self._warnings

    def warning_of(self, text: str) -> Self:
        self._warnings += (text,)
        return self


def place_of(places: dict[tuple[str, ...], str], keys: tuple[str, ...]) -> str:
    while keys and keys not in places:
        keys = keys[:-1]
    return places.get(keys, "lane")
