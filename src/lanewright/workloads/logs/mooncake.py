"""Mooncake traces, which hold times, lengths and hashes of prefix blocks. The text is made up to match."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs.bodies import COMPLETIONS, UnusableError
from lanewright.workloads.logs.reader import Reader

MAX_TOKENS = 30_000_000  # about 120 MB of text
_BLOCK_TOKENS = 512
# Each is one token, with its space, in the tokenizers of common models.
_WORDS = (
    "the of and to in is it on as at by we he be or an if so no up do go my me us was for are but not you all can had "
    "her one our out day get has him his how man new now old see two way who its let put say she too use may any off "
    "end set"
).split()
_WORD_OF_BYTE = [f" {_WORDS[byte % len(_WORDS)]}" for byte in range(256)]


class Mooncake(Reader):
    name = "Mooncake"

    def __init__(self) -> None:
        self._tokens = 0

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        return "input_length" in record and not record.keys() & {"messages", "prompt", "body", "request"}

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        tokens, output_tokens = (_length(record, name) for name in ("input_length", "output_length"))
        arrived = record["timestamp"] / 1000 if "timestamp" in record else None
        self._tokens += tokens
        if self._tokens > MAX_TOKENS:
            raise UnusableError(f"text is made for only the first {MAX_TOKENS:,} tokens of a trace")
        prompt = _prompt(tokens, record.get("hash_ids") or [], f"after {self._tokens}")
        body = {"prompt": prompt, "max_tokens": output_tokens, "ignore_eos": True}
        yield LoggedRequest(where, COMPLETIONS, body, arrived, timing_only=True)


def _length(record: dict[str, Any], name: str) -> int:
    length = record.get(name)
    if not isinstance(length, int | float) or length % 1 or not 0 < length <= MAX_TOKENS:
        raise UnusableError(f"{name} is not a whole number from 1 to {MAX_TOKENS:,}")
    return int(length)


def _prompt(tokens: int, hashes: list[Any], own_seed: str) -> str:
    """Give equal hashes equal text. What the hashes do not cover is shared with no other prompt."""
    # Other traces in this format have smaller blocks, which the number of hashes shows.
    block = min(_BLOCK_TOKENS, 1 << ((tokens - 1) // max(len(hashes), 1)).bit_length())
    picks = b"".join(_picks(str(each), block) for each in hashes[:tokens])[:tokens]
    return "".join([_WORD_OF_BYTE[byte] for byte in picks + _picks(own_seed, tokens - len(picks))])


def _picks(seed: str, count: int) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(count)
