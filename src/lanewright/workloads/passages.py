"""The passages on which two servers' answers are compared: the kinds of text that people send."""

from __future__ import annotations

import re
import tomllib
from functools import cache
from importlib import resources
from typing import Any

from lanewright.workloads.prose import paragraphs
from lanewright.workloads.workload import TrialRequest

_CONTEXT_BYTES = 160
_SCORED_BYTES = 60  # about 16 tokens of English
_WORD_START = re.compile(r"(?<=\S) (?=\S)")


@cache
def _texts() -> dict[str, list[Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("texts.toml").read_text(encoding="utf-8"))


def question(number: int) -> str:
    return str(_texts()["questions"][number])


def plain_passages(trial: int) -> list[TrialRequest]:
    """Return a passage each of prose, code, JSON and another language."""
    texts = ["".join(paragraphs()[trial]), *(_texts()[kind][trial] for kind in ("code", "json", "languages"))]
    return [_passage(f"\n\n{text.strip()}") for text in texts]


def chat_passages(trial: int) -> list[TrialRequest]:
    """Return a given reply to a question, and a question that each side answers itself."""
    chat = _texts()["chats"][trial]
    return [
        _passage(chat["assistant"].strip(), question=chat["user"]),
        TrialRequest(body={"question": question(trial)}),
    ]


def _passage(text: str, **fields: str) -> TrialRequest:
    context = _start(text, min(_CONTEXT_BYTES, len(text.encode()) - _SCORED_BYTES))
    return TrialRequest(body={"prompt": context, "text": _start(text[len(context) :], _SCORED_BYTES), **fields})


def _start(text: str, size: int) -> str:
    """Return about `size` bytes. They end between two words where they can, since most tokenizers cut there too."""
    start = text.encode()[:size].decode(errors="ignore")
    cuts = [found.start() for found in _WORD_START.finditer(text, len(start) // 2, len(start) + 2)]
    return text[: cuts[-1]] if cuts else start
