"""Which of the host's GPUs a container gets.

A container numbers its cards from 0, whatever the host calls them. So the host's numbers go into Docker's options, and
never into CUDA_VISIBLE_DEVICES inside, unless the container can see every card.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from lanewright.servers.containers.docker_run import DockerRun, RunOption, option, values_of, variables_of

NVIDIA_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
CHOOSING_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES")
_CDI = re.compile(r"([\w.-]+/gpu)=(.+)")
_DEVICE_FILE = re.compile(r"/dev/(dri|kfd|nvidia\d)")


def gpus_option(gpus: str) -> RunOption:
    # Docker reads the value as CSV, so a list of cards needs quotes of its own.
    return option("--gpus", gpus if gpus == "all" else f'"device={gpus}"' if "," in gpus else f"device={gpus}")


def gpus_of_request(value: str) -> str:
    """Turn the value of --gpus into `all` or the host's numbers. For a count, Docker takes the first cards."""
    if named := re.search(r"device=((?:(?!\w+=)[\w:/-]+,?)+)", value):
        return named[1].rstrip(",")
    count = re.search(r"(?:^|,|count=)(\d{1,3})(?:,|$)", value.strip("'\""))
    return ",".join(map(str, range(int(count[1])))) if count else "all"


def _is_gpu_choice(each: RunOption) -> bool:
    if each.flag == "--device":
        return bool(_CDI.fullmatch(each.value))
    variable = each.value.partition("=")[0] if each.flag == "--env" else None
    return each.flag == "--gpus" or variable in (NVIDIA_VARIABLE, *CHOOSING_VARIABLES)


def sees_every_card(run: DockerRun) -> bool:
    """Return whether it reaches cards through /dev, where only its own variables can choose between them."""
    has_files = any(_DEVICE_FILE.match(device) for device in values_of(run.options, "--device"))
    return has_files or any(value != "false" for value in values_of(run.options, "--privileged"))


def named_gpus(run: DockerRun, env: Mapping[str, str]) -> list[str] | None:
    """Return the host's numbers or UUIDs of the cards that it asks for, or None if it asks for all."""
    asked = [gpus_of_request(value) for value in values_of(run.options, "--gpus")]
    asked += [match[2] for value in values_of(run.options, "--device") if (match := _CDI.fullmatch(value))]
    if not asked:
        runtime_default = "all" if "nvidia" in values_of(run.options, "--runtime") else ""
        asked = [(dict(env) | variables_of(run.options)).get(NVIDIA_VARIABLE, runtime_default)]
    names = [name.strip() for each in asked for name in each.split(",") if name.strip() not in ("", "none", "void")]
    return None if "all" in names or sees_every_card(run) else names


def on_device(run: DockerRun, device: str) -> DockerRun:
    """Return the command with its GPUs replaced by `device`, which is auto, cpu or the host's numbers."""
    if device == "auto":
        return run
    others = [each for each in run.options if not _is_gpu_choice(each)]
    if device == "cpu":
        has_runtime = "nvidia" in values_of(run.options, "--runtime")
        return replace(run, options=(*others, *[option("--env", f"{NVIDIA_VARIABLE}=void")] * has_runtime))
    if sees_every_card(run):
        inside = [option("--env", f"{name}={value}") for name, value in choosing_env(device).items()]
        return replace(run, options=(*_with_every_render_node(others), *_gpu_options(run, "all"), *inside))
    return replace(run, options=(*others, *_gpu_options(run, device)))


def choosing_env(device: str) -> dict[str, str]:
    """Return the variables that keep a process, which can see every card, to `device`."""
    if device == "auto":
        return {}
    # Without the order, CUDA numbers its cards differently from nvidia-smi.
    return dict.fromkeys(CHOOSING_VARIABLES, "" if device == "cpu" else device) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _gpu_options(run: DockerRun, gpus: str) -> list[RunOption]:
    """Ask for the cards in the way that the command already does."""
    devices = values_of(run.options, "--device")
    kinds = [match[1] for device in devices if (match := _CDI.fullmatch(device))]
    uses_gpus_flag = bool(values_of(run.options, "--gpus"))
    if not kinds and not uses_gpus_flag:
        if "nvidia" in values_of(run.options, "--runtime") or NVIDIA_VARIABLE in variables_of(run.options):
            return [option("--env", f"{NVIDIA_VARIABLE}={gpus}")]
        if sees_every_card(run):
            return []
        kinds = ["nvidia.com/gpu"] if PurePath(run.program[-1]).name == "podman" else []
    return [option("--device", f"{kinds[0]}={gpu}") for gpu in gpus.split(",")] if kinds else [gpus_option(gpus)]


def _with_every_render_node(options: Sequence[RunOption]) -> list[RunOption]:
    """Give it all of /dev/dri. With only some, the cards inside would not have the host's numbers."""
    kept = [each for each in options if not (each.flag == "--device" and each.value.startswith("/dev/dri/"))]
    return kept if len(kept) == len(options) else [*kept, option("--device", "/dev/dri")]
