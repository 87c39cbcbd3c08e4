"""The English words that decide what is a name. All are folded: lower case, with no accents."""

from __future__ import annotations

import unicodedata
from functools import lru_cache


@lru_cache(maxsize=1 << 16)
def fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return "".join(each for each in unicodedata.normalize("NFKD", word) if not unicodedata.combining(each)).casefold()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


MALE_TITLES = _words(
    """mr mister sir lord master monsieur m herr signor senor don uncle father brother pere count comte baron duke
    earl king prince squire duc chevalier emperor marquis viscount"""
)
FEMALE_TITLES = _words(
    """mrs miss ms lady madame madam mme mademoiselle mdlle mlle frau fraulein signora signorina senora senorita
    dona dame mistress aunt auntie mother sister mere countess comtesse baroness duchess queen princess widow missis
    missus missy baronne duchesse empress donna"""
)
TITLES = (
    MALE_TITLES
    | FEMALE_TITLES
    | _words(
        """dr doctor st saint ste captain capt colonel col major general gen lieutenant lieut sergeant admiral
        professor prof rev reverend hon judge inspector cousin nurse messrs messieurs mesdames misses docteur
        professeur"""
    )
)
ABBREVIATIONS = _words("mr mrs ms m mme mdlle mlle dr st ste capt col gen lieut prof rev hon messrs mt")
# These come before a first name, or before either. Any other title on its own points to a surname.
FIRST_NAME_TITLES = _words(
    """sir master don dona dame king queen prince princess st saint ste miss lady mademoiselle mdlle mlle fraulein
    aunt auntie uncle cousin sister brother"""
)
WIVES_TITLES = _words("mrs madame mme frau")  # "Mrs. John Smith" says nothing about John
SURNAMES_TOO = _words("king lord earl duke prince baron squire major judge sergeant")  # "Miss King"
KIN = _words("aunt uncle cousin sister brother")  # titles even without a capital
PARTICLES = _words("de du des la le von van der di da del")

PLACE_ENDINGS = _words(
    """hall house park street road lane square court place row terrace crescent avenue gardens green common close
    end abbey castle manor grange lodge cottage farm mill inn arms hotel church chapel school college institution
    asylum parsonage rectory vicarage bridge gate cross hill hills heights moor moors wood woods forest fields marsh
    vale valley glen dale bay harbour harbor point island islands isle river creek lake sea ocean mount mountain
    mountains buildings rooms room grove priory town city county station tower towers"""
)
PLACE_BEGINNINGS = _words("rue mount mt lake fort port cape loch faubourg boulevard chateau villa hotel porte place")
PLACE_PREPOSITIONS = _words("at in from near into towards toward through reached left quitted")
OBJECT_PREPOSITIONS = PLACE_PREPOSITIONS | _words("to of with for by on upon about")
DETERMINERS = _words("the a an this that these those my his her our your their its some every no any")
SPEECH_VERBS = _words(
    """said says cried asked replied answered exclaimed whispered continued added returned observed remarked
    repeated murmured muttered shouted inquired rejoined"""
)
PAST_VERBS = SPEECH_VERBS | _words("had was came went took sat stood spoke saw knew gave made ran rose felt told kept")
# After one of these, a word that opens a sentence is not a name: "Will you", "Mark my words".
NOT_AFTER_A_NAME = DETERMINERS | _words("i you he she it we they me him us them there not be thou ye nothing")
FIRST_NAMES_TOO = _words("april may june august christian pope fortune")
# A short corpus may never show these in lower case.
OPENERS = _words(
    """after again already also although always among another anybody anyone anything ask back because before behind
    beside besides both bring call come down each even ever everybody everyone everything first from give go hence
    however indeed just last later leave like look many maybe meanwhile might more most much neither never next none
    nor often once only other outside over perhaps please rather see since someone something sometimes soon still such
    take tell than thank therefore though thus till today tomorrow tonight twice unless until up upon whether which
    while will without yesterday yet young"""
)
ENDINGS = ("s", "es", "ian", "ians", "ean", "ite", "ites", "ish", "ism", "esque")

NEVER_SURNAMES = (TITLES - SURNAMES_TOO) | NOT_AFTER_A_NAME

COUNTRIES = _words(
    """europe asia africa america australia britain england scotland ireland wales france germany italy spain
    portugal belgium holland netherlands switzerland austria prussia russia poland sweden norway denmark greece
    turkey egypt persia arabia india indies china japan canada mexico brazil atlantic pacific mediterranean"""
)
NOT_NAMES = (
    TITLES
    | PARTICLES
    | PLACE_ENDINGS
    | PLACE_BEGINNINGS
    | COUNTRIES
    | DETERMINERS
    | NOT_AFTER_A_NAME
    | _words(
        """monday tuesday wednesday thursday friday saturday sunday january february march april may june july
        august september october november december christmas easter michaelmas midsummer whitsuntide lent sabbath

        god dieu christ jesus almighty creator maker saviour savior redeemer messiah deity providence heaven hell
        satan devil bible scripture testament gospel psalm holy spirit ghost virgin paradise christian christianity
        catholic catholicism protestant protestantism methodist quaker jesuit puritan jew jewish muslim hindu pope
        tory whig

        english englishman englishmen englishwoman englishwomen british briton scotch scottish scot scotchman irish
        irishman welsh french frenchman frenchmen frenchwoman frenchwomen german italian spanish spaniard portuguese
        belgian flemish dutch dutchman swiss austrian prussian russian polish swedish danish greek grecian latin
        roman hebrew turk turkish egyptian persian arab arabian indian chinese japanese european african asiatic
        american saxon gothic oriental continental anglais anglaise francais francaise north south east west
        northern southern eastern western

        nature fate fortune death time love truth reason conscience fancy imagination memory destiny life somebody
        nobody papa mamma mama mum mummy mom dad daddy grandpapa grandmamma grandpa grandma granny grandfather
        grandmother ma pa majesty highness excellency ladyship lordship esq esquire jr sr mon ok tv amen of oh ah eh
        alas ay aye nay yes yea well hush ha hallo hello hullo why what who where when how here now then let one and
        but or if so for as to in on at by with do does did is are was were had has have would could should shall
        can must good dear poor old little"""
    )
)
_PLURALS = frozenset(f"{word}s" for word in NOT_NAMES - COUNTRIES if len(word) > 3) | {"jews"}


def is_common(key: str) -> bool:
    """Return whether a word is capitalised in any book, and so is no sign of this one."""
    return len(key) < 2 or key in NOT_NAMES or key in _PLURALS


def stems(key: str) -> list[tuple[str, str]]:
    """Return each name that a word could be made from, with its ending: "the Thornes", "a Thornian"."""
    if is_common(key):  # "the Halls" may be Mr. Hall's family, but "Does" is not Mr. Doe's
        return [(key[:-1], "s")] if key in _PLURALS else []
    found = [(key.removesuffix(ending), ending) for ending in ENDINGS if key.endswith(ending)]
    return [(stem, ending) for stem, ending in found if len(stem) >= (3 if ending in ("s", "es") else 5)]
