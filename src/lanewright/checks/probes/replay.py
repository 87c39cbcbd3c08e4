"""The user's workload on both sides: is it as fast, and does it get the same answers?"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from random import Random

from lanewright.checks.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.checks.probes.fidelity import POSITIONS, Pair, describe_pairs
from lanewright.checks.quality import ALLOW_LOGPROBS
from lanewright.client import RefusedError
from lanewright.engines.distribution import TOP_TOKENS, distance
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import DISTANCE, WORKLOAD_SLOWDOWN, WORKLOAD_SLOWDOWN_IN_TURNS
from lanewright.workloads.replay import Turn, Workload

SPEED_NAME, FIDELITY_NAME = "workload_speed", "workload_fidelity"
_COMPARED_TOKENS = 16
_LEAST_SHARE = 4  # turns in one timed trial, so that the trials are alike

_Send = Callable[[Target, Turn, str], Awaitable[Sample]]


def probes(workload: Workload) -> tuple[GatedProbe, GatedProbe]:
    """Each probe's first look covers the whole workload."""
    count = len(workload.turns)
    fidelity_share = max(math.ceil(count / DISTANCE.trials[0]), POSITIONS // _COMPARED_TOKENS)
    speed_share = max(math.ceil(count / WORKLOAD_SLOWDOWN.trials[0]), min(count, _LEAST_SHARE))
    return (
        GatedProbe(
            FIDELITY_NAME,
            partial(_trial, workload, fidelity_share, _compared, False),
            DISTANCE,
            setting="distance",
            losses=_distances,
            describe=_describe_fidelity,
            too_hard=_gives_no_chances,
            lost=partial(_lost, workload),
            if_impossible=ALLOW_LOGPROBS,
            needs_same_model=True,
        ),
        GatedProbe(
            SPEED_NAME,
            partial(_trial, workload, speed_share, timed, True),
            WORKLOAD_SLOWDOWN,
            setting="slowdown",
            losses=_slowdown,
            describe=_describe_speed,
            timed=True,
            rule_in_turns=WORKLOAD_SLOWDOWN_IN_TURNS,
            lost=partial(_lost, workload),
        ),
    )


def salt(seed: str) -> str:
    return f"[{Random(seed).randrange(10**6):06}] "


async def _trial(workload: Workload, share: int, send: _Send, cold: bool, _: Target, __: Shape, number: int) -> Trial:
    """The next `share` turns, going round again with a new salt, so that the cache holds only what it would in use."""

    async def run(target: Target) -> Sample:
        replies = []
        for position in range(number * share, (number + 1) * share):
            lap, index = divmod(position, len(workload.turns))
            salted = salt(f"{cold} {lap}") if cold or lap else ""
            replies.append({"turn": index, **await tried(send, target, workload.turns[index], salted)})
        chances = [reply.pop("chances", []) for reply in replies]
        return {"replies": replies, "_chances": chances}

    return run


async def tried(send: _Send, target: Target, turn: Turn, salted: str) -> Sample:
    try:
        return await send(target, turn, salted)
    except RefusedError as error:
        await target.check_alive_after(error)
        return {"refused": error.status}  # the message may quote the user's text


async def timed(target: Target, turn: Turn, salted: str) -> Sample:
    if turn.previous:  # in use, the turn before has left its prefix in the cache
        await target.client.generate(turn.request(salted, earlier=True) | {"max_tokens": 1})
    reply = await target.client.generate(turn.request(salted), stream=True)
    return {
        "seconds": reply.seconds,
        "first_token_seconds": reply.first_token_seconds,
        "per_token_seconds": reply.seconds_per_token,
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
        "output_tokens": reply.output_tokens,
        # A call that was cut off by the length limit leaves nothing to show.
        "empty": reply.is_empty and not ("tools" in turn.options and reply.finish_reason == "length"),
    }


async def _compared(target: Target, turn: Turn, salted: str) -> Sample:
    request = turn.request(salted) | {"max_tokens": min(turn.max_tokens, _COMPARED_TOKENS)}
    request |= {"logprobs": True, "top_logprobs": TOP_TOKENS} if "messages" in request else {"logprobs": TOP_TOKENS}
    reply = await target.client.generate(request)
    chances = [token.top for token in reply.tokens]
    finite = all(math.isfinite(chance) for top in chances for chance in top.values())
    return {"positions": sum(map(bool, chances)), "finite": finite, "chances": chances if finite else []}


def _same_context(baseline: Sample, candidate: Sample) -> Iterator[tuple[list[Pair], int]]:
    """For each reply: its positions until the sides choose differently, and so read different texts; and its length."""
    for before, after in zip(baseline["_chances"], candidate["_chances"], strict=True):
        pairs, length = [], None
        for first, second in zip(before, after, strict=False):
            if not (first and second):  # a drafted token, or half a character
                break
            pairs.append((first, second))
            if max(first, key=first.__getitem__) != max(second, key=second.__getitem__):
                length = len(before)
                break
        yield pairs, length or len(pairs)


def _distances(baseline: Sample, candidate: Sample) -> list[float]:
    """A reply that parts early keeps its full weight, or the worst replies would count the least."""
    replies = _same_context(baseline, candidate)
    return [distance(*pair) for pairs, length in replies for pair in islice(cycle(pairs), length)]


def _describe_fidelity(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    replies = [pairs for sides in zip(baseline, candidate, strict=True) for pairs, _ in _same_context(*sides)]
    return describe_pairs(found, margin, [pair for pairs in replies for pair in pairs])


def _gives_no_chances(samples: Sequence[Sample]) -> str | None:
    served = [reply for sample in samples for reply in sample["replies"] if "refused" not in reply]
    return "gives no log-probabilities" if served and not any(reply["positions"] for reply in served) else None


def _lost(workload: Workload, baseline: Sample, candidate: Sample) -> str | None:
    for before, after in zip(baseline["replies"], candidate["replies"], strict=True):
        where = workload.turns[after["turn"]].where
        if "refused" in before:
            continue
        if "refused" in after:
            return f"answers {after['refused']} to {where}, which the baseline serves"
        if after.get("empty") and not before["empty"]:
            return f"gives an empty reply to {where}"
        if before.get("finite") and not after["finite"]:
            return f"gives log-probabilities that are not finite for {where}"
    return None


def _equal_work(baseline: Sample, candidate: Sample) -> list[tuple[float, ...]]:
    """Each side's time for as many tokens as the shorter reply has, so that neither wins by saying less."""

    def seconds(reply: Sample, tokens: int) -> float:
        return float(reply["seconds"] - (reply["per_token_seconds"] or 0) * (reply["output_tokens"] - tokens))

    served = [
        pair
        for pair in zip(baseline["replies"], candidate["replies"], strict=True)
        if all("seconds" in r for r in pair)
    ]
    return [tuple(seconds(r, max(1, min(r["output_tokens"] for r in pair))) for r in pair) for pair in served]


def _slowdown(baseline: Sample, candidate: Sample) -> list[float]:
    times = _equal_work(baseline, candidate)
    return [math.log(sum(after for _, after in times) / sum(before for before, _ in times))] if times else []


def _describe_speed(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    times = [pair for sides in zip(baseline, candidate, strict=True) for pair in _equal_work(*sides)]
    before, after = (sum(side) / len(times) for side in zip(*times, strict=True))
    refused = {reply["turn"] for sample in baseline for reply in sample["replies"] if "refused" in reply}
    return (
        f"mean {before:.2f} s → {after:.2f} s a request; pair by pair {found.estimate:+.1%} "
        f"[{found.low:+.1%}, {found.high:+.1%}]; margin {margin:+.0%}, {len(times)} requests"
    ) + (f"; {len(refused)} that the baseline refuses are left out" if refused else "")
