"""A chat that remembers, on any OpenAI-compatible server. Each line of input is one turn.

    python examples/journal_chat.py http://localhost:8080/v1 ./memory

Set OPENAI_API_KEY if the server wants one. go/journal/examples/chat is the same in Go, and can continue the same life.
"""

import argparse
import json
import os
import sys
import urllib.request

from lanewright.journal import Journal, JournalError, Tail

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--budget", type=int, default=2000, help="tokens of memory in the prompt")
parser.add_argument("--model", help="the server's first, if not given")
parser.add_argument("url")
parser.add_argument("folder")
options = parser.parse_args()


def call(route, body=None):
    request = urllib.request.Request(options.url.rstrip("/") + route, body and json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    if key := os.environ.get("OPENAI_API_KEY", "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {key}")
    with urllib.request.urlopen(request, timeout=600) as response:
        return json.load(response)


def ask(messages, temperature, max_tokens):
    options.model = options.model or call("/models")["data"][0]["id"]
    body = {"model": options.model, "messages": messages, "temperature": temperature, "max_tokens": max_tokens}
    reply = call("/chat/completions", body)
    return reply["choices"][0]["message"].get("content") or "", reply["usage"]


def turn(journal, line):
    tail = Tail(turns=[("User", line)], memories=journal.reminisce(line))
    answer, usage = ask(journal.messages(tail), 0.7, 120)
    journal.observe(usage["prompt_tokens"], tail)
    journal.append([*tail.turns, ("Ego", answer.strip())])
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", "unknown")
    print(f"{answer}\n[cached: {cached} of {usage['prompt_tokens']} tokens]", flush=True)
    if dream := journal.dream(lambda asked: ask(asked.messages, asked.temperature, asked.max_tokens)[0], fallback=True):
        print(f"[dreamt of {dream.dropped} epochs: {dream.identity}]", flush=True)


try:
    with Journal("Ego", options.budget, path=options.folder) as journal:
        for line in filter(None, map(str.strip, sys.stdin)):
            turn(journal, line)
except JournalError as error:
    sys.exit(str(error))
except OSError as error:
    sys.exit(f"the server failed ({error}); check its URL, which ends in /v1")
