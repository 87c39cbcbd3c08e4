"""Install llama.cpp from conda-forge into the cache."""

from __future__ import annotations

import asyncio
import json
import platform
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress, one_at_a_time
from lanewright.serving.engines.base import Build

_UNPACKED_RATIO = 5  # the CPU build is 204 MB to download, and just under 1 GB with its archives


@dataclass(frozen=True)
class Variant:
    name: str
    build_string: str


CUDA = Variant("CUDA", "cuda")
METAL = Variant("Metal", "mps")
# On Linux, conda-forge's `cpu` builds also carry the Vulkan backend.
VULKAN = Variant("Vulkan", "cpu")
CPU = Variant("CPU", "cpu")


def variants(device: str) -> list[Variant]:
    """The builds that suit this machine, best first."""
    if device == "cpu":
        return [CPU]
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return [METAL, CPU]
    if shutil.which("nvidia-smi"):
        return [CUDA, VULKAN]
    return [VULKAN if any(Path("/dev/dri").glob("renderD*")) else CPU]


def _prefix(version: int, variant: Variant) -> Path:
    return paths.cache() / "engines" / f"llama.cpp-{version}-{variant.build_string}"


def server_path(version: int, variant: Variant) -> Path:
    return _prefix(version, variant) / "bin" / "llama-server"


def install(version: int, choices: Sequence[Variant], progress: Progress) -> Build:
    for variant in choices:
        prefix = _prefix(version, variant)
        receipt = prefix / "lanewright.json"  # written last, so a broken install is done again
        with one_at_a_time(prefix, progress):
            if not receipt.exists() and (package := _install(version, variant, prefix, progress)):
                paths.write_whole(receipt, json.dumps(package))
        if receipt.exists():
            package = json.loads(receipt.read_text())
            label = f"llama.cpp {version} for {variant.name} (conda-forge {package['build']})"
            return Build((str(server_path(version, variant)),), label, digest=f"sha256:{package['sha256']}")
        if variant is not choices[-1]:
            progress.warn(f"conda-forge has no {variant.name} build of llama.cpp {version} for this machine")
    raise LanewrightError(
        f"conda-forge has no llama.cpp {version} for this machine",
        remedy="choose a version from anaconda.org/conda-forge/llama.cpp, or give build.executable",
    )


def _install(version: int, variant: Variant, prefix: Path, progress: Progress) -> dict[str, str] | None:
    from rattler import exceptions

    try:
        return asyncio.run(_solve_and_install(f"llama.cpp =={version} {variant.build_string}*", prefix, progress))
    except exceptions.SolverError:
        return None
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
        raise LanewrightError(
            f"cannot install llama.cpp {version} from conda-forge ({' '.join(str(error).split())[:300]})",
            remedy="check the network and the free disk space, or give build.executable",
        ) from error


async def _solve_and_install(spec: str, prefix: Path, progress: Progress) -> dict[str, str]:
    import rattler

    cache = paths.cache() / "conda"
    progress.step(f"looking for {spec} on conda-forge")
    gateway = rattler.Gateway(cache / "repodata")
    records: list[Any] = await rattler.solve(
        ["conda-forge"], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    size = sum(record.size or 0 for record in records)
    paths.require_space(cache, size * _UNPACKED_RATIO, "llama.cpp")
    shutil.rmtree(prefix, ignore_errors=True)
    work = asyncio.ensure_future(rattler.install(records, prefix, cache / "packages", show_progress=False))
    started = time.monotonic()
    while not work.done():
        progress.step(
            f"installing {spec}: {len(records)} packages, {size / 1e6:,.0f} MB, {time.monotonic() - started:.0f} s"
        )
        await asyncio.wait([work], timeout=1)
    await work
    package = next(record for record in records if record.name.normalized == "llama.cpp")
    return {"build": str(package.build), "sha256": package.sha256.hex()}
