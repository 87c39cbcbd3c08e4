"""Whether a first name is a woman's or a man's, from titles and pronouns alone."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from lanewright.voice.rename.lexicon import FEMALE_TITLES, MALE_TITLES, WIVES_TITLES
from lanewright.voice.rename.survey import WordSurvey, WordUsage

Gender = Literal["female", "male"]
_MOSTLY_SPOKEN = 0.6


def gender_of(key: str, survey: WordSurvey) -> tuple[Gender | None, str]:
    """The gender, or None, and the evidence in words."""
    titles, pronouns, narrates = Counter[str](), Counter[str](), False
    for work, usage in survey.usages[key].items():
        for title, count in (usage.titles + usage.leading_titles).items():
            if title in (FEMALE_TITLES | MALE_TITLES) - WIVES_TITLES:
                titles["female" if title in FEMALE_TITLES else "male"] += count
        if work in survey.first_person and _is_only_addressed(usage):
            narrates = True
        else:
            pronouns += usage.pronouns
    by_title, by_pronoun = _leader(titles, 4, 1), _leader(pronouns, 2, 3)
    evidence = "; ".join(
        f"{name} {votes['female']} female, {votes['male']} male"
        for name, votes in (("titles", titles), ("pronouns", pronouns))
        if votes
    )
    if by_title and by_pronoun and by_title != by_pronoun:
        return None, f"titles and pronouns disagree ({evidence})"
    if by_title or (by_pronoun and not titles):
        return by_title or by_pronoun, evidence
    if narrates and not evidence:
        return None, "mostly spoken to, as a narrator is, so the pronouns near it are other people's"
    return None, f"too little to tell the gender ({evidence or 'no titles or pronouns'})"


def _is_only_addressed(usage: WordUsage) -> bool:
    """A narrator says "I", and hears their name from others. The few times that they use it prove nothing."""
    return usage.signs["spoken"] >= _MOSTLY_SPOKEN * usage.count


def _leader(votes: Counter[str], ratio: int, margin: int) -> Gender | None:
    if votes["female"] >= ratio * votes["male"] + margin:
        return "female"
    return "male" if votes["male"] >= ratio * votes["female"] + margin else None
