"""Read a request's body within limits, and change only the fields that pick the model."""

from __future__ import annotations

import asyncio
import codecs
import re
from collections.abc import Mapping
from itertools import count
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.refusal import RefusalError

MAX_FIELDS = 1000  # millions would hold up every stream for seconds, on the gateway's one thread


class _Head(msgspec.Struct):
    model: str | None = None


class _Name(str):
    """A field's name. The decoder hands each value of an unknown type to a hook, which can count them."""


# What JavaScript leaves when it cuts a text inside an emoji. msgspec would say that the body was truncated.
_HALF_A_PAIR = re.compile(rb"\\u[dD][89abAB]..(?!\\u[dD][c-fC-F])")
_head = msgspec.json.Decoder(_Head).decode


class Bodies:
    """Counts the bytes that are held for all requests together."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.held = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        """Read the whole body. The caller must `release` it."""
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise RefusalError(415, "unsupported_encoding", "send the body uncompressed")
        self._check(request.content_length or 0, 0)
        chunks: list[bytes] = []
        size = 0
        try:
            if request.content.is_eof():  # nearly always, and a timer costs more than the rest of this
                body = request.content.read_nowait()
                self._check(len(body), 0)
            else:
                async with asyncio.timeout(self._limits.body_seconds):
                    while chunk := await request.content.readany():
                        self._check(size + len(chunk), size)
                        chunks.append(chunk)
                        size, self.held = size + len(chunk), self.held + len(chunk)
                body = b"".join(chunks)
        except TimeoutError:
            what = f"a request's body must arrive within {self._limits.body_seconds:g} s"
            raise RefusalError(408, "request_timeout", what) from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise RefusalError(400, "invalid_http", "the body is not framed as its headers say") from None
        finally:
            self.held -= size
        body = body.removeprefix(codecs.BOM_UTF8)
        self.held += len(body)
        return body

    def release(self, body: bytes) -> None:
        self.held -= len(body)

    def _check(self, size: int, counted: int) -> None:
        if size > self._limits.body_bytes:
            raise RefusalError(413, "request_too_large", f"a body may be at most {self._limits.body_bytes:,} bytes")
        if self.held + size - counted > self._limits.held_bytes:
            raise RefusalError(429, "gateway_full", "the gateway holds too many large requests; try again shortly")


def model_of(body: bytes) -> str | None:
    try:
        return _head(body).model
    except msgspec.ValidationError:
        raise RefusalError(400, "invalid_request", "the body must be a JSON object, and its model a string") from None
    except msgspec.DecodeError as error:
        why = "a string holds half of a surrogate pair" if _HALF_A_PAIR.search(body) else error
        raise RefusalError(400, "invalid_json", f"the body is not valid JSON ({why})") from None
    except UnicodeDecodeError:
        raise RefusalError(400, "invalid_json", "the body is not UTF-8") from None
    except RecursionError:
        raise RefusalError(400, "invalid_json", "the body is nested too deeply") from None


def _fields(body: bytes) -> dict[str, msgspec.Raw]:
    numbers = count(1)

    def counted(_: type, name: str) -> _Name:
        if next(numbers) > MAX_FIELDS:
            raise RefusalError(400, "invalid_request", f"a body may have at most {MAX_FIELDS:,} fields")
        return _Name(name)

    fields = msgspec.json.decode(body, type=dict[_Name, msgspec.Raw], dec_hook=counted)
    return {str(name): value for name, value in fields.items()}


def with_fields(body: bytes, fields: Mapping[str, Any]) -> bytes:
    """Set some fields. Every other value keeps its bytes, so no number is rounded and no field is lost."""
    try:
        return msgspec.json.encode(_fields(body) | dict(fields))
    except (ValueError, RecursionError):
        raise RefusalError(400, "invalid_json", "the body is not valid JSON in UTF-8") from None
