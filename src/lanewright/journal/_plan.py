"""When to dream, and what a dream moves to the archive."""

from __future__ import annotations

from . import _render as render
from ._dreaming import Dreaming, DreamResult, similarity
from ._log import Record
from ._meter import Meter
from ._state import State
from ._values import Entry, Policy, thousandths


def epochs_to_drop(state: State, meter: Meter, budget: int, policy: Policy, force: bool) -> int | None:
    """None if no dream is due, and 0 if closed pins are all that it would clear away."""
    now, threshold = meter.tokens(meter.prefix(state)), _share(budget, policy.dream_at)
    if now <= threshold and not force:
        return None
    head = meter.weigh(render.head(state.system, state.ledger, state.identity, state.pins))
    # Under a large head fewer epochs stay, or the next dream would follow at once.
    room = min(_share(budget, policy.keep), max(threshold - meter.tokens(head), 0) // 2)
    present = state.lived - len(state.archived)
    kept = weight = 0
    for block, more in zip(reversed(state.blocks), reversed(meter.weights), strict=True):
        if block.epoch:
            if kept and (meter.tokens(weight + more) > room or (force and kept == present - 1)):
                break
            kept, weight = kept + 1, weight + more
    dropped, left = present - kept, meter.tokens(head + weight)
    # A dream costs a cold prefill, so one that frees little must at least bring the journal within its budget.
    worthwhile = now - left >= budget // 10 or left <= budget < now
    return dropped if worthwhile or (force and dropped) else None


def settle(
    state: State, meter: Meter, budget: int, policy: Policy, dreaming: Dreaming, result: DreamResult
) -> tuple[list[Entry], Record]:
    """The entries for the archive, and the record that then takes them out of the journal."""
    entries = []
    for epoch in dreaming.epochs:
        key = " ".join(line for number, line in result.lines if number == epoch.number)
        entries += state.epoch_entries(epoch, key)
    lines = [line for _, line in result.lines]
    ledger, spilled = [*state.ledger, *lines], 0
    while spilled < len(ledger) and meter.count(render.ledger(ledger[spilled:])) > _share(budget, policy.ledger):
        spilled += (len(ledger) - spilled + 1) // 2
    entries += state.ledger_entries(len(state.dreams) + 1, ledger[:spilled])

    before = meter.tokens(meter.prefix(state))
    weights = [weight for block, weight in zip(state.blocks, meter.weights, strict=True) if block.epoch]
    head = meter.weigh(render.head(state.system, ledger[spilled:], result.identity, state.pins))
    attempts = [
        {
            "temperature": thousandths(attempt.temperature),
            "passage": attempt.passage,
            "similarity": thousandths(attempt.similarity),
            "outcome": attempt.outcome,
        }
        for attempt in dreaming.attempts
    ]
    return entries, {
        "type": "dream",
        "dropped": len(dreaming.epochs),
        "identity": result.identity,
        "similarity": similarity(result.identity, state.identity),
        "lines": lines,
        "spilled": spilled,
        "extractive": result.extractive,
        "attempts": attempts,
        "tokens_before": before,
        "tokens_after": meter.tokens(head + sum(weights[len(dreaming.epochs) :])),
    }


def _share(budget: int, share: float) -> int:
    return budget * thousandths(share) // 1000
