"""Which of an archive's hits come to mind."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from . import _render as render
from ._meter import Meter
from ._state import State
from ._text import clip
from ._values import Entry, Hit, Policy

_FEWEST_TOKENS = 16  # less of a memory than this says nothing


def memory_name(entry: Entry) -> str:
    """An episode is one memory, so that its turns do not take turns in surfacing."""
    return f"{entry.owner}/{entry.episode or entry.id}"


def choose_memories(hits: Iterable[Hit], state: State, meter: Meter, budget: int, policy: Policy) -> list[Hit]:
    def fits(hit: Hit) -> bool:
        return meter.count(render.memories([*chosen, hit], state.owner).text) <= budget

    def rests(name: str) -> bool:
        return name in state.surfaced and state.lived - state.surfaced[name] < policy.rest_epochs

    relevant = sorted((hit for hit in hits if hit.relevance >= policy.min_relevance), key=lambda hit: -hit.relevance)
    # Minds that share a past hold the same words under different names.
    told = {hit.text for hit in relevant if rests(memory_name(hit))}
    told |= {turn.text for epoch in state.epochs() for turn in epoch.turns}
    chosen: list[Hit] = []
    for hit in relevant:
        if hit.text in told or memory_name(hit) in map(memory_name, chosen):
            continue
        shown, tokens = hit, budget
        while not chosen and not fits(shown) and tokens >= _FEWEST_TOKENS:  # the best is shortened, not passed over
            shown, tokens = replace(hit, text=clip(hit.text, 4 * tokens)), tokens * 3 // 4
        if fits(shown):
            chosen.append(shown)
            told.add(hit.text)
    return chosen
