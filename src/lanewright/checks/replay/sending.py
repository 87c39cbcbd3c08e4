"""Send one of the user's requests on its own route."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random
from typing import Any

from lanewright.checks.tools.routes import ROUTES, exchange
from lanewright.client import CHAT, COMPLETIONS, Client, GarbledError, RefusedError, UnreachableError
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.workloads.logs.other_routes import INFILL, NATIVE_COMPLETION
from lanewright.workloads.workload import Sample

UNREADABLE = "reply does not parse"


def _read_native(events: list[dict[str, Any]], stream: bool) -> Completion:
    last = events[-1]
    reply = Completion(content="".join(event["content"] for event in events))
    if last.get("stop"):
        reply.finish_reason = "length" if last.get("stop_type") == "limit" else "stop"
        reply.prompt_tokens, reply.output_tokens = int(last["tokens_evaluated"]), int(last["tokens_predicted"])
        reply.cached_tokens = (last.get("timings") or {}).get("cache_n")
    return reply


_READERS = {INFILL: _read_native, NATIVE_COMPLETION: _read_native} | {each.path: each.read for each in ROUTES}


@dataclass(frozen=True)
class Routed:
    """A request, and the route whose format it has."""

    path: str
    body: dict[str, Any]

    async def send(self, client: Client, stream: bool) -> Completion:
        try:
            return await exchange(client, self.path, _READERS.get(self.path), self.body, stream)
        except GarbledError:  # its message may quote the reply
            raise GarbledError(f"the reply from {self.path} does not follow the protocol") from None


async def attempt(server: Server, request: Routed, stream: bool) -> Completion | Sample:
    """Return the reply, or else that it was `refused` or is `wrong`. An error's message may quote the user's text."""
    try:
        return await request.send(server.client, stream)
    except RefusedError as error:
        # A gateway may keep a route from a key that is good for chats.
        if request.path in (CHAT, COMPLETIONS) or error.status not in (401, 403):
            await server.check_alive_after(error)
        return {"wrong": UNREADABLE} if error.unparsed else {"refused": error.status}
    except (GarbledError, UnreachableError):
        await server.ping()  # a parser that raises in mid-stream breaks the connection, as a death does
        return {"wrong": UNREADABLE}


def salt(seed: str) -> str:
    return f"[{Random(seed).randrange(10**6):06}] "
