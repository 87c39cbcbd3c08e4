"""Have an engine that fetches its own weights do so now, into its own cache, and not while production is stopped."""

from __future__ import annotations

from dataclasses import replace

from lanewright.engines.flags import last_value
from lanewright.errors import LanewrightError
from lanewright.models.resolve import HUB_NAME
from lanewright.progress import Progress
from lanewright.servers.containers import described
from lanewright.servers.containers.client import Docker
from lanewright.servers.containers.docker_run import option, values_of
from lanewright.servers.containers.gpus import on_device
from lanewright.servers.launch import invocation
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.local import run_setup_command
from lanewright.servers.processes.ports import free_port

_FETCH_SECONDS = 24 * 3600
_NOT_FETCHED = 3
# Runs in the engine's own Python. It asks for the files that the engine will, and settles for a cached copy offline.
_SCRIPT = f"""
import os, sys
import huggingface_hub as hub
repo, revision, folder = (word or None for word in sys.argv[1:])
if not os.path.exists(repo):
    where = dict(revision=revision, cache_dir=folder)
    try:
        names = [name for name in hub.list_repo_files(repo, revision=revision) if "/" not in name]
        weights = [name for name in names if name.endswith(".safetensors")]
        weights = [name for name in weights if not name.startswith("consolidated")] or weights
        weights = weights or [name for name in names if name.startswith("pytorch_model")]
        for name in [name for name in names if name.endswith((".json", ".txt", ".model", ".jinja"))] + weights:
            print(name, flush=True)
            hub.hf_hub_download(repo, name, **where)
    except Exception as error:
        if not isinstance(hub.try_to_load_from_cache(repo, "config.json", **where), str):
            print(type(error).__name__ + ":", " ".join(str(error).split()))
            sys.exit({_NOT_FETCHED})
"""
_BESIDE_THE_ENGINE = 'exec "$(dirname "$(command -v "$0")")/python3" "$@"'


def open_cache(launch: Launch, docker: Docker, progress: Progress) -> None:
    """Make the cache volume writable. A new one belongs to root, and the engine may run as someone else."""
    run = launch.container
    volume = f"{described.cache_volume(run)}:{described.CACHE_FOLDER}"
    if volume in values_of(run.options, "--volume") and not docker.has_volume(described.cache_volume(run)):
        options = (option("--user", "0"), option("--network", "none"), option("--volume", volume))
        call = invocation.in_container(
            launch.lane, replace(run, options=options), free_port(), {}, ["chmod", "1777", described.CACHE_FOLDER]
        )
        run_setup_command(launch.as_command(call), progress, "making a volume for the engine's caches", 600)


def prefetch(launch: Launch, progress: Progress) -> None:
    lane = launch.lane
    if not launch.engine.fetches_models or any(name.endswith("_USE_MODELSCOPE") for name in lane.env):
        return
    drafts = [value for name, value in launch.knobs.items() if launch.engine.knobs[name].refers_to == "model"]
    folder = last_value(lane.args, "--download-dir") or ""
    for name, revision in [(launch.model.argument, last_value(lane.args, "--revision")), *((d, None) for d in drafts)]:
        if isinstance(name, str) and (match := HUB_NAME.fullmatch(name)) and not match["quant"]:
            _fetch(launch, match["repo"], ["-c", _SCRIPT, match["repo"], revision or "", folder], progress)


def _fetch(launch: Launch, repo: str, words: list[str], progress: Progress) -> None:
    lane, container = launch.lane, launch.lane.build.container
    if container:
        run = on_device(launch.container, "cpu")
        call = invocation.in_container(lane, run, free_port(), launch.env, ["python3", *words])
    else:
        call = invocation.as_process(
            lane, ["sh", "-c", _BESIDE_THE_ENGINE, launch.build.command[0], *words], launch.env
        )
    command = replace(launch.as_command(call), stop_after_exit=False)
    fetched = run_setup_command(command, progress, f"fetching {repo}", _FETCH_SECONDS)
    # An entrypoint of the user's own may put the model in place, or say where it is.
    if fetched.exit_code == _NOT_FETCHED and not (
        container and container.entrypoint and " " in "".join(container.entrypoint)
    ):
        remedy = "check the name; a private or gated model needs HF_TOKEN under env"
        raise LanewrightError(f"cannot fetch {repo} ({fetched.last_line})", where=lane.where("model"), remedy=remedy)
    if fetched.exit_code != 0:
        progress.warn(f"{repo} could not be fetched ahead ({fetched.last_line}), so the first boot may download it")
