"""Reword an error for a page, whose reader has fields and buttons, and no options or files.

It works on the finished text, since a run stores only that as the cause of its stopping.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress

# A server's reply is cut at a few hundred characters, so it may lack its closing bracket.
_REPLY = re.compile(r"/\S* answered (?P<status>\d{3}): (?P<body>[{\[<](?:.*[}\]>]|.*?))(?=; |$)")
_MESSAGE = re.compile(r'"(?:message|detail|error)": ?"((?:[^"\\]|\\.)*)')
_ON_A_PAGE = {
    r"^--[\w-]+: ": "",
    r"^names\.0\b": "Name",
    r"^names\.1\b": "Second name",
    r"^opening: an event": "the opening",
    r"^an event has 0 characters.*": "write what happens first",
    r"^no psyche run matches .*": "there is no such run; it may have been deleted",
    r"^('.*') is not a lane file, .*": r"the lane \1 is not being served; start it with `lanewright serve`",
    r"`lanewright psyche stop` ends it": "press Stop to end it",
    r"add --pair": "tick “A pair”",
    r"(start with --budget-tokens \d+|lower reply_tokens in a cast file|raise --timeout), or ": "",
    r"name the variable that holds its API key .*": "it needs an API key, so start the Observatory with --api-key-env",
    r"the warm share": "the share of cache hits",
    r"`([^`]*)`": r"“\1”",
}
_FIRST_WORD = re.compile(r"^[a-z]+(?=[ ,]|$)")  # and not an address, a path or a lane's name


def for_page(text: str) -> str:
    text = _REPLY.sub(_server_said, text)
    for terminal, page in _ON_A_PAGE.items():
        text = re.sub(terminal, page, text)
    sentences = (_FIRST_WORD.sub(lambda word: word[0].capitalize(), part) for part in text.split("; "))
    return " ".join(sentence if sentence.endswith(("?", ".", ".”")) else f"{sentence}." for sentence in sentences)


def _server_said(reply: re.Match[str]) -> str:
    refusal = f"the server answered {reply['status']}"
    if message := _MESSAGE.search(reply["body"]):
        with suppress(ValueError):
            said = json.loads(f'"{message[1]}"')
            return f"{refusal}: “{said}”"
    return refusal
