"""Decide from a survey which words are names, and whether each is a place, a surname, a woman's or a man's.

A name is a word that keeps its capital in the middle of a sentence, is a possessive, has a title, or speaks. Its gender
comes from its titles and from the next pronoun. Where that evidence is thin the name is `unsure`, and is still
replaced, so that nothing leaks while it waits for review.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Literal

from lanewright.voice.rename import lexicon
from lanewright.voice.rename.lexicon import FEMALE_TITLES, MALE_TITLES, WIVES_TITLES, fold, is_common, stems
from lanewright.voice.rename.namemap import NameEntry, NameKind, key_of
from lanewright.voice.rename.survey import WORD, WordSurvey, WordUsage

_NUMERAL = re.compile(r"[ivxlcdm]+")
_CLASS_OF_THING = re.compile(r".{3,}(?:ian|ean|ist|ism|ish|ese|ic|ical|tion|sion|ment|ity|ness|ance|ence|ing)s?")
_INFLECTIONS = re.compile(r"(?:s|es|ed|d|ing|ly|er|r|est|st|ness|ful|less|ment)$")
_ABBREVIATED = {title: title.title() + "." * (title in lexicon.ABBREVIATIONS) for title in lexicon.TITLES}
_PERSONAL_TITLES = lexicon.TITLES - {"st", "saint", "ste", "general", "major", "master", "father", "mother", "lord"}
_OFTEN = 3

Gender = Literal["female", "male"]
_MOSTLY_SPOKEN = 0.6


def detect_names(survey: WordSurvey) -> list[NameEntry]:
    return _Detector(survey).entries()


class _Detector:
    def __init__(self, survey: WordSurvey) -> None:
        self.survey = survey
        self.totals = {key: survey.total(key) for key in survey.usages}
        unusual = (key for key in self.totals if not survey.lower[key] and not is_common(key))
        self.proper = {key for key in unusual if self._is_proper(key)}
        # The first word of a full name may never be seen but at the start of a sentence. "Presently Ann" is not one.
        surnames = (usage for key in self.proper if (usage := self.totals[key]).signs["bare"] <= _titled(usage))
        self.proper |= {first for usage in surnames for first in usage.follows if self._is_unknown(first)}
        self.names = set(self.proper)

    def entries(self) -> list[NameEntry]:
        words = {key: works for key in self.totals if key not in self.proper and (works := self._named_in(key))}
        self.names |= set(words)
        found = [self._entry(key, works) for key, works in words.items() if not self._is_derived(key, words)]
        found += [self._proper_entry(key) for key in self.proper if not self._is_derived(key, words)]
        found += [*self._phrases(), *self._kept()]
        return sorted({key_of(entry.name): entry for entry in found}.values(), key=lambda e: (-e.count, e.name))

    def _is_proper(self, key: str) -> bool:
        """Return whether a word that is never in lower case is a name. It may only have opened sentences."""
        usage = self.totals[key]
        signs = usage.signs
        if signs["shouted"] == usage.count and _NUMERAL.fullmatch(key):
            return False
        if signs["mid"] or signs["possessive"] or signs["shouted"] or usage.titles or usage.leading_titles:
            return True
        return self._is_unknown(key) and bool(signs["speaks"] or signs["acts"] >= 2)

    def _is_unknown(self, key: str) -> bool:
        return not (self.survey.lower[key] or is_common(key) or key in lexicon.OPENERS or self._is_inflected(key))

    def _is_inflected(self, key: str) -> bool:
        stem = _INFLECTIONS.sub("", key)
        forms = (stem, *(stem + ending for ending in ("e", "s", "ed", "ing", "ly")))
        return (len(stem) > 3 and any(self.survey.lower[form] for form in forms)) or (
            key.endswith(("ing", "ly")) and len(key) > 7
        )

    def _is_derived(self, key: str, words: dict[str, list[str]]) -> bool:
        """Return whether a word, such as "Wills", comes from a name that is replaced in every work that has it."""
        usage, works = self.totals[key], set(words.get(key, self.survey.usages[key]))
        return any(
            usage.signs["article"] or usage.count <= self.totals[stem].count
            for stem, _ in stems(key)
            if stem in self.names and works.issubset(words.get(stem, works))
        )

    def _named_in(self, key: str) -> list[str]:
        """List the works in which a common word is also a name: a Miss Temple, a dog called Pilot."""
        if len(key) < 2 or key in lexicon.TITLES | lexicon.PARTICLES | lexicon.NOT_AFTER_A_NAME:
            return []
        return [work for work, usage in self.survey.usages[key].items() if self._is_name_too(key, work, usage)]

    def _is_name_too(self, key: str, work: str, usage: WordUsage) -> bool:
        signs, titled, lower = usage.signs, _titled(usage), self.survey.lower_in[work][key]
        marked = titled  # or part of a person's full name
        if titled or key not in lexicon.PLACE_ENDINGS:
            marked += sum(count for other, count in (usage.precedes + usage.follows).items() if self._is_person(other))
        if is_common(key):
            if key in lexicon.PLACE_ENDINGS:  # a building has an article, or a name before it
                marked += signs["bare"]
            acts = signs["speaks"] + signs["possessive"] >= _OFTEN and key in lexicon.FIRST_NAMES_TOO
            return acts or (titled > 0 and marked >= max(signs["mid"] / 2, lower / 20))
        if marked and (titled or marked > 1 or signs["bare"]) and marked >= (signs["mid"] - signs["bare"]) / 3:
            return marked >= max(signs["mid"], lower) / 20 or signs["speaks"] >= _OFTEN
        alive = signs["speaks"] + signs["possessive"]
        return signs["bare"] >= max(2, signs["article"] + 1) and (signs["bare"] > lower or alive >= 2)

    def _is_person(self, key: str) -> bool:
        usage = self.totals[key]
        return key in self.proper and not self._is_place(usage) and usage.signs["article"] < usage.count / 2

    def _is_place(self, usage: WordUsage) -> bool:
        signs = usage.signs
        placed = signs["located"] + 2 * signs["landmark"]
        return placed > 3 * (_titled(usage) + signs["speaks"]) and placed >= usage.count / 4

    def _proper_entry(self, key: str) -> NameEntry:
        usage = self.totals[key]
        signs = usage.signs
        plain = not (_titled(usage) or signs["landmark"] or signs["speaks"] or signs["possessive"])
        if plain and signs["shouted"] == usage.count and not self._beside_a_name(usage):
            if self._is_inflected(key) or _CLASS_OF_THING.fullmatch(key):
                return NameEntry(_spelling(usage), "keep", usage.count, review="taken for a word stressed by capitals")
            return NameEntry(_spelling(usage), "unsure", usage.count, review="seen only in capitals")
        if plain and not self._beside_a_name(usage) and not self._is_place(usage):
            like_a_noun = _CLASS_OF_THING.fullmatch(key) or (self._is_inflected(key) and not key.endswith("s"))
            if like_a_noun and (signs["article"] >= signs["mid"] / 2 or key.endswith(("ism", "tion", "ity"))):
                return NameEntry(_spelling(usage), "keep", usage.count, review="taken for a kind of thing, not a name")
        return self._entry(key, [])

    def _beside_a_name(self, usage: WordUsage) -> bool:
        return any(other in self.names for other in usage.precedes + usage.follows)

    def _entry(self, key: str, works: list[str]) -> NameEntry:
        usage = self.totals[key]
        kind, why = self._kind(key, usage)
        everywhere = len(works) == len(self.survey.lower_in) or usage.signs["mid"] >= 10 * self.survey.lower[key] > 0
        only_in = () if everywhere else tuple(works)
        if kind == "unsure":
            return NameEntry(_spelling(usage), kind, usage.count, review=why, only_in=only_in)
        return NameEntry(_spelling(usage), kind, usage.count, why, only_in=only_in)

    def _kind(self, key: str, usage: WordUsage) -> tuple[NameKind, str]:
        if self._is_place(usage):
            return "place", ""
        first = sum(count for other, count in usage.precedes.items() if other in self.names)
        last = sum(count for other, count in usage.follows.items() if other in self.names)
        formal = sum(count for title, count in usage.titles.items() if title not in lexicon.FIRST_NAME_TITLES)
        if (last or formal) and first <= last + formal / 20 and last + formal >= usage.count / 20:
            return "surname", ""
        if not first and usage.titles["miss"] + usage.titles["lady"] >= max(10, 0.9 * usage.count):
            return "surname", ""  # a first name would sometimes stand alone
        gender, why = gender_of(key, self.survey)
        signs = usage.signs
        if (
            _titled(usage)
            or signs["speaks"]
            or signs["called"]
            or first > 1
            or (gender and signs["article"] < usage.count / 4)
        ):
            return gender or "unsure", why
        return ("unsure", why) if usage.count >= 2 * _OFTEN > 2 * signs["article"] else ("other", "")

    def _phrases(self) -> Iterator[NameEntry]:
        """Yield the names that are made of nothing but common words."""
        for run, count in self.survey.runs.items():
            keys = [fold(word) for word in WORD.findall(run)]
            if len(keys) > 4 or any(key in self.names or len(key) < 2 or key in lexicon.TITLES for key in keys):
                continue
            own = (
                keys[:-1]
                if keys[-1] in lexicon.PLACE_ENDINGS
                else keys[1:]
                if keys[0] in lexicon.PLACE_BEGINNINGS
                else keys
            )
            if any(is_common(key) and key not in lexicon.PLACE_ENDINGS for key in own):
                continue
            if own != keys:
                yield NameEntry(run, "place", count)
            elif count > 1:
                yield NameEntry(run, "unsure", count, review="common words, capitalised together more than once")
        for key, usage in self.totals.items():
            if len(key) > 2 and key not in self.names and key not in lexicon.NEVER_SURNAMES:
                for title, count in (usage.titles + usage.leading_titles).items():
                    if title in lexicon.ABBREVIATIONS & _PERSONAL_TITLES or title == "miss":
                        yield NameEntry(f"{_ABBREVIATED[title]} {_spelling(usage)}", "surname", count)

    def _kept(self) -> Iterator[NameEntry]:
        """Yield what is kept but might be taken for a name, so that one edit of the map replaces it."""
        for key, usage in self.totals.items():
            if key in self.names:
                continue
            if key in lexicon.COUNTRIES:
                yield NameEntry(_spelling(usage), "keep", usage.count, "a country, a continent or a sea")
            elif usage.signs["bare"] >= _OFTEN and not is_common(key):
                yield NameEntry(
                    _spelling(usage), "keep", usage.signs["mid"], review="a common word, at times capitalised"
                )


def _titled(usage: WordUsage) -> int:
    return sum(count for title, count in (usage.titles + usage.leading_titles).items() if title in _PERSONAL_TITLES)


def _spelling(usage: WordUsage) -> str:
    spelling = max(usage.spellings, key=lambda each: (not each.isupper(), usage.spellings[each]))
    return spelling.title() if spelling.isupper() else spelling


def gender_of(key: str, survey: WordSurvey) -> tuple[Gender | None, str]:
    """Return a first name's gender or None, from titles and pronouns, and the evidence in words."""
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
    """Return whether a name is mostly spoken, as a first-person narrator's is."""
    return usage.signs["spoken"] >= _MOSTLY_SPOKEN * usage.count


def _leader(votes: Counter[str], ratio: int, margin: int) -> Gender | None:
    if votes["female"] >= ratio * votes["male"] + margin:
        return "female"
    return "male" if votes["male"] >= ratio * votes["female"] + margin else None
