"""Work out how much context a cast needs, before anything is asked of a lane."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace

from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.psyche.cast import MAX_EVENT_LETTERS, MIN_BUDGET, USUAL_BUDGET, Cast, Mind

_TURN_TOKENS = 8  # a speaker's name, and the chat template around a change of role
_GUIDANCE_TOKENS = 40
_EVENT_TOKENS = MAX_EVENT_LETTERS // 3


def _epoch_tokens(cast: Cast, situation: int) -> int:
    """Count the tokens of one epoch: the situation, each voice, and what the other life said."""
    replies = [voice.reply_tokens for voice in cast.voices]
    return sum(tokens + _TURN_TOKENS for tokens in (situation, *replies, max(replies)))


def _needed(cast: Cast, mind: Mind) -> int:
    """Count the context for a full journal that takes one more epoch, and is then asked to dream."""
    dream = Journal("mind", mind.budget_tokens).usage.dream_tokens
    epoch = _epoch_tokens(cast, max(cast.narrator.reply_tokens, _EVENT_TOKENS))
    asked = cast.memory_tokens + _GUIDANCE_TOKENS + len(mind.question or "") // 3
    return mind.budget_tokens + epoch + max(dream, asked)


def context_needed(cast: Cast) -> int:
    return max(_needed(cast, mind) for mind in cast.minds)


def _least_budget(cast: Cast, mind: Mind) -> int:
    system_tokens = Journal("mind", 100, system=mind.system("life")).usage.tokens
    return system_tokens + _epoch_tokens(cast, cast.narrator.reply_tokens)


def smallest_budget(cast: Cast) -> int:
    return _rounded_up(max(_least_budget(cast, mind) for mind in cast.minds))


def short_budget(cast: Cast) -> int:
    """Return a budget that fills within a few epochs. The smallest would have a wordy model dream after each one."""
    return min(USUAL_BUDGET, _rounded_up(smallest_budget(cast) * 3 // 2))


def _rounded_up(budget: int) -> int:
    return max(MIN_BUDGET, -(-budget // 50) * 50)


def refuse_if_too_small(cast: Cast) -> None:
    for mind in cast.minds:
        if mind.budget_tokens < (least := _least_budget(cast, mind)):
            raise LanewrightError(
                f"{mind.name}'s budget of {mind.budget_tokens:,} tokens cannot hold its role and one epoch",
                remedy=f"raise it to at least {least:,}, or lower reply_tokens",
            )


def fitting_budget(cast: Cast, context: int) -> int | None:
    """Return the largest round budget that fits for every mind that is now too large, if there is one."""
    large = [mind for mind in cast.minds if _needed(cast, mind) > context]
    least = max((_least_budget(cast, mind) for mind in large), default=0)
    budgets = range(_rounded_up(least), min((mind.budget_tokens for mind in large), default=0), 50)

    def needed(budget: int) -> int:
        return max(_needed(cast, replace(mind, budget_tokens=budget)) for mind in large)

    fitting = bisect_right(budgets, context, key=needed)
    return budgets[fitting - 1] if fitting else None


def refuse_if_too_large(cast: Cast, context: int, where: str) -> None:
    mind = max(cast.minds, key=lambda mind: _needed(cast, mind))
    if (needed := _needed(cast, mind)) <= context:
        return
    budget = fitting_budget(cast, context)
    lower = f"start with --budget-tokens {budget}" if budget else "lower reply_tokens in a cast file"
    raise LanewrightError(
        f"{mind.name}'s budget of {mind.budget_tokens:,} tokens needs a context of {needed:,} with an epoch and a "
        f"dream, and the lane has {context:,}",
        where=where,
        remedy=f"{lower}, or use a lane with more context",
    )
