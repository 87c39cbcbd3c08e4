"""Ask a server as clients do, with no sampler fields, and note what its replies show."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lanewright.client import RefusedError
from lanewright.completion import Completion
from lanewright.servers import thinking
from lanewright.servers.server import Server
from lanewright.stats.picks import pick_of
from lanewright.workloads.workload import Sample

USUAL_REPLY_TOKENS = 512
_PROMPT_ROOM = 128
_ENDING_TOKENS = 256
_LOGPROBS = 20
_LETTERS_KEPT = 400
_LIMIT_SETTING = re.compile(r"^(-n|--(n[-_])?predict)(=|$)|N_PREDICT|max_new_tokens")
_LIMIT_LOGGED = r"sampling param.*max_tokens"  # vLLM also takes one from the model's generation_config.json


class Asker:
    """Sends one server's requests in the richest form that it takes: chats, and with log-probabilities."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.chats, self._logprobs = True, True

    async def find_form(self) -> RefusedError | None:
        """Return the refusal, if it takes no form at all. A base model has no chat template."""
        refusal = None
        for self.chats, self._logprobs in ((True, True), (True, False), (False, True), (False, False)):
            try:
                await self._server.client.generate(self._request("Hello there", {"max_tokens": 1, "seed": 0}))
            except RefusedError as error:
                if not error.unparsed:
                    await self._server.check_alive_after(error)
                    refusal = refusal or error
                    continue
            return None
        return refusal

    async def whole(self, question: str, options: Mapping[str, Any]) -> Sample:
        """Return a reply that is read to its end, with room for any thinking."""
        fields = self._request(question, options)
        del fields["messages"]
        reply = await self._server.answer_with_thinking(question, **fields)
        answer = thinking.final_answer(reply)
        thought = round(reply.output_tokens * (1 - len(answer) / len(reply.text))) if reply.text else 0
        return _noted(reply, len(reply.tokens)) | {
            "reply_tokens": reply.output_tokens - thought,
            "thinking_tokens": thought,
            "ended": None if thinking.is_unfinished(reply) else reply.finish_reason != "length",
        }

    async def opening(self, task: str, options: Mapping[str, Any]) -> Sample:
        reply = await self._server.client.generate(self._request(task, options))
        return _noted(reply, len(reply.tokens))

    async def unlimited(self, task: str, options: Mapping[str, Any], tokens: int) -> Sample:
        """Return the opening of a reply that is asked for with no limit, and `cut_at` if the server set one."""
        reply = await self._read(self._request(task, options), tokens)
        is_cut = reply.finish_reason == "length" and 0 < reply.output_tokens < tokens
        return _noted(reply, tokens) | ({"cut_at": reply.output_tokens} if is_cut else {})

    async def distant_limit(self, task: str) -> int | None:
        """Return where the server cuts a reply of a usual length, if it does."""
        server = self._server
        tokens = min(USUAL_REPLY_TOKENS, server.context - _PROMPT_ROOM) if server.context else USUAL_REPLY_TOKENS
        reply = await self.unlimited(task, {"seed": 0, **server.exact_length}, tokens)
        return reply.get("cut_at")

    async def ends_when_greedy(self, question: str) -> bool:
        return (await self._server.answer(question, _ENDING_TOKENS)).finish_reason != "length"

    def _request(self, text: str, options: Mapping[str, Any]) -> dict[str, Any]:
        if self.chats:
            said: dict[str, Any] = {"messages": [{"role": "user", "content": text}]}
            logprobs: dict[str, Any] = {"logprobs": True, "top_logprobs": _LOGPROBS}
        else:
            said, logprobs = {"prompt": f"{text}\n\n"}, {"logprobs": _LOGPROBS}
        return {**said, "temperature": None, **(logprobs if self._logprobs else {}), **options}

    async def _read(self, request: Mapping[str, Any], pieces: int) -> Completion:
        """Stream a reply, and hang up after so many pieces: nothing else would stop one that never ends."""
        reply = Completion()
        reading = asyncio.create_task(self._server.client.generate(request, stream=True, into=reply))
        try:
            while not reading.done() and len(reply.arrivals) < pieces:
                await asyncio.wait([reading], timeout=0.01)
            if reading.done():
                reading.result()
        finally:
            if reading.cancel():
                await asyncio.wait([reading])
                with suppress(asyncio.CancelledError):
                    reading.exception()
        return reply


def may_limit_replies(server: Server) -> bool:
    """Return whether its command or its log speaks of a limit. No page shows one, and a long reply takes time."""
    launch = server.launch
    words = [*launch.argv(0), *launch.env] if launch else []
    return any(map(_LIMIT_SETTING.search, words)) or server.read_log().first(_LIMIT_LOGGED) is not None


def _noted(reply: Completion, tokens: int) -> Sample:
    picks = (pick_of(token.logprob, list(token.top.values())) for token in reply.tokens[:tokens])
    # A stream that was hung up on may end in half a character.
    text = reply.text[:_LETTERS_KEPT].encode(errors="replace").decode()
    return {"text": text, "picks": [[pick.surprise, pick.rivals] for pick in picks if pick]}
