"""A server that answers OpenAI requests at once, so that a client or a proxy in front of it is what gets measured.

It is no engine, and no figure from it is an engine's.

    python benchmarks/fast_server.py PORT [SECONDS_BETWEEN_TOKENS]
"""

from __future__ import annotations

import asyncio
import json
import sys

from aiohttp import web

MODEL = "fast"


def _choice(chat: bool, stream: bool, text: str, finish: str | None) -> dict:
    content = {"delta" if stream else "message": {"role": "assistant", "content": text}} if chat else {"text": text}
    return {"index": 0, "finish_reason": finish, **content}


def application(pause: float = 0) -> web.Application:
    async def generate(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        chat, stream = "messages" in body, bool(body.get("stream"))
        tokens = body.get("max_tokens") or body.get("max_completion_tokens") or 16
        kind = "text_completion" if not chat else "chat.completion.chunk" if stream else "chat.completion"
        head = {"id": "fast-1", "object": kind, "created": 0, "model": MODEL}
        usage = {"prompt_tokens": 16, "completion_tokens": tokens, "total_tokens": 16 + tokens}
        if not stream:
            choice = _choice(chat, False, " word" * tokens, "length")
            return web.json_response(head | {"choices": [choice], "usage": usage})
        events = [head | {"choices": [_choice(chat, True, " word", None)]}] * (tokens - 1)
        events += [head | {"choices": [_choice(chat, True, " word", "length")]}, head | {"choices": [], "usage": usage}]
        lines = [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n"]
        if not pause:
            return web.Response(body=b"".join(lines), content_type="text/event-stream")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for line in lines:
            await response.write(line)
            await asyncio.sleep(pause)
        return response

    async def models(_: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    app = web.Application()
    app.add_routes([web.post(path, generate) for path in ("/v1/completions", "/v1/chat/completions")])
    app.add_routes([web.get(path, models) for path in ("/v1/models", "/health")])
    return app


if __name__ == "__main__":
    port, pause = int(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 0
    web.run_app(application(pause), host="127.0.0.1", port=port, access_log=None, print=None, backlog=4096)
