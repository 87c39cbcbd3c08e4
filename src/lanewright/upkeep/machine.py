"""The machine's devices, its folders, and the extras that are installed."""

from __future__ import annotations

import os
import shutil
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.servers.gpus import all_gpus, nvidia_smi
from lanewright.store.runs import Record
from lanewright.upkeep import inventory
from lanewright.upkeep.findings import Findings
from lanewright.upkeep.reading import children, is_there, listed_in
from lanewright.upkeep.sizes import size_text

_EXTRAS = {"train": ("torch", "transformers", "peft"), "kubernetes": ("kopf", "kubernetes")}
_LITTLE_MEMORY = 1_000_000_000  # the demo's two twins
# For each folder: the variable that moves it, the least room that works, and the least that is comfortable.
_FOLDERS = {
    "home": ("LANEWRIGHT_HOME", 32_000_000, 500_000_000),
    "cache": ("XDG_CACHE_HOME", 0, 2_000_000_000),  # a CPU build and the demo's model
}


def devices_here(findings: Findings) -> Record:
    memory = psutil.virtual_memory()
    if memory.available < _LITTLE_MEMORY:
        findings.add("warning", f"only {size_text(memory.available)} of memory is free", "end other programs first")
    threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()
    cpu = {"threads": threads, "memory_bytes": memory.total, "free_bytes": memory.available}
    return {"cpu": cpu, "gpus": _gpus(findings)}


def _gpus(findings: Findings) -> list[Record] | None:
    with findings.looking_at("the GPUs", "check the driver", "warning"):
        gpus = all_gpus(None)
        rows = nvidia_smi(None, "--query-gpu=driver_version") if any(gpu.uuid for gpu in gpus) else []
        if not gpus and shutil.which("nvidia-smi"):
            remedy = "if there is one, run `nvidia-smi` to see why; a new driver needs a reboot"
            findings.add("warning", "nvidia-smi is installed and reaches no GPU, so twins run on the CPU", remedy)
        for gpu in (gpu for gpu in gpus if gpu.busy):
            findings.add(
                "info",
                f"GPU {gpu.number} is in use by {', '.join(gpu.users) or 'something'}, so a canary would refuse it",
                "choose a free twin.device, give twin.production commands, or set twin.share_device: true",
            )
        return [
            {
                "number": gpu.number,
                "name": gpu.name,
                "driver": rows[0][0] if rows and rows[0] else None,
                "memory_bytes": gpu.total or None,
                "used_bytes": gpu.used if gpu.total else None,
                "users": list(gpu.users),
            }
            for gpu in gpus
        ]
    return None


def folders(findings: Findings) -> Record:
    found = {name: _folder(name, path, findings) for name, path in (("home", paths.home()), ("cache", paths.cache()))}
    found["cache"]["models"] = None
    with findings.looking_at(paths.cache(), "check its permissions"):
        items = inventory.cache_items(paths.cache().resolve())
        found["cache"]["models"] = [item.name for item in items if item.kind in ("download", "conversion")]
        for item in (item for item in items if item.kind == "leftover"):
            findings.add("info", f"an interrupted removal left {item.path}", "`lanewright disk --free` finishes it")
        for index in (file for file in children(paths.cache() / "models" / "index") if not file.suffix):
            with findings.looking_at(paths.cache(), "check its permissions"):
                listed_in(index)
    return found


def _folder(name: str, path: Path, findings: Findings) -> Record:
    variable, least, ample = _FOLDERS[name]
    found: Record = {"path": str(path), "exists": None, "free_bytes": None}
    with findings.looking_at(path, f"check its permissions, or set {variable}"):
        nearest = next(place for place in (path, *path.parents) if is_there(place) or place.is_symlink())
        found["exists"] = nearest == path
        if not nearest.is_dir():
            what = "not a folder" if is_there(nearest) else "a link that leads nowhere"
            raise LanewrightError(f"it is {what}", where=str(nearest), remedy=f"move it aside, or set {variable}")
        found["free_bytes"] = free = shutil.disk_usage(nearest).free
        if free < ample:
            remedy = f"`lanewright disk` shows what can go; or move the {name} with {variable}"
            findings.add("error" if free < least else "warning", f"{path} has only {size_text(free)} free", remedy)
        if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
            raise LanewrightError(f"you may not write the {name} there", where=str(nearest))
    return found


def extras(findings: Findings) -> Record:
    found = {}
    for extra, names in _EXTRAS.items():
        versions = {name: _version(name) for name in names}
        found[extra] = {"installed": all(versions.values()), "versions": versions}
        if versions[names[-1]] and (missing := [name for name in names if not versions[name]]):
            remedy = f"run `pip install '.[{extra}]'` in Lanewright's folder"
            findings.add("info", f"the {extra} extra lacks {', '.join(missing)}", remedy)
    return found


def _version(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None
