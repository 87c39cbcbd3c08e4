"""A volume that keeps compiled kernels and downloaded weights from one container to the next."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lanewright.servers.containers.docker_run import DockerRun, RunOption, option, values_of
from lanewright.servers.containers.gpus import named_gpus
from lanewright.servers.containers.mounts import Mounts

FOLDER = "/var/cache/lanewright"

# Each variable, with where its cache is when it is not set.
_OF_DRIVERS = {"CUDA_CACHE_PATH": "/root/.nv/ComputeCache", "MESA_SHADER_CACHE_DIR": "/root/.cache/mesa_shader_cache"}
# With any of these, the hub's cache is somewhere that the user chose, or the weights are in the image.
_HUB_IS_PLACED = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HOME", "HF_HUB_OFFLINE"}


def volume_name(run: DockerRun) -> str:
    """Return the cache volume's name. Each user has one, since none can write in another's folders."""
    users = [re.sub(r"\W", "-", user) for user in values_of(run.options, "--user")[-1:]]
    return "-".join(["lanewright-cache", *users])


def cache_options(run: DockerRun, env: Mapping[str, str], of_engine: Mapping[str, str]) -> list[RunOption]:
    """Return options for the caches that neither `env`, which includes the image's, nor a mount has placed."""
    caches = dict(_OF_DRIVERS) if named_gpus(run, env) != [] else {}
    caches |= of_engine
    mounts = Mounts(run.options)
    given = {*env, *(value.partition("=")[0] for value in values_of(run.options, "--env"))}
    if mounts.mention("huggingface") or _HUB_IS_PLACED & given or values_of(run.options, "--env-file"):
        given.add("HF_HOME")
    names = [name for name, default in caches.items() if name not in given and not mounts.holding(default)]
    if not names:
        return []
    variables = [option("--env", f"{name}={FOLDER}/{name.partition('_')[0].lower()}") for name in names]
    return [option("--volume", f"{volume_name(run)}:{FOLDER}"), *variables]
