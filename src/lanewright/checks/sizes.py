"""Choose how long the prompts of a run are."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from lanewright.checks.base import Setup
from lanewright.checks.replay.shape import Shape
from lanewright.engines.evidence import Repeat
from lanewright.errors import LanewrightError
from lanewright.lane import Gate, Lane, TurnShape
from lanewright.progress import Progress
from lanewright.servers.profile import cacheable_length
from lanewright.servers.server import BASELINE, CANDIDATE, Server, ServerError
from lanewright.workloads.workload import HEADROOM, Sizes

_LEAST_DEPTH, _LEAST_PART = 128, 8
_FIRST_DEPTH, _LAST_DEPTH = 512, 32_768
_PREFILL_SECONDS = 0.7  # doubling stops here, so the depth chosen takes about a second
_ASSUMED_CONTEXT = 2048  # where the server does not say
_OTHER_TOKENIZER = 0.75  # another model may need more tokens for the same text


async def affordable_depth(server: Server, seen: Repeat | None = None) -> int:
    """Find a prompt length that takes about a second, so that a run takes minutes on a small GPU as on a large one.

    `seen` is a short prompt that has been timed already. If it was slow enough, it is the first of two witnesses.
    """
    server.progress.step(f"finding a prompt length that the {server.role} can afford")
    depth = _FIRST_DEPTH
    while depth < min(_LAST_DEPTH, (server.context or _ASSUMED_CONTEXT) - HEADROOM):
        # A GPU may compile kernels for the first prompt of a size, so only a second slow one is believed.
        seemed_slow = (
            depth == _FIRST_DEPTH and seen and seen.cold_seconds * depth >= _PREFILL_SECONDS * seen.prompt_tokens
        )
        if (seemed_slow or await _is_slow(server, depth, "first")) and await _is_slow(server, depth, "second"):
            break
        depth *= 2
    return depth


async def _is_slow(server: Server, depth: int, seed: str) -> bool:
    prompt = "".join(await server.prose(f"{server.salt}{seed} depth {depth}", depth))
    return (await server.say(prompt, 1)).seconds >= _PREFILL_SECONDS


def _context(setup: Setup) -> int:
    assumed = setup.plan.max_input_tokens or _ASSUMED_CONTEXT
    return min(side.capacity.context or assumed for side in (setup.baseline, setup.candidate))


def longest_prompt(setup: Setup) -> int:
    sides = setup.baseline, setup.candidate
    if setup.plan.max_input_tokens and not any(side.capacity.context for side in sides):
        return setup.plan.max_input_tokens
    counts_are_exact = setup.same_model and not any(side.is_generic for side in sides)
    return int(_context(setup) * (1 if counts_are_exact else _OTHER_TOKENIZER)) - HEADROOM


def may_fill_context(setup: Setup) -> bool:
    """Return whether quality is judged at the full context. A server that others use gets that only with --stress."""
    are_twins = setup.baseline.knobs is not None and setup.candidate.knobs is not None
    return (are_twins or setup.plan.stress) and not setup.plan.quick and setup.schedule != "alone"


def _both_cache(setup: Setup) -> bool:
    """Without a prefix cache, each of some two hundred requests would prefill the whole context again."""
    repeats = [side.repeat for side in (setup.baseline, setup.candidate)]
    return all(
        each and (each.warm_seconds < each.cold_seconds / 2 if each.hit is None else each.hit) for each in repeats
    )


def _turn_like(shape: Shape, room: int) -> tuple[int, int, int]:
    """Fit a workload's median turn into the room. Return its prefix, new tokens and output."""
    output = min(max(shape.output or TurnShape().output_tokens, _LEAST_PART), room // 2)
    new = min(max(shape.new, _LEAST_PART), room - output)
    return min(shape.prefix, room - output - new), new, output


def choose_sizes(setup: Setup, depth: int, lane: Lane | None, progress: Progress, shape: Shape | None = None) -> Sizes:
    """Fit the usual `depth`, the typical turn and recall's haystack into both sides' contexts.

    A workload's `shape` gives the turn, and any greater depth, unless the gate does.
    """
    plan, gate, turn = setup.plan, setup.gate, setup.gate.turn
    context, room = _context(setup), longest_prompt(setup)
    block = max(side.capacity.block_tokens for side in (setup.baseline, setup.candidate))
    shorter = BASELINE if setup.baseline.capacity.context == context else CANDIDATE
    cacheable = cacheable_length(block)
    depth = gate.depth or min(max(depth, cacheable, shape.deep if shape else 0), room)
    if not _LEAST_DEPTH <= depth <= room:
        setting = "gate.depth" if lane else "--depth"
        raise ServerError(
            shorter,
            f"a context of {context:,} tokens cannot hold prompts of {max(depth, _LEAST_DEPTH):,} and their replies",
            where=lane.where(*(("gate", "depth") if gate.depth else ("knobs", "max_context"))) if lane else None,
            remedy="raise max_context" + (f", or lower {setting} to {room}" if room >= _LEAST_DEPTH else ""),
        )
    new, output = turn.new_tokens, turn.output_tokens
    prefix = turn.prefix_tokens or min(max(depth // 2, cacheable), room - new - output)
    if shape and turn.model_dump() == TurnShape().model_dump():
        prefix, new, output = _turn_like(shape, room)
    prefix_room = room - new - output
    if not 0 <= prefix <= prefix_room:
        raise ServerError(
            shorter,
            f"a context of {context:,} tokens cannot hold the typical turn",
            where=lane.where("gate", "turn") if lane else None,
            remedy="raise max_context, or shorten gate.turn",
        )
    if (plan.max_input_tokens or 0) > room + HEADROOM:
        progress.warn(f"--max-input-tokens is past the context, so the haystack is fitted to {room:,} tokens")
    goes_deep = plan.material or (not gate.depth and may_fill_context(setup) and _both_cache(setup))
    longest = shape.longest if shape and not gate.depth else 0
    haystack = min(room, plan.max_input_tokens or (room if goes_deep else max(depth, longest)))
    spread = min(block, prefix_room) if block > 1 else 0
    sizes = Sizes(depth, min(prefix, prefix_room - spread), new, output, haystack, spread)
    sizes = replace(sizes, **plan.turn)
    needed = sizes.prefix_tokens + sizes.new_tokens + sizes.output_tokens
    if setup.candidate.capacity.context and needed > context:
        what = f"a turn of {needed:,} tokens does not fit a context of {context:,}"
        raise LanewrightError(what, remedy="lower --prefix-tokens, --new-tokens or --output-tokens")
    return sizes


def recorded_sizes(recorded: Collection[Sizes], setup: Setup, progress: Progress) -> Sizes:
    """Return the sizes that a snapshot was taken with, unless the other side cannot be compared at them."""
    sizes, *others = sorted(recorded, key=lambda sizes: sizes.depth_tokens)
    if others:
        what = f"the snapshots have prompts of {sizes.depth_tokens:,} and {others[0].depth_tokens:,} tokens"
        raise LanewrightError(what, remedy="take them with the same --depth, or compare each with the server itself")
    turn = sizes.prefix_tokens + sizes.prefix_spread_tokens + sizes.new_tokens + sizes.output_tokens
    deepest = sizes.recall_depth_tokens or 0
    longest = max(sizes.depth_tokens, turn, min(deepest, setup.plan.max_input_tokens or 0))
    context = min(side.capacity.context or longest + HEADROOM for side in (setup.baseline, setup.candidate))
    if longest + HEADROOM > context:
        what = f"the snapshot has prompts of {longest:,} tokens, which do not fit a context of {context:,}"
        raise ServerError(CANDIDATE, what, remedy="raise the context, or take the snapshot with a lower --depth")
    if (setup.gate.depth or 0) > sizes.depth_tokens:
        what = f"the snapshot has prompts of {sizes.depth_tokens:,} tokens, and {setup.gate.depth:,} are asked for"
        raise LanewrightError(what, remedy=f"take it with --depth {setup.gate.depth}")
    shape = setup.gate.turn
    asked_turn = shape.prefix_tokens or sizes.prefix_tokens, shape.new_tokens, shape.output_tokens
    if shape != Gate().turn and asked_turn != (sizes.prefix_tokens, sizes.new_tokens, sizes.output_tokens):
        progress.warn("the typical turn has the snapshot's sizes, and not those of gate.turn")
    if setup.plan.recall_style != "completion":
        progress.warn("recall is asked in the snapshot's style; --recall-style applies when that is taken")
    if min(setup.plan.max_input_tokens or 0, context) > max(longest, deepest) + HEADROOM:
        what = f"the snapshot has recall only to {sizes.recall_depth_tokens:,} tokens"
        raise LanewrightError(what, where="--max-input-tokens", remedy="give that option when you take the snapshot")
    return sizes
