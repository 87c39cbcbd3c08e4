"""Say when conda-forge's CPU build leaves most of the processor unused. It has no faster one to offer."""

from __future__ import annotations

import shutil
from pathlib import Path

from lanewright.progress import Progress

# The builds whose logs were read: they use SSE3, and nothing later.
_FIRST, _LAST = 5649, 9222
_CPU_INFO = Path("/proc/cpuinfo")
_said: set[str] = set()  # a matrix prepares many launches


def _has_avx2() -> bool:
    try:
        return "avx2" in _CPU_INFO.read_text().split()
    except OSError:
        return False


def note_if_slow(version: str, installed: Path, progress: Progress) -> None:
    """A build on the PATH is only suggested, since a lane's engine must not change unless its file does."""
    if _said or not (version.isdecimal() and _FIRST <= int(version) <= _LAST and _has_avx2()):
        return
    _said.add(version)
    found = shutil.which("llama-server")
    if found and Path(found).resolve() != installed.resolve():
        remedy = f"to use the one on your PATH, set build.executable to {found}"
    else:
        remedy = "compile llama.cpp here or download one of its releases, and set build.executable to its llama-server"
    progress.note(
        f"conda-forge's llama.cpp {version} does not use this CPU's AVX2, so it is two to three times slower than a "
        f"native build, and a change may affect the two differently; {remedy}"
    )
