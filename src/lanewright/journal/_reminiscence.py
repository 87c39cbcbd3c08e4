"""Which of an archive's hits come to mind.

A hit must reach the policy's `min_relevance`. Relevance is the rarity of the words that it shares with the cue, over
the square root of the rarity of all the cue's words, so one rare word is enough in a cue of two, and a cue of nine
needs two. At most one question and one other turn of an episode surface, and none that is still in the prompt.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from . import _render as render
from ._meter import Meter
from ._state import State
from ._text import clip, is_question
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

    relevant = [hit for hit in hits if hit.relevance >= policy.min_relevance]
    relevant.sort(key=lambda hit: (-hit.relevance, is_question(hit.text)))  # if only one fits, it is the answer
    # Minds that share a past hold the same words under different names.
    told = {hit.text for hit in relevant if rests(memory_name(hit))}
    told |= {turn.text for epoch in state.epochs() for turn in epoch.turns}
    chosen: list[Hit] = []
    taken: set[tuple[str, bool]] = set()  # of each episode, one question and one other turn
    for hit in relevant:
        name, asks = memory_name(hit), is_question(hit.text)
        if hit.text in told or (name, asks) in taken:
            continue
        shown, tokens = hit, budget
        while not chosen and not fits(shown) and tokens >= _FEWEST_TOKENS:  # the best is shortened, not passed over
            shown, tokens = replace(hit, text=clip(hit.text, 4 * tokens)), tokens * 3 // 4
        if fits(shown):
            names = [*map(memory_name, chosen), name]
            chosen.insert(names.index(name) if asks else len(chosen), shown)
            taken.add((name, asks))
            told.add(hit.text)
    return chosen
