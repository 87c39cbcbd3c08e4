"""Where a file of the host is inside a container, and the other way round."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewright.servers.containers.docker_run import RunOption, option


@dataclass(frozen=True)
class Mount:
    """A path in a container, and the host's path that it shows."""

    source: Path | None  # None for a volume, which only Docker can open
    target: Path


def mount_option(written: str, folder: Path | None) -> RunOption:
    """Make the option for one of a lane's mounts. Relative sources start at `folder`, if they are on this machine."""
    if "=" in written.partition(",")[0].partition(":")[0] and not written.startswith(("/", ".", "~")):
        return option("--mount", written)
    source, colon, rest = written.partition(":")
    if folder and colon and source.startswith((".", "~")):
        source = os.path.normpath(folder / os.path.expanduser(source))  # noqa: PTH111 - Path's raises for ~nobody
    return option("--volume", source + colon + rest)


def read_only(source: Path, target: Path) -> str:
    if ":" not in f"{source}{target}":
        return f"{source}:{target}:ro"
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(["type=bind", f"source={source}", f"target={target}", "readonly"])
    return line.getvalue()


def _mount(each: RunOption) -> Mount:
    if each.flag == "--mount":
        fields = dict(field.partition("=")[::2] for row in csv.reader(each.value.splitlines()) for field in row)
        source = fields.get("source") or fields.get("src", "")
        target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
    else:
        source, colon, rest = each.value.partition(":")
        source, target = (source, rest.partition(":")[0]) if colon and each.flag == "--volume" else ("", source)
    return Mount(Path(source) if source.startswith("/") else None, Path(target))


class Mounts:
    """A container's mounts, which translate paths between it and the host."""

    def __init__(self, options: Sequence[RunOption]) -> None:
        found = [_mount(each) for each in options if each.flag in ("--volume", "--mount", "--tmpfs")]
        self._mounts = sorted(found, key=lambda mount: -len(mount.target.parts))  # the innermost hides the others

    def holding(self, inside: str) -> Mount | None:
        path = Path(inside)
        return next((mount for mount in self._mounts if path.is_absolute() and path.is_relative_to(mount.target)), None)

    def mention(self, word: str) -> bool:
        return any(word in mount.target.parts for mount in self._mounts)

    def host_path(self, inside: str) -> Path | None:
        mount = self.holding(inside)
        return mount.source / Path(inside).relative_to(mount.target) if mount and mount.source else None

    def inside_path(self, host: Path) -> str | None:
        """Return None if no mount shows the file, or if it is a link that leaves its mount."""
        for mount in self._mounts:
            if mount.source and host.is_relative_to(mount.source):
                inside = str(mount.target / host.relative_to(mount.source))
                if self.holding(inside) is mount and host.resolve().is_relative_to(mount.source.resolve()):
                    return inside
        return None
