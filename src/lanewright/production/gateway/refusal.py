"""Errors in the shape that OpenAI's clients read."""

from __future__ import annotations

import json
from http import HTTPStatus

from aiohttp import web

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
NO_RETRY = {"X-Should-Retry": "false"}  # OpenAI's and Anthropic's clients otherwise repeat any 5xx twice


class RefusalError(Exception):
    """An HTTP error for the client. `final` asks it not to send the request again by itself."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None, *, final: bool = False) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.final = status, code, param, final

    @property
    def body(self) -> bytes:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return json.dumps({"type": "error", "error": error}).encode()  # Anthropic's clients read the outer type

    def response(self) -> web.Response:
        headers = NO_RETRY if self.final else _ADVICE.get(self.status)
        return web.Response(status=self.status, body=self.body, content_type="application/json", headers=headers)

    def on_the_wire(self) -> bytes:
        """Return the raw HTTP response, for a connection that never got as far as a request."""
        head = f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}\r\nContent-Type: application/json\r\n"
        return f"{head}Content-Length: {len(self.body)}\r\nConnection: close\r\n\r\n".encode() + self.body
