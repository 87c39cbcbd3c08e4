"""Requests as data, so that the same ones can go to two servers, or into a snapshot and to a later server."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

# What a check measured in one trial on one server, as JSON. A sample with a "fault" cannot be compared. With no
# baseline, it is a failure only if it is also marked "broken"; otherwise the server may just lack what the check needs.
# A field whose name starts with an underscore holds the user's own text, and is never stored.
Sample = dict[str, Any]

# The tokens that the longest prompt leaves free for a question and its reply.
HEADROOM = 64


class TrialRequest(BaseModel, frozen=True):
    """One request of a workload."""

    body: dict[str, Any]  # in OpenAI's format, without the model
    prefix_letters: int = 0  # how much of the workload's text goes before the body's prompt
    notes: dict[str, Any] = {}  # what the check needs to score the reply


class Workload(BaseModel, frozen=True):
    """The requests of one trial."""

    requests: list[TrialRequest] = []
    text: str = ""  # a long text that the prompts start with, held only once
    sizes: dict[str, int] = {}  # for a check that builds its prompts with each server's own tokenizer

    def body(self, request: TrialRequest) -> dict[str, Any]:
        if not request.prefix_letters:
            return request.body
        return request.body | {"prompt": self.text[: request.prefix_letters] + request.body.get("prompt", "")}

    def bodies(self) -> Iterator[dict[str, Any]]:
        return map(self.body, self.requests)

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]


class Trial(BaseModel, frozen=True):
    """A workload, and what one server made of it."""

    workload: Workload
    sample: Sample


@dataclass(frozen=True)
class Sizes:
    """Prompt lengths in tokens. They are fixed before the first sample, and are the same on both sides."""

    depth_tokens: int = 0  # the longest prompt of the quality and speed checks
    prefix_tokens: int = 0  # of a typical turn, as are the next two
    new_tokens: int = 0
    output_tokens: int = 0
    recall_depth_tokens: int | None = None
    prefix_spread_tokens: int = 0  # a turn's prefix is up to this much longer than prefix_tokens

    def prefix_of(self, trial: int) -> int:
        """Return the prefix length for a timed trial.

        A prefix cache keeps only whole blocks, so at any one length a side may prefill nothing again, or most of a
        block. Reversing the bits of the trial's number spreads each four or eight trials evenly over a block.
        """
        fraction = int(f"{trial % 256:08b}"[::-1], 2) / 256
        return self.prefix_tokens + int(fraction * self.prefix_spread_tokens)
