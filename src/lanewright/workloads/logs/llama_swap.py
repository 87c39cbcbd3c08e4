"""llama-swap's captures, as `/api/captures/ID` gives them. They have no time."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies
from lanewright.workloads.logs.reader import Reader


class LlamaSwap(Reader):
    name = "llama-swap"

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        return "req_path" in record

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        route = bodies.route_of(record["req_path"])
        if not record.get("req_body"):
            raise bodies.UnusableError(
                "this entry has no request body", remedy="save /api/captures/ID for each request"
            )
        body = bodies.parsed(base64.b64decode(record["req_body"], validate=True).decode())
        yield bodies.request(where, route, body)
