"""The GPUs of a host, as nvidia-smi or the kernel's AMD driver shows them."""

from __future__ import annotations

import csv
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.servers.launch import ssh

MIB = 1 << 20
# A desktop holds a few hundred MiB; a served model holds more than this.
_BUSY_PROCESS = 512 * MIB
_BUSY_CARD = 1536 * MIB
_NO_GPU = (6, 9, 12, 127)  # exit codes: no device, no driver, no library, no such command
_IN_WSL = Path("/usr/lib/wsl/lib/nvidia-smi")  # which is on the PATH of a login shell only
_DRM = Path("/sys/class/drm")


@dataclass(frozen=True)
class Gpu:
    """One card, with its memory in bytes and the processes that use much of it."""

    number: str
    name: str
    used: int
    total: int
    uuid: str = ""
    users: tuple[str, ...] = ()

    @property
    def busy(self) -> bool:
        return bool(self.users) or self.used > _BUSY_CARD

    def is_named(self, name: str) -> bool:
        """Return whether `name` is its number, that of one of its partitions (0:1), or the start of its UUID."""
        return name.partition(":")[0] == self.number or (name.startswith("GPU-") and self.uuid.startswith(name))


def all_gpus(host: str | None) -> list[Gpu]:
    return _nvidia(host) or ([] if host else _amd())


def nvidia_smi(host: str | None, query: str) -> list[list[str]]:
    in_wsl = not host and not shutil.which("nvidia-smi") and _IN_WSL.exists()
    command = [str(_IN_WSL) if in_wsl else "nvidia-smi", query, "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(
            ssh.command(host, shlex.join(command)) if host else command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
            check=True,
        )
    except OSError:
        return []
    except subprocess.SubprocessError as error:
        if getattr(error, "returncode", None) in _NO_GPU:
            return []
        if host and isinstance(error, subprocess.CalledProcessError) and error.returncode == ssh.FAILED:
            raise ssh.unreachable(host, error.stderr.strip()[-300:]) from error
        raise LanewrightError(
            f"nvidia-smi failed, so whether the GPU is in use is unknown ({error})",
            remedy="mend it, or set twin.device: cpu or twin.share_device: true",
        ) from error
    return list(csv.reader(done.stdout.splitlines(), skipinitialspace=True))


def _mib(text: str) -> int:
    return int(text) * MIB if text.isdecimal() else 0  # unified-memory boards say [N/A]


def _nvidia(host: str | None) -> list[Gpu]:
    cards = [row for row in nvidia_smi(host, "--query-gpu=index,name,memory.used,memory.total,uuid") if len(row) == 5]
    apps = nvidia_smi(host, "--query-compute-apps=gpu_uuid,pid,used_memory,process_name") if cards else []
    users = [(row[0], f"{row[3]} (pid {row[1]})") for row in apps if len(row) > 3 and _mib(row[2]) >= _BUSY_PROCESS]
    return [
        Gpu(number, name, _mib(used), _mib(total), uuid, tuple(user for card, user in users if card == uuid))
        for number, name, used, total, uuid in cards
    ]


def _amd() -> list[Gpu]:
    folders = sorted({file.parent.resolve() for file in _DRM.glob("card*/device/mem_info_vram_total")})

    def size(folder: Path, kind: str) -> int:
        return int((folder / f"mem_info_vram_{kind}").read_text())

    return [Gpu(str(number), "AMD", size(card, "used"), size(card, "total")) for number, card in enumerate(folders)]
