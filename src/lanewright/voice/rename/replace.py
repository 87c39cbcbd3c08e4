"""Choose a new name for each old one, and put it in its place."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, product

from lanewright.errors import LanewrightError
from lanewright.voice.rename import lexicon
from lanewright.voice.rename.lexicon import fold, is_common, stems
from lanewright.voice.rename.namemap import NameEntry, NameKind, key_of
from lanewright.voice.rename.survey import WORD, Mention, WordSurvey, mentions_in

_FEMALE = """Abigail Ada Adela Adelaide Agatha Agnes Alethea Alice Althea Amabel Amelia Annis Arabella Augusta Aurelia
Avice Barbara Beatrice Belinda Bernice Bridget Camilla Cecilia Cecily Celia Clara Clarice Clarissa Clemency Cora
Cordelia Cornelia Cynthia Damaris Daphne Deborah Delia Dinah Dora Dorcas Doris Dorothea Drusilla Edith Edna Eleanor
Elinor Elsie Elspeth Emmeline Enid Esther Ethel Eudora Eugenia Eunice Evelina Felicia Flora Florence Frederica Gertrude
Gladys Griselda Gwendolen Helena Henrietta Hester Hilda Honoria Ida Imogen Irene Isadora Isobel Jemima Jessica Joanna
Josephine Judith Juliana Keziah Laura Lavinia Leonora Letitia Lettice Lilian Lois Lucinda Mabel Madeline Marcia
Margery Marian Martha Matilda Maud Mavis Melissa Mildred Millicent Minna Miranda Miriam Monica Muriel Naomi Nora
Octavia Olivia Ottilie Pamela Penelope Philippa Phoebe Phyllis Priscilla Rachel Rebecca Rhoda Rosalind Rowena Ruth
Sabina Selina Sibyl Susanna Sylvia Tabitha Thea Theodora Theresa Thomasin Una Ursula Valeria Vera Verena Viola Wilma
Winifred Zillah""".split()
_MALE = """Aaron Abel Adrian Alban Albert Alec Algernon Ambrose Amos Andrew Angus Anselm Anthony Archibald Arnold Arthur
Aubrey Barnaby Bartholomew Benedict Benjamin Bernard Bertram Caleb Cecil Cedric Clement Colin Conrad Cornelius Crispin
Cuthbert Cyril Daniel Denis Desmond Dominic Donald Duncan Dunstan Edgar Edmund Edwin Elias Enoch Ernest Eustace Everard
Ezra Felix Ferdinand Fergus Gabriel Geoffrey Gerald Gervase Gideon Gilbert Giles Godfrey Gregory Harold Hector Herbert
Horace Hubert Hugh Hugo Humphrey Isaac Ivor Jabez Jacob Jasper Jeremy Jethro Joel Jonas Josiah Julian Kenelm Lambert
Laurence Leonard Leopold Lionel Lucius Luke Magnus Malcolm Marcus Martin Matthias Maurice Nathan Neville Nicholas Nigel
Norman Oliver Oscar Osmund Oswald Owen Patrick Percival Philip Piers Quentin Ralph Randal Raymond Reginald Reuben
Roderick Roger Roland Rufus Rupert Samuel Sebastian Seth Simeon Simon Stephen Theodore Timothy Tobias Tristram Vincent
Walter Wilfred""".split()
_STEMS = """Ack Ains Al Alder Am Ans Ap Ash Ath Bal Bar Bel Ber Bick Blay Bram Bran Brock Bur Cal Car Cat Chad Chil Clay
Col Cor Cran Cul Dal Dar Den Dray Dun Ed El Em Es Ever Fair Fal Far Fen Fin Gar Ged Glad Gos Had Hal Har Hart Hen Hol
Il Ing Ken Kir Lam Lang Lat Led Lin Lud Mal Mar Mel Mer Mon Nor Oak Og Or Os Pad Pel Pen Pres Rad Ran Red Ren Rod Rud
Sal Sed Sel Shel Stan Stap Tal Tam Tar Tren Tun Ul Up Var Wad Wal Wen Whit Wil Win Yar""".split()
_FAMILY_ENDINGS = "by cott den don ham land ley low man more ner rick ridge sey shaw son ton ward well wood kins wells"
_PLACE_ENDINGS = "borough bourne bridge brook bury caster combe dale field ford gate hurst mere minster stead stow wick"
_MIDDLES = "a e i o er en in ing el".split()
# Each kind has tiers, the most natural first. The later ones serve a large corpus, or a small alphabet.
_TIERS = {
    "female": [[_FEMALE], [_STEMS, "a ia ina ella etta inda issa ora".split()]],
    "male": [[_MALE], [_STEMS, "bert fred mund ric win ius o an".split()]],
    "place": [[_STEMS, _PLACE_ENDINGS.split()], [_STEMS, _MIDDLES, _PLACE_ENDINGS.split()]],
    "surname": [[_STEMS, _FAMILY_ENDINGS.split()], [_STEMS, _MIDDLES, _FAMILY_ENDINGS.split()]],
}
_STUTTERS = re.compile(r"(?i)^(...)\1|(.)\2\2")
_LEAST_PART = 4  # letters; a shorter source name is found inside any word

_WITHIN_A_PHRASE = re.compile(r"\.? |[-']|' ")


class NamePool:
    """Supplies new names that fit a corpus's alphabet and collide with nothing in it."""

    def __init__(self, alphabet: str, vocabulary: set[str], names: Iterable[str]) -> None:
        self._alphabet, self._vocabulary, self._names = set(alphabet), vocabulary, set(names)
        self._lists: dict[tuple[str, int, tuple[bool, ...], bool], list[str]] = {}

    def objection(self, name: str) -> str | None:
        key = fold(name)
        if odd := set(name) - self._alphabet:
            return f"the corpus has no {min(odd)!r}"
        forms = (key, f"{key}s", f"{key}es", *(stem for stem, _ in stems(key) if stem in self._names))
        if is_common(key) or any(form in self._vocabulary for form in forms):
            return "the corpus already uses it"
        parts = (key[start:stop] for start in range(len(key)) for stop in range(start + _LEAST_PART, len(key) + 1))
        return next((f"it contains the source name {part.title()!r}" for part in parts if part in self._names), None)

    def pick(self, kind: NameKind, old: str, shouted: bool, salt: str, taken: set[str]) -> str | None:
        """Pick a free name. The old name sets where the search starts, so editing one leaves most others alone."""
        pool = kind if kind in _TIERS else "surname"
        start = int.from_bytes(hashlib.sha256(f"{salt} {old}".encode()).digest()[:8])
        # "An Osric" and "Silas' hat" stay right if the new name begins and ends as the old one did.
        for tier, likeness in ((0, 2), (0, 1), (1, 1), (0, 0), (1, 0)):
            names = self._alike(pool, tier, _shape(old)[:likeness], shouted)
            at = start % max(1, len(names))
            places = chain(range(at, len(names)), range(at))
            if name := next(filterfalse(taken.__contains__, map(names.__getitem__, places)), None):
                return name
        return None

    def _alike(self, pool: str, tier: int, shape: tuple[bool, ...], shouted: bool) -> list[str]:
        key = pool, tier, shape, shouted
        if key not in self._lists:
            if shape or shouted:
                names = (name for name in self._alike(pool, tier, (), False) if _shape(name)[: len(shape)] == shape)
                self._lists[key] = [name for name in names if not shouted or self._alphabet.issuperset(name.upper())]
            else:
                every = {"".join(parts) for parts in product(*_TIERS[pool][tier])}
                fitting = (name for name in every if not self.objection(name) and not _STUTTERS.search(name))
                self._lists[key] = sorted(fitting, key=lambda name: hashlib.sha256(name.encode()).digest())
        return self._lists[key]


def _shape(name: str) -> tuple[bool, bool]:
    return fold(name[0])[0] in "aeiou", name.endswith("s")


@dataclass(frozen=True)
class OldName:
    """A name to replace, and how the books use it."""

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
    """Where an old name stands in a paragraph, and in what form."""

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
    """Map old names to new ones for each copy. No two share a new name, and none has the same in two copies."""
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
    """Finds the old names in the text of one work."""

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
