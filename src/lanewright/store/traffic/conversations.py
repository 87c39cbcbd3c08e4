"""Tell which requests are turns of one conversation, and which conversations a full store gives up. No I/O."""

from __future__ import annotations

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

_LONGEST_GAP = 64  # messages between two turns; parallel tool calls add one each


class Conversation(NamedTuple):
    """What one conversation takes in the store."""

    id: int
    kind: Hashable  # those of one kind are alike, so a few can stand for the rest
    weight: float


def endings(lane: str, messages: Any) -> list[bytes]:
    """Digest the messages, and then each shorter start of them, which is what an earlier turn would have sent."""
    if not isinstance(messages, list):
        return []
    so_far, found = hashlib.sha256(lane.encode()), []
    for message in messages:
        so_far.update(msgspec.json.encode(_without_cache_marks(message)))
        found.append(so_far.digest()[:12])
    return found[: -_LONGEST_GAP - 1 : -1]


def _without_cache_marks(message: Any) -> Any:
    """Anthropic's clients mark the newest message for caching, and send it unmarked on the next turn."""
    if not (isinstance(message, dict) and isinstance(content := message.get("content"), list)):
        return message
    parts = [
        {key: value for key, value in part.items() if key != "cache_control"} if isinstance(part, dict) else part
        for part in content
    ]
    is_one_text = len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}
    return message | {"content": parts[0]["text"] if is_one_text else parts}


def in_order_of_eviction(conversations: Iterable[Conversation]) -> Iterator[Conversation]:
    """Yield a conversation of the kind that takes the most room, again and again.

    Within a kind the highest id goes first. Ids are random, so an old conversation is as likely to stay as a new one.
    """
    by_kind = defaultdict(list)
    for conversation in sorted(conversations, key=lambda each: each.id):
        by_kind[conversation.kind].append(conversation)
    kinds = [(-sum(each.weight for each in kind), at, kind) for at, kind in enumerate(by_kind.values())]
    heapq.heapify(kinds)
    while kinds:
        negative_weight, at, kind = heapq.heappop(kinds)
        yield (evicted := kind.pop())
        if kind:
            heapq.heappush(kinds, (negative_weight + evicted.weight, at, kind))
