"""New names that fit a corpus's alphabet and collide with nothing in it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from itertools import chain, filterfalse, product

from lanewright.voice.rename.lexicon import fold, is_common, stems
from lanewright.voice.rename.namemap import NameKind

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


class NamePool:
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
        """Each old name has its own place in the pool, so that editing one leaves most of the others as they were."""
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
