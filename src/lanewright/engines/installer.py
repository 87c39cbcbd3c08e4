"""Install one conda-forge package with rattler, in a process of its own.

Rattler's threads cannot be stopped, and one that touches Python while it shuts down aborts the process, exit code and
all. So Lanewright's own process never imports it, and this one leaves without shutting Python down.
"""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress

_UNPACKED_RATIO = 5  # the CPU build is 204 MB to download, and just under 1 GB with its archives


def install_package(name: str, version: str, build: str, prefix: Path, progress: Progress) -> dict[str, str] | None:
    """Install a package. Return its build string and digest, or None if there is none for this machine."""
    package = _ask(f"install {name} {version}", [name, f"{name} =={version} {build}*", str(prefix)], progress)
    return dict(package) if package else None


def versions_of(name: str) -> list[str]:
    """Return the versions that conda-forge has for this machine, oldest first."""
    return list(_ask(f"list {name}", [name], Progress()))


def _ask(task: str, arguments: list[str], progress: Progress) -> Any:
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    pipe, last_words = subprocess.PIPE, "the installer ended without a word"
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True) as child:
        try:
            for line in child.stdout or ():
                match _event(line):
                    case {"step": text}:
                        progress.step(text)
                    case {"note": text}:
                        progress.note(text)
                    case {"answer": answer}:
                        return answer
                    case {"what": what, "remedy": remedy}:
                        raise LanewrightError(what, remedy=remedy)
                    case {"trouble": text} if text.strip():
                        last_words = text
        finally:
            child.kill()
    raise LanewrightError(
        f"cannot {task} from conda-forge ({' '.join(last_words.split())[:300]})",
        remedy="check the network and the free disk space, or give build.executable",
    )


def _event(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:  # what a crash printed
        return {"trouble": line.decode(errors="replace")}


def _tell(**event: Any) -> None:
    print(json.dumps(event), flush=True)


async def _versions(name: str) -> list[str]:
    import rattler

    claims.hold(cache := paths.cache() / "conda")
    gateway = rattler.Gateway(cache / "repodata")
    [records] = await gateway.query(["conda-forge"], [rattler.Platform.current()], [name], recursive=False)
    return [str(version) for version in sorted({record.version for record in records})]


async def _solve_and_install(name: str, spec: str, prefix: Path) -> dict[str, str] | None:
    import rattler
    from rattler.exceptions import SolverError

    cache = paths.cache() / "conda"
    claims.hold(cache)
    gateway = rattler.Gateway(cache / "repodata")
    _tell(step=f"looking for {spec} on conda-forge")
    try:
        records: list[Any] = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    except SolverError:
        return None
    size = sum(record.size or 0 for record in records)
    paths.require_space(cache, size * _UNPACKED_RATIO, name)
    package = next(record for record in records if record.name.normalized == name)
    _tell(note=f"installing {name} {package.version} from conda-forge, once: up to {size / 1e6:,.0f} MB to download")
    shutil.rmtree(prefix, ignore_errors=True)
    work = asyncio.ensure_future(rattler.install(records, prefix, cache / "packages", show_progress=False))
    started = time.monotonic()
    while not work.done():
        waited = time.monotonic() - started
        _tell(step=f"installing {spec}: {len(records)} packages, {size / 1e6:,.0f} MB, {waited:.0f} s")
        await asyncio.wait([work], timeout=1)
    await work
    return {"build": str(package.build), "sha256": package.sha256.hex()}


def _leave_with_parent() -> NoReturn:
    """Exit when the parent does: it holds the lock on the prefix, so nothing may be written there later."""
    os.read(0, 1)
    os._exit(1)


def _main(name: str, spec: str = "", prefix: str = "") -> NoReturn:
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        _tell(answer=asyncio.run(_solve_and_install(name, spec, Path(prefix)) if spec else _versions(name)))
    except LanewrightError as error:
        _tell(what=error.what, remedy=error.remedy)
    except BaseException as error:  # rattler's errors share no base class, and a panic is not an Exception
        _tell(trouble=str(error) or type(error).__name__)
    finally:
        os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
