"""Put the cases to one server, with as few requests as it takes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lanewright.checks.tools.cases import AUTO, CASES, DEEP, FORCED_IF_NEED_BE, OPENING, REQUIRED, Case, Wording
from lanewright.checks.tools.replies import Kind, Outcome, outcome_of
from lanewright.checks.tools.routes import CHAT_ROUTE, ROUTES, Ask, Route
from lanewright.client import GarbledError, RefusedError, UnreachableError
from lanewright.completion import Completion
from lanewright.servers import thinking
from lanewright.servers.server import Server
from lanewright.workloads.prose import unrepeated

# A gateway may keep a route from a key that is good for chats.
_NO_SUCH_ROUTE = (401, 403, 404, 405, 501)
_GLANCE_TOKENS = 4
_MOST_AROUND = 1024  # tokens that a template may add for one tool


class Cell(NamedTuple):
    """A case on one route, streamed or not."""

    case: str
    route: str
    stream: bool

    def __str__(self) -> str:
        return "streamed " * self.stream + f"{self.case} on {self.route}"


class Try(NamedTuple):
    """What came of one wording in one cell."""

    cell: Cell
    wording: int
    kind: Kind
    fault: str = ""


def works(tries: Sequence[Try]) -> bool:
    """Return whether most of these tries are right. One on which the thinking never ends shows nothing."""
    answered = [each.kind == "right" for each in tries if each.kind != "thinking"]
    return sum(answered) > len(answered) / 2


@dataclass
class Asker:
    """Asks one server. A cell gets one wording if that is answered rightly, and otherwise all of them."""

    server: Server
    only: Collection[Cell] | None = None  # these cells alone, each in every wording
    thinks: bool = False  # whether a reply has needed room for thinking
    preamble: str = ""  # goes before each question
    tries: list[Try] = field(default_factory=list)
    _unserved: set[str] = field(default_factory=set)

    async def ask_all(self) -> None:
        if await self._ignores_tools():
            return
        opening = {case.name: await self._ask_cell(case, CHAT_ROUTE, False, 0) for case in OPENING}
        if self.only is None and not any(map(works, opening.values())):
            return
        needs_force = self.only is None and not works(opening[AUTO.name])
        for case in CASES:
            if case not in FORCED_IF_NEED_BE:
                await self._ask_case(case, opening.get(case.name))
                continue
            first = [] if needs_force else await self._ask_case(case)
            if not (works(first) or any(each.kind in ("moot", "thinking") for each in first)):
                await self._ask_case(case.forced)

    async def ask_deep(self, routes: Sequence[Route], tokens: int, forced: bool) -> int:
        """Ask at the end of a prompt of at most this length, which every route shares. Return its length."""
        server, case = self.server, replace(DEEP, choice="required") if forced else DEEP
        used = await self._prompt_tokens(case) or min(_MOST_AROUND, tokens // 2)
        words = await server.fit(unrepeated(f"{server.salt}tools", tokens), tokens - used, slack=tokens // 500)
        self.preamble = "".join(words) + "\n\n"
        for turn, route in enumerate(routes):
            tries = await self._ask_cell(case, route, True, turn)
            if tries and not works(tries):
                break
        return used + await server.count(self.preamble)

    async def _ask_case(self, case: Case, first: list[Try] | None = None) -> list[Try]:
        """Return the tries of the first cell. If that does not work, the others would only repeat it."""
        if first is None:
            first = await self._ask_cell(case, CHAT_ROUTE, False, 0)
        if not first or works(first) or first[0].kind == "refused":
            others = [(route, stream) for route in ROUTES for stream in (False, True)][1:]
            for turn, (route, stream) in enumerate(others, 1):
                await self._ask_cell(case, route, stream, turn)
        return first

    async def _prompt_tokens(self, case: Case) -> int:
        """Return what the template, the tools and the question take, or 0 if the server does not say."""
        ask = Ask(case, case.wordings[0], case.max_tokens)
        try:
            return (await CHAT_ROUTE.send(self.server.client, ask, False, self.server.no_thinking)).prompt_tokens
        except RefusedError as error:
            await self.server.check_alive_after(error)
            return 0

    async def _ignores_tools(self) -> bool:
        """Return whether the template drops the tools and no call is forced either, which a few tokens show."""
        ask, client = Ask(REQUIRED, REQUIRED.wordings[0], _GLANCE_TOKENS), self.server.client
        try:
            forced = await CHAT_ROUTE.send(client, ask, False, {})
            if forced.tool_calls or forced.reasoning or not forced.content.lstrip()[:1].isalpha():
                return False
            plain = await client.chat([{"role": "user", "content": ask.wording.question}], 1)
        except RefusedError as error:
            await self.server.check_alive_after(error)
            return False
        if not plain.prompt_tokens or forced.prompt_tokens != plain.prompt_tokens:
            return False
        fault = "the chat template leaves the tools out, and the reply has no parsed call"
        self.tries += [Try(Cell(case.name, CHAT_ROUTE.path, False), 0, "refused", fault) for case in OPENING]
        return True

    async def _ask_cell(self, case: Case, route: Route, stream: bool, turn: int) -> list[Try]:
        """Each cell of a case starts with another wording, so that together they show how steady the model is."""
        cell, count = Cell(case.name, route.path, stream), len(case.wordings)
        if route.path in self._unserved or (self.only is not None and cell not in self.only):
            return []
        tries: list[Try] = []
        for number in ((turn + step) % count for step in range(count)):
            tries.append(Try(cell, number, *await self._outcome(case, case.wordings[number], route, stream)))
            if tries[-1].kind == "unserved":
                self._unserved.add(route.path)
            is_settled = tries[-1].kind in ("unserved", "moot")
            if is_settled or (self.only is None and works(tries) and tries[-1].kind == "right"):
                break
        self.tries += tries
        return tries

    async def _outcome(self, case: Case, wording: Wording, route: Route, stream: bool) -> Outcome:
        ask = Ask(case, replace(wording, question=self.preamble + wording.question), case.max_tokens)
        try:
            return outcome_of(ask, await self._finished(ask, route, stream))
        except RefusedError as error:
            return await self._outcome_of_refusal(error, route)
        except (GarbledError, UnreachableError) as error:
            await self.server.ping()  # a parser that raises in mid-stream breaks the connection, as a death does
            return Outcome("broken", error.what)

    async def _outcome_of_refusal(self, error: RefusedError, route: Route) -> Outcome:
        if route is not CHAT_ROUTE and error.status in _NO_SUCH_ROUTE:
            return Outcome("unserved", f"the route is not served ({error.status})")
        await self.server.check_alive_after(error)
        if error.status == 400 and "context" in error.body and not self.preamble:
            return Outcome("moot", "the context is too short for this")
        return Outcome("broken" if error.unparsed else "refused", f"the request is refused: {error.what}")

    async def _finished(self, ask: Ask, route: Route, stream: bool) -> Completion:
        """Return the reply, with room to think. A model that will not finish thinking is asked with thinking off."""
        switch = {None: {}, False: thinking.SWITCHED_OFF, True: thinking.SWITCHED_ON}[ask.case.thinking]
        reply = await self._with_room(ask, route, stream, {} if self.server.is_generic else switch)
        if thinking.is_unfinished(reply) and ask.case.thinking is None and self.server.no_thinking:
            return await self._with_room(ask, route, stream, self.server.no_thinking)
        return reply

    async def _with_room(self, ask: Ask, route: Route, stream: bool, options: dict[str, Any]) -> Completion:
        server = self.server
        reply = await route.send(server.client, ask, stream, options)
        if reply.finish_reason != "length":
            return reply
        if not (thinking.shows_thinking(reply) or (not reply.tool_calls and await server.thinks_in_content())):
            return reply
        self.thinks = True
        if (room := server.thinking_room(reply.prompt_tokens)) > ask.max_tokens:
            reply = await route.send(server.client, replace(ask, max_tokens=room), stream, options)
        if reply.finish_reason == "length" and not (reply.reasoning or thinking.has_closing_tag(reply)):
            return replace(reply, reasoning=reply.content, content="")  # as a reasoning parser would give it
        return reply
