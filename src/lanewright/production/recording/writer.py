"""The process that stores what the gateway sends down a pipe.

It is a process so that neither a slow disk nor parsing holds up a request, and so that what the pipe holds is still
stored when `serve` is killed. For each batch that it cannot store, it prints how many requests that was, and why.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from lanewright import paths
from lanewright.errors import LanewrightError, plain_errors
from lanewright.files import lock
from lanewright.redact import without_issued_keys
from lanewright.store.traffic.store import FOLDER, Bounds, Request, open_traffic

LENGTH = struct.Struct("<I")  # before each frame, which is MessagePack of a lane, a time, a route and a body
SPARE_BYTES = 100 << 20  # of the disk are left to production's own history and logs
_READ_BYTES = 1 << 20
_BATCH_SECONDS = 0.02  # a commit for each of many quick requests would cost more than forwarding them
_EXPIRY_SECONDS = 60
# Some clients put these in the body, and the Responses and Messages APIs take them for each MCP server.
_CREDENTIALS = frozenset(("api_key", "apiKey", "authorization", "authorization_token", "headers", "extra_headers"))

_decode_frame = msgspec.msgpack.Decoder(tuple[str, float, str, bytes]).decode


def _batches() -> Iterator[list[bytes]]:
    """Yield the frames that have come, and nothing now and then while none does, until the pipe closes."""
    pending = bytearray()
    while True:
        if not select.select([0], [], [], _EXPIRY_SECONDS)[0]:
            yield []
            continue
        if not (data := os.read(0, _READ_BYTES)):
            return
        pending += data
        if frames := _take_frames(pending):
            yield frames
        if not pending and len(data) < _READ_BYTES / 16:
            time.sleep(_BATCH_SECONDS)


def _take_frames(pending: bytearray) -> list[bytes]:
    frames, start = [], 0
    while (after_length := start + LENGTH.size) <= len(pending):
        if (end := after_length + LENGTH.unpack_from(pending, start)[0]) > len(pending):
            break
        frames.append(bytes(pending[after_length:end]))
        start = end
    del pending[:start]
    return frames


def _requests(frames: list[bytes]) -> Iterator[Request]:
    for lane, arrived, route, body in map(_decode_frame, frames):
        try:
            yield Request(lane, arrived, route, _without_credentials(msgspec.json.decode(without_issued_keys(body))))
        except (ValueError, RecursionError):  # the gateway reads only the model's name, so this got past it
            _report(1, "a request is not valid JSON")


def _without_credentials(body: dict[str, Any]) -> dict[str, Any]:
    def cleaned(value: Any) -> Any:
        return {key: value[key] for key in value if key not in _CREDENTIALS} if isinstance(value, dict) else value

    lists = (name for name in ("tools", "mcp_servers") if isinstance(body.get(name), list))
    return dict(cleaned(body)) | {name: [*map(cleaned, body[name])] for name in lists}


def _report(lost: int, why: str) -> None:
    with suppress(OSError):  # `serve` has been killed
        os.write(1, f"{lost} {' '.join(why.split())}\n".encode(errors="replace"))


def _store_until_closed(batches: Iterator[list[bytes]], bounds: Bounds, in_hand: list[bytes]) -> None:
    """`in_hand` holds the frames that are read and not yet stored, for the caller to count if this fails."""
    folder, next_expiry = paths.private_folder(FOLDER), 0.0
    with lock(folder, shared=True), open_traffic() as traffic:
        while True:
            if shutil.disk_usage(folder).free < SPARE_BYTES and in_hand:
                _report(len(in_hand), "the disk is nearly full")
            else:
                traffic.add(_requests(in_hand), bounds)
            in_hand.clear()
            if time.monotonic() > next_expiry:
                next_expiry = time.monotonic() + _EXPIRY_SECONDS
                traffic.expire()
            if (frames := next(batches, None)) is None:
                return
            in_hand += frames


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):  # systemd sends them to every process; the pipe's end stops this one
        signal.signal(number, signal.SIG_IGN)
    os.setpgid(0, 0)  # out of the reach of Ctrl-C, and of a kill of the whole group
    os.nice(10)  # the gateway and the engines come first
    bounds, batches = Bounds(*map(float, sys.argv[1:])), _batches()
    in_hand: list[bytes] | None = []
    while in_hand is not None:
        try:
            with plain_errors():
                _store_until_closed(batches, bounds, in_hand)
            return
        except LanewrightError as error:
            _report(len(in_hand), str(error))
            in_hand = next(batches, None)


if __name__ == "__main__":
    main()
