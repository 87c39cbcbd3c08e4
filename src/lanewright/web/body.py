"""Read the body of a page's request."""

from __future__ import annotations

import asyncio
import json
from typing import Any, TypeVar

from aiohttp import web
from pydantic import ValidationError

from lanewright.config import messages
from lanewright.errors import LanewrightError
from lanewright.lane import Section

MAX_BODY_BYTES = 16 << 10
_BODY_SECONDS = 10

_Body = TypeVar("_Body", bound=Section)


async def read_body(request: web.Request, kind: type[_Body]) -> _Body:
    """Read and validate a request's body. Only JSON is taken, since a form on another site cannot send it."""
    if request.content_type != "application/json" or not 0 < (request.content_length or 0) <= MAX_BODY_BYTES:
        raise LanewrightError(f"the request must be JSON of at most {MAX_BODY_BYTES >> 10} KiB")
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            data: Any = json.loads(await request.read())
    except (ValueError, RecursionError, TimeoutError):
        data = None
    if not (isinstance(data, dict) and all(key.isprintable() for key in data)):
        raise LanewrightError("the request is not a whole JSON object")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise messages.invalid(error, {(): ""}, root=kind) from None
