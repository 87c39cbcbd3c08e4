"""Choose how deep the probes go."""

from __future__ import annotations

from collections.abc import Sequence

from lanewright.checks.probes import warm_repeat
from lanewright.checks.probes.base import HEADROOM, Shape
from lanewright.engines.evidence import Capacity
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.servers.server import Target

_LEAST_DEPTH = 128
_FIRST_DEPTH, _LAST_DEPTH = 512, 32_768
_PREFILL_SECONDS = 0.7  # doubling stops here, so the depth chosen takes about a second
_ASSUMED_CONTEXT = 2048  # where the engine does not say
_OTHER_TOKENIZER = 0.75  # another model may need more tokens for the same text


async def affordable_depth(target: Target, capacity: Capacity) -> int:
    """A small GPU and a large one should both finish a canary in minutes."""
    depth = _FIRST_DEPTH
    while depth < min(_LAST_DEPTH, (capacity.context or _ASSUMED_CONTEXT) - HEADROOM):
        # A GPU may compile kernels for the first prompt of a size, so only a second slow one is believed.
        if await _is_slow(target, depth, "first") and await _is_slow(target, depth, "second"):
            break
        depth *= 2
    return depth


async def _is_slow(target: Target, depth: int, seed: str) -> bool:
    prompt = "".join(await target.prose(f"{target.salt}{seed} depth {depth}", depth))
    return (await target.say(prompt, 1)).seconds >= _PREFILL_SECONDS


def _context(sides: Sequence[Capacity]) -> int:
    return min(side.context or _ASSUMED_CONTEXT for side in sides)


def longest_prompt(sides: Sequence[Capacity], same_tokenizer: bool) -> int:
    return int(_context(sides) * (1 if same_tokenizer else _OTHER_TOKENIZER)) - HEADROOM


def choose_shape(lane: Lane, depth: int, sides: Sequence[Capacity], same_model: bool) -> Shape:
    context, room = _context(sides), longest_prompt(sides, same_model)
    block = max(side.block_tokens for side in sides)
    cacheable = warm_repeat.length(block)
    gate, turn = lane.gate, lane.gate.turn
    depth = gate.depth or min(max(depth, cacheable), room)
    if not _LEAST_DEPTH <= depth <= room:
        raise LanewrightError(
            f"a context of {context:,} tokens cannot hold probes of {max(depth, _LEAST_DEPTH):,} and their replies",
            where=lane.where("gate", "depth") if gate.depth else lane.where("knobs", "max_context"),
            remedy="raise max_context" + (f", or lower gate.depth to {room}" if room >= _LEAST_DEPTH else ""),
        )
    prefix_room = room - turn.new_tokens - turn.output_tokens
    prefix = turn.prefix_tokens or min(max(depth // 2, cacheable), prefix_room)
    if not 0 <= prefix <= prefix_room:
        raise LanewrightError(
            f"a context of {context:,} tokens cannot hold the typical turn",
            where=lane.where("gate", "turn"),
            remedy="raise max_context, or shorten gate.turn",
        )
    spread = min(block, prefix_room) if block > 1 else 0
    return Shape(depth, min(prefix, prefix_room - spread), turn.new_tokens, turn.output_tokens, prefix_spread=spread)
