"""A scripted OpenAI server for psyches, in a thread of the test's own process.

    with Stage() as stage:
        stage.script = lambda asked: Stall() if asked.voice == "Ego" else None
        ...  # psyche run --url {stage.url}
        assert stage.stalled.wait(60)

A script returns a reply's text, a Stall, a Refuse, a Die, or None for a sound reply that nobody has given before.
"""

import json
import random
import re
import select
import threading
import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_LETTERS_PER_TOKEN = 4
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


@dataclass
class Stall:
    """Streams its text, and then waits for the client to leave or for `Stage.release`."""

    text: str = "I was about to say"


@dataclass
class Die:
    """Streams its text, and drops the connection."""

    text: str = "I was about"


@dataclass
class Refuse:
    status: int = 500
    message: str = "out of memory"


class Asked:
    def __init__(self, body, headers):
        self.body, self.headers = body, headers
        self.text = "".join(f"<{each['role']}>{each['content']}\n" for each in body["messages"])
        mind = re.match(r"<system>(.+?)'s (.+?) is who you are", self.text)
        self.life, self.voice = mind.groups() if mind else ("", "")
        self.purpose = "judge" if not mind else "narration" if self.voice == "Narrator" else "turn"
        if "IDENTITY:" in self.text.rpartition("## Now")[2]:
            self.purpose = "dream"
        numbers = re.findall(r"## Epoch (\d+)", self.text)
        self.epoch = int(numbers[-1]) + (self.purpose == "narration") if numbers else 0  # a seeded past counts
        self.memories = self.text.partition("## Memories")[2].partition("## Now")[0]
        self.reply = None
        self.cancelled = False  # the client left during a Stall


class Stage:
    def __init__(self, *, context=8192):
        self.script = lambda asked: None
        self.models = [{"id": "stage", "max_model_len": context}]
        self.pages = {}  # more to GET, by path
        self.caching = True
        self.reports_cached = True
        self.pace = 0.0  # seconds between words
        self.requests = []
        self.stalled = threading.Event()
        self.release = threading.Event()
        self._prompts = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stage = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def asked(self, **facts):
        """The requests that have these attributes, such as life="Ash" or purpose="dream"."""
        return [each for each in self.requests if all(getattr(each, name) == facts[name] for name in facts)]

    def usage(self, asked, reply):
        """Cached is the longest start that the prompt shares with any earlier prompt and its reply."""
        shared = max((_common(asked.text, earlier) for earlier in self._prompts), default=0) * self.caching
        self._prompts.append(f"{asked.text}<assistant>{reply}")
        usage = {"prompt_tokens": len(asked.text) // _LETTERS_PER_TOKEN, "completion_tokens": len(reply.split())}
        details = {"prompt_tokens_details": {"cached_tokens": shared // _LETTERS_PER_TOKEN}}
        return usage | (details if self.reports_cached else {})


def _common(one, other):
    return bisect_left(range(len(one)), True, key=lambda end: one[: end + 1] != other[: end + 1])


def usual_reply(asked):
    """Made-up words that depend on the prompt alone, so that two lives with one prompt say the same."""
    rng = random.Random(asked.text)
    a, b, c, d = ("".join(rng.choices(_SYLLABLES, k=4)) for _ in range(4))
    if asked.purpose == "dream":
        first = re.search(r"Epochs (\d+) to", asked.text.rpartition("## Now")[2])[1]
        event = re.search(rf"## Epoch {first}\n(?:\w+: |<assistant>)(.*)", asked.text)[1]
        line = f"- Epoch {first}: {' '.join(event.split()[:2])} was noted."
        return f"IDENTITY: I am {asked.voice}, and have become {a}, {b} and {c}.\nLEDGER:\n{line}"
    return {
        "narration": f"A {a} {b} passes {c} {d}.",
        "turn": f"I, the {asked.voice} of {asked.life}, notice {a} and {b}.",
        "judge": "yes",
    }[asked.purpose]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def _json(self, status, document):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(document).encode())

    def _event(self, **event):
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def do_GET(self):
        stage = self.server.stage
        page = {"/v1/models": {"data": stage.models}, **stage.pages}.get(self.path)
        self._json(*((404, {"error": "no such page"}) if page is None else (200, page)))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self._json(404, {"error": "no such page"})
            return
        self.server.stage.requests.append(asked := Asked(body, dict(self.headers)))
        with suppress(ConnectionError):
            self._answer(self.server.stage, asked)

    def _answer(self, stage, asked):
        step = stage.script(asked)
        if isinstance(step, Refuse):
            self._json(step.status, {"error": {"message": step.message}})
            return
        text = usual_reply(asked) if step is None else step if isinstance(step, str) else step.text
        words = re.findall(r"\s*\S+", text)
        said = words[: asked.body["max_tokens"]]
        asked.reply = "".join(said)
        usage = stage.usage(asked, asked.reply)
        self._begin(200, "text/event-stream")
        for piece in said if stage.pace else [asked.reply]:
            self._event(choices=[{"delta": {"content": piece}}])
            time.sleep(stage.pace)
        if isinstance(step, Die) or (isinstance(step, Stall) and self._is_left(stage, asked)):
            return
        self._event(choices=[{"delta": {}, "finish_reason": "stop" if said == words else "length"}], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _is_left(self, stage, asked):
        stage.stalled.set()
        while not (asked.cancelled or stage.release.is_set()):
            asked.cancelled = bool(select.select([self.connection], [], [], 0.01)[0])
        return asked.cancelled
