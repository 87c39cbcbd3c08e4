"""Request bodies: bare, in a batch file, under a proxy's `request`, or as `traffic --export` writes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.files import lowered
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies, other_routes
from lanewright.workloads.logs.reader import Reader

FORMAT_VERSION = 1
_ABOUT_THE_REQUEST = ("version", "time", "timestamp", "url", "path", "method", "expected", "custom_id")


class Plain(Reader):
    name = "requests"

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        return True

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        body = about = lowered(record)
        for wrapper in ("request", "body"):
            if isinstance(body.get(wrapper), dict):
                body = lowered(body[wrapper])
                about = body | about
        version = about.get("version")
        if type(version) is int and version > FORMAT_VERSION and {"url", "body"} <= about.keys():
            what = f"this export is of version {version}, and this Lanewright reads version {FORMAT_VERSION}"
            raise LanewrightError(what, where=where, remedy="upgrade Lanewright")
        yield other_routes.request(
            where,
            about.get("url") or about.get("path"),
            {name: value for name, value in body.items() if name not in _ABOUT_THE_REQUEST},
            bodies.seconds(about.get("time", about.get("timestamp"))),
            about.get("expected"),
        )
