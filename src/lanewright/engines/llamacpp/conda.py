"""conda-forge's builds of llama.cpp."""

from __future__ import annotations

import platform
import shutil
from functools import partial
from pathlib import Path

from lanewright.engines.conda import Variant, install, server_path

__all__ = ["CPU", "CUDA", "METAL", "VULKAN", "install", "server_path", "variants"]

_variant = partial(Variant, "llama.cpp", "llama-server")
CUDA = _variant("CUDA", "cuda")
METAL = _variant("Metal", "mps")
# On Linux, conda-forge's `cpu` builds also carry the Vulkan backend.
VULKAN = _variant("Vulkan", "cpu")
CPU = _variant("CPU", "cpu")


def variants(device: str) -> list[Variant]:
    """Return the builds that suit this machine, best first."""
    if device == "cpu":
        return [CPU]
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return [METAL, CPU]
    if shutil.which("nvidia-smi"):
        return [CUDA, VULKAN]
    return [VULKAN if any(Path("/dev/dri").glob("renderD*")) else CPU]
