"""Choose a new name for each old one, and put it in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lanewright.errors import LanewrightError
from lanewright.voice.rename import lexicon
from lanewright.voice.rename.lexicon import fold, is_common, stems
from lanewright.voice.rename.mentions import WORD, Mention, mentions_in
from lanewright.voice.rename.namemap import NameEntry, key_of
from lanewright.voice.rename.pool import NamePool
from lanewright.voice.rename.survey import WordSurvey

_WITHIN_A_PHRASE = re.compile(r"\.? |[-']|' ")


@dataclass(frozen=True)
class OldName:
    entry: NameEntry
    words: tuple[str, ...]
    own: slice  # of its words: "Mr." and "House" stay
    is_word: bool  # it is a common word too, so that where it stands matters
    bare: bool  # and it is used with no title, so that it may open a sentence

    @property
    def core(self) -> str:
        return " ".join(self.words[self.own])


@dataclass(frozen=True)
class NameSpan:
    start: int
    end: int
    core: str
    ending: str
    shouted: bool


def old_name_of(entry: NameEntry, survey: WordSurvey) -> OldName:
    words = key_of(entry.name)
    first, last = 0, len(words)
    if last > 1 and words[0] not in lexicon.TITLES and words[-1] in lexicon.PLACE_ENDINGS:
        last -= 1
    elif last > 1 and words[0] in lexicon.TITLES | lexicon.PLACE_BEGINNINGS:
        first = 1
    is_word = len(words) == 1 and bool(
        survey.lower[words[0]] or (is_common(words[0]) and words[0] not in lexicon.COUNTRIES)
    )
    usages = [usage for work, usage in survey.usages.get(words[0], {}).items() if work in (entry.only_in or [work])]
    return OldName(entry, words, slice(first, last), is_word, sum(usage.signs["bare"] for usage in usages) >= 2)


def choose_names(
    targets: Sequence[OldName], survey: WordSurvey, pool: NamePool, seed: int, copies: int
) -> list[dict[str, str]]:
    """For each copy, the new name of each old one. No two share a name, and none has the same in two copies."""
    chosen: list[dict[str, str]] = []
    for copy in range(copies):
        names = {each.core: _own_choice(each.entry, copy, pool) for each in targets if each.entry.to}
        taken = {word.title() for name in names.values() for word in name.split()}
        for target in (each for each in targets if each.core not in names):
            usages = survey.usages.get(target.words[target.own][0], {}).values()
            shouted = any(usage.signs["shouted"] for usage in usages)
            earlier = {each[target.core] for each in chosen} - taken
            taken |= earlier
            name = pool.pick(target.entry.kind, target.core, shouted, f"{seed} {copy}", taken)
            taken -= earlier
            if not name:
                raise LanewrightError(
                    f"no name is left for {target.entry.name!r} that fits the corpus's alphabet and is new to it",
                    where=target.entry.where,
                    remedy="give it one in the map, as `to: NAME`",
                )
            names[target.core] = name
            taken.add(name)
        chosen.append(names)
    return chosen


def _own_choice(entry: NameEntry, copy: int, pool: NamePool) -> str:
    name = entry.to[copy % len(entry.to)]
    for word in name.split():
        if word not in lexicon.PARTICLES and (objection := pool.objection(word)):
            what = f"{entry.name!r} cannot become {name!r:.60}: {objection}"
            raise LanewrightError(what, where=entry.where, remedy="choose another name")
    return name


class NameFinder:
    """Where the names of one work stand."""

    def __init__(self, targets: Sequence[OldName], kept: set[tuple[str, ...]], work: str) -> None:
        here = [each for each in targets if work in (each.entry.only_in or [work])]
        self._kept = kept
        self._single = {each.words[0]: each for each in here if len(each.words) == 1}
        self._titled = {each.words[0]: each for each in targets if len(each.words) == 1}  # a name in any work
        self._phrases: dict[str, list[OldName]] = {}
        for each in sorted(here, key=lambda each: -len(each.words)):
            if len(each.words) > 1:
                self._phrases.setdefault(each.words[0], []).append(each)

    def hits(self, text: str) -> Iterator[NameSpan]:
        done = 0
        for mention in mentions_in(text):
            if mention.start >= done and (hit := self._phrase(mention, text) or self._word(mention, text)):
                done = hit.end
                yield hit

    def _phrase(self, mention: Mention, text: str) -> NameSpan | None:
        for target in self._phrases.get(mention.key, ()):
            spans, end = [(mention.start, mention.end)], mention.end
            for word in target.words[1:]:
                gap = _WITHIN_A_PHRASE.match(text, end)
                match = WORD.match(text, gap.end()) if gap else None
                if not match or fold(match[0]) != word:
                    break
                spans.append(match.span())
                end = match.end()
            else:
                own = spans[target.own]
                if text[spans[-1][0]].isupper() or not target.entry.name.split()[-1][0].isupper():
                    return NameSpan(own[0][0], own[-1][1], target.core, "", text[own[0][0] : own[-1][1]].isupper())
        return None

    def _word(self, mention: Mention, text: str) -> NameSpan | None:
        forms = [(mention.key, ""), *([] if (mention.key,) in self._kept else stems(mention.key))]
        for key, ending in forms:
            target = (self._titled if mention.title else self._single).get(key)
            if target and self._stands_as_a_name(target, mention, ending, text):
                return NameSpan(mention.start, mention.end, target.core, ending, mention.shouted)
        return None

    def _stands_as_a_name(self, target: OldName, mention: Mention, ending: str, text: str) -> bool:
        if text.startswith("'t", mention.end):  # Don't
            return False
        if not target.is_word:
            return not ending or mention.mid or mention.shouted or ending in ("s", "es")
        in_a_name = any(other and other.key in self._single for other in (mention.previous, mention.next))
        if mention.title or mention.possessive or in_a_name:
            return True
        if mention.shouted:
            return False
        return mention.mid or (target.bare and not ending and mention.after not in lexicon.NOT_AFTER_A_NAME)


def replaced(text: str, hits: Sequence[NameSpan], names: Mapping[str, str]) -> str:
    pieces, position = [], 0
    for hit in hits:
        name = _with_ending(names[hit.core], hit.ending)
        pieces += [text[position : hit.start], name.upper() if hit.shouted else name]
        position = hit.end
    return "".join([*pieces, text[position:]])


def _with_ending(name: str, ending: str) -> str:
    if ending in ("s", "es"):
        return name + ("es" if name.endswith(("s", "x", "z", "ch", "sh")) else "s")
    return name.removesuffix("e") + ending if ending else name
