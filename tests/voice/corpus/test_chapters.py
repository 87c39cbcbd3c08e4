import textwrap
from itertools import chain

import pytest

from tests.voice.corpus.books import ROMAN, built, chapters, gutenberg, paragraphs_of, prose, wrapped

FOUR = [prose(number) for number in range(4)]
TITLES = ["The Ferry", "A Letter from Town", "Low Water", "What the Clerk Knew"]
WORDS = ["One", "Two", "Three", "Four"]
ORDINALS = ["First", "Second", "Third", "Last"]
STYLES = {
    "roman": [f"CHAPTER {n}." for n in ROMAN[:4]],
    "arabic": [f"Chapter {n}" for n in range(1, 5)],
    "lower case": [f"chapter {n.lower()}" for n in ROMAN[:4]],
    "words": [f"CHAPTER {word.upper()}" for word in WORDS],
    "twenties": [f"Chapter Twenty-{word}" for word in WORDS],
    "ordinals": [f"Chapter the {word}" for word in ORDINALS],
    "ordinal first": [f"THE {word.upper()} CHAPTER" for word in ORDINALS],
    "shortened": [f"CHAP. {n}." for n in ROMAN[:4]],
    "staves": [f"STAVE {n}: {title.upper()}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "centred": [f"{'':30}CHAPTER {n}" for n in ROMAN[:4]],
    "spaced out": [f"C H A P T E R   {' '.join(n)}" for n in ROMAN[:4]],
    "italic": [f"_Chapter {n}_" for n in ROMAN[:4]],
    "title after a dash": [f"CHAPTER {n}--{title}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "title after a hyphen": [f"CHAPTER {n}-{title.upper()}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "title after a comma": [f"Chapter {word}, {title}" for word, title in zip(WORDS, TITLES, strict=True)],
    "title after a colon": [f"Chapter {n}: {title}" for n, title in enumerate(TITLES, 1)],
    "title on the next line": [f"CHAPTER {n}.\n{title}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "title over two lines": [f"CHAPTER {n}. THE FERRY\nAND ITS MASTER" for n in ROMAN[:4]],
    "title below": [f"CHAPTER {n}.\n\n{title.upper()}." for n, title in zip(ROMAN, TITLES, strict=False)],
    "argument below": [f"CHAPTER {n}.\n\nIn which the tide turns, and nobody is the wiser." for n in ROMAN[:4]],
    "argument that wraps": [
        textwrap.fill(
            f"Chapter {n.lower()}. -- In which the tide turns, and nobody who lives by the river is the wiser."
        )
        for n in ROMAN[:4]
    ],
    "synopsis": [f"CHAPTER {n}.\n\nA start.--The boat leaks.--We bail.--Supper." for n in ROMAN[:4]],
    "bare roman": [f"{n}." for n in ROMAN[:4]],
    "bare roman, no stop": ROMAN[:4],
    "bare arabic": ["1", "2", "3", "4"],
    "between dashes": ["- 1 -", "- 2 -", "- 3 -", "- 4 -"],
    "in brackets": ["(1)", "(2)", "(3)", "(4)"],
    "days": [f"Day {word}" for word in WORDS],
    "narrators": ["ANNA", "BEN", "CARA", "ANNA"],
    "a half-title for each volume": [
        "CHAPTER I",
        "CHAPTER II",
        "THE SALT FERRY.\n\nVOL. II.\n\nCHAPTER III",
        "CHAPTER IV",
    ],
    "a book's last line": ["CHAPTER I", "CHAPTER II", "The end of the first book.\n\n\nCHAPTER III", "CHAPTER IV"],
    "bare words": [word.upper() for word in WORDS],
    "numbered titles": [f"{n}. {title.upper()}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "some titled": ["I. The Ferry", "II.", "III. Low Water", "IV."],
    "number, then title": [f"{n}\n\n{title}" for n, title in zip(ROMAN, TITLES, strict=False)],
    "titles in capitals": [title.upper() for title in TITLES],
    "titles": TITLES,
    "markdown": [f"## {title}" for title in TITLES],
    "underlined": [f"Chapter {n}\n=========" for n in range(1, 5)],
    "letters": [f"LETTER {n}" for n in ROMAN[:4]],
    "books only": [f"BOOK {n}" for n in ROMAN[:4]],
    "misnumbered": ["CHAPTER I", "CHAPTER II", "CHAPTER II", "CHAPTER IV"],
    "volumes": ["VOLUME I\n\nCHAPTER I", "CHAPTER II", "END OF VOL. I.\n\n\nVOLUME II\n\nCHAPTER I", "CHAPTER II"],
    "books with titles": ["BOOK THE FIRST\nEBB\n\nI.", "II.", "Book the Second--Flood\n\n\nI.", "II."],
    "parts": ["PART ONE\nChapter 1", "Chapter 2", "PART TWO\n\nA motto, in a few words.\n\nChapter 3", "Chapter 4"],
    "book and chapter in one": [f"BOOK {b}. CHAPTER {c}." for b in ROMAN[:2] for c in ROMAN[:2]],
    "a title page for each volume": [
        "CHAPTER I",
        "CHAPTER II",
        "THE SALT FERRY.\n\nBY NOBODY KNOWN.\n\nVOL. II.\n\nLONDON: 1850.\n\nCHAPTER I",
        "CHAPTER II",
    ],
    "prologue and epilogue": ["PROLOGUE", "CHAPTER I", "CHAPTER II", "EPILOGUE"],
    "opening letters": ["Letter 1", "Letter 2", "Chapter 1", "Chapter 2"],
}
TITLE_PAGE = "THE SALT FERRY\n\nBy Nobody Known"
PREFACE = f"PREFACE.\n\n{wrapped(prose(90, 2))}"


@pytest.mark.parametrize("style", STYLES)
def test_each_style_of_heading_gives_the_chapters_and_nothing_else(style, tmp_path):
    corpus = built(tmp_path, gutenberg(TITLE_PAGE, PREFACE, chapters(STYLES[style]), "THE END"))

    assert paragraphs_of(corpus) == FOUR
    assert corpus.manifest.works[0].split == "headings"


@pytest.mark.parametrize("between", ["\n", "\n\n"], ids=["close", "spaced"])
@pytest.mark.parametrize("style", STYLES)
def test_a_table_of_contents_in_the_same_style_is_not_counted(style, between, tmp_path):
    listed = between.join(heading.replace("\n\n", between) for heading in STYLES[style])
    book = gutenberg(TITLE_PAGE, f"CONTENTS\n\n{listed}", PREFACE, chapters(STYLES[style]))

    assert paragraphs_of(built(tmp_path, book)) == FOUR


@pytest.mark.parametrize("style", ["roman", "bare roman", "titles in capitals"])
def test_contents_with_no_heading_of_their_own_and_a_foreword_with_none(style, tmp_path):
    book = "\n\n".join([*STYLES[style], wrapped(prose(90, 1)), "\n", chapters(STYLES[style])])

    assert paragraphs_of(built(tmp_path, book)) == FOUR


def test_contents_with_page_numbers_and_synopses_and_contents_at_the_back(tmp_path):
    front = "\n\n".join(f"CHAPTER {n}.\n\n{wrapped(prose(80, 1, 2))} . . . {9 * at}" for at, n in enumerate(ROMAN[:4]))
    back = "\n".join(f"CHAPTER {n}. {title} ...... 12" for n, title in zip(ROMAN, TITLES, strict=False))

    assert paragraphs_of(built(tmp_path, gutenberg(front, chapters(STYLES["roman"]), back))) == FOUR


@pytest.mark.parametrize(
    "heading",
    [
        "APPENDIX A",
        "NOTES",
        "FOOTNOTES:",
        "INDEX.",
        "FINIS.",
        "Transcriber's Notes:",
        "BY THE SAME AUTHOR",
        "Afterword",
    ],
)
def test_back_matter_is_left_out_and_accounted_for(heading, tmp_path):
    corpus = built(tmp_path, gutenberg(chapters(STYLES["roman"]), f"{heading}\n\n{wrapped(prose(91, 1))}"))

    removed = {each.what: each for each in corpus.manifest.works[0].removed}
    assert paragraphs_of(corpus) == FOUR
    assert removed["back matter"].words == len(f"{heading} {prose(91, 1)[0]}".split())


@pytest.mark.parametrize(
    "paragraph",
    [
        "Produced by a long course of neglect, the leak was now as wide as a hand.",
        "Chapter three of the manual was missing, and so we guessed.",
        "Chapter 2 was the one that he liked, for it had a map in it.",
        "Part one of the plan was to say nothing.",
        "I went.",
        "End of the matter, said my aunt.",
        "The end of the rope was wet.",
        "Notice.",
        "A Note.",
        "M. Dupin came by the evening boat.",
        "[He was wrong there, as I found later.]",
        "Contents of the box: string, wax, and a key.",
    ],
)
def test_a_story_may_use_the_words_of_boilerplate_and_headings(paragraph, tmp_path):
    story = [FOUR[0], [paragraph, *FOUR[1]], FOUR[2], [*FOUR[3][:2], paragraph, *FOUR[3][2:]]]
    text = "\n\n\n".join(f"CHAPTER {n}\n\n{wrapped(each)}" for n, each in zip(ROMAN, story, strict=False))

    assert paragraphs_of(built(tmp_path, gutenberg(text))) == story


def test_numbered_stanzas_and_sections_within_a_chapter_do_not_split_it(tmp_path):
    poem = "\n\n".join(f"{n}.\n\n  The tide comes in,\n  The tide goes out." for n in ROMAN[:3])
    with_poem = chapters(STYLES["bare roman"]).replace("\n\n\n\nIII.", f"\n\n{poem}\n\n\n\nIII.")
    with_sections = chapters(["I. THE FERRY\n\nI.", "II.", "III.", "II. LOW WATER", "III. THE CLERK", "IV. HOME"])

    first, second = built(tmp_path, with_poem, with_sections).manifest.works

    assert [each.heading for each in first.chapters] == STYLES["bare roman"]
    assert first.chapters[1].words == len(" ".join(FOUR[1]).split()) + 3 * 8
    assert [each.heading[:4] for each in second.chapters] == ["I. T", "II. ", "III.", "IV. "]


def test_a_chapter_of_one_line_is_still_a_chapter(tmp_path):
    text = f"{chapters(['Chapter 1', 'Chapter 2'])}\n\nChapter 3\n\nIt rained.\n\n{chapters(['Chapter 4'], 3)}"

    assert paragraphs_of(built(tmp_path, text)) == [*FOUR[:2], ["It rained."], FOUR[3]]


def test_a_part_with_no_chapters_is_a_chapter_itself(tmp_path):
    text = chapters(["PART I\n\nChapter 1", "Chapter 2", "PART II\n\n1.", "PART III\n\nChapter 1"])

    assert paragraphs_of(built(tmp_path, text)) == FOUR


def test_footnotes_in_the_middle_of_a_chapter_do_not_end_it(tmp_path):
    rest = prose(9, 12)
    text = chapters(["Chapter 1", f"FOOTNOTES:\n\n[1] Or so.\n\n{wrapped(rest)}\n\nChapter 2", "Chapter 3"])

    assert paragraphs_of(built(tmp_path, text)) == [FOUR[0] + rest, *FOUR[1:3]]


def test_short_chapters_and_short_first_paragraphs_are_not_taken_for_contents_or_titles(tmp_path):
    openings = ["He came--late--and wet.", "It rained.", "Nobody spoke of it."]
    short = "\n\n\n".join(f"Chapter {n}\n\n\n{each}\n\n\nSo it went." for n, each in enumerate(openings, 1))
    long = chapters(["Chapter 1", "Chapter 2", "Chapter 3"]).replace("\n\n", "\n\n\n")
    expected = [[each.replace("--", "—"), "So it went."] for each in openings]

    assert paragraphs_of(built(tmp_path, f"{long}\n\nVOLUME II\n\n\n{short}", short)) == FOUR[:3] + expected * 2


def test_contents_with_synopses_are_left_out_though_a_chapter_is_misnumbered(tmp_path):
    listed = "\n\n".join(f"CHAPTER {n}\n\n{wrapped(prose(80, 1, 2))}" for n in ROMAN[:4])

    assert paragraphs_of(built(tmp_path, gutenberg(listed, chapters(STYLES["misnumbered"]), listed))) == FOUR


def test_a_first_chapter_with_no_heading_is_not_lost(tmp_path):
    text = f"{TITLE_PAGE}\n\n{wrapped(FOUR[0])}\n\n{chapters(['Chapter 2', 'Chapter 3', 'Chapter 4'], 1)}"

    assert paragraphs_of(built(tmp_path, text)) == FOUR


def test_illustrations_footnotes_and_page_numbers_go_and_the_sentence_is_whole(tmp_path):
    marked = (
        "The boat[1] was late,[A] and the\n\n[Illustration: THE BOAT\n\n[_Copyright 1899._]]\n\n"
        "clerk was [Pg 12] later{13} still.\n\n{The clerk arrives: p12.jpg}\n\n[Footnote 1: It was\n\nalways late.]\n\n"
        "[1] As ever.\n\n*See above.\n\n[Transcriber's Note: a line is missing.]\n\n"
        "[Illustration]\n\n    * * * * *\n\n"
        "[Illustration: never closed\n\n"
    )
    text = chapters(["[Illustration: A HERON\n\n\nChapter I.]", "Chapter II.", "Chapter III.", "Chapter IV."])
    text = text.replace("\n\n\n\nChapter III.", f"\n\n{marked}FOOTNOTES:\n\n2. Or so.\n\n\nChapter III.")

    whole = "The boat was late, and the clerk was later still."
    assert paragraphs_of(built(tmp_path, gutenberg(text))) == [FOUR[0], [*FOUR[1], whole], *FOUR[2:]]


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("***START OF THE PROJECT GUTENBERG EBOOK X***", "***END OF THE PROJECT GUTENBERG EBOOK X***"),
        ("*** START OF THIS PROJECT GUTENBERG EBOOK A LONG\nTITLE ***", "End of Project Gutenberg's A Long Title"),
        ("*END*THE SMALL PRINT! FOR PUBLIC DOMAIN ETEXTS*Ver.04.29.93*END*", "End of the Project Gutenberg Etext of X"),
    ],
)
def test_each_layout_of_boilerplate_is_stripped_even_with_no_headings(start, end, tmp_path):
    credit = "E-text prepared by a volunteer, who read it twice\nand found it dull."
    story = ["Produced by the damp, a green stain had spread over the whole of the north wall.", *prose(1, 20)]
    text = "\n\n".join([wrapped(prose(70)), start, credit, TITLE_PAGE, wrapped(story), end, wrapped(prose(71))])

    assert list(chain(*paragraphs_of(built(tmp_path, text)))) == story


def test_a_book_with_no_headings_is_split_by_size_and_says_so(tmp_path):
    story = prose(1, 300)

    corpus = built(tmp_path, wrapped(story))

    (work,) = corpus.manifest.works
    assert work.split == "size"
    assert any("no chapter headings" in each and "split by size" in each for each in corpus.manifest.warnings)
    assert list(chain(*paragraphs_of(corpus))) == story
    assert all(2200 < chapter.words < 2800 for chapter in work.chapters)


def test_much_matter_left_out_is_a_warning(tmp_path):
    corpus = built(tmp_path, f"INTRODUCTION\n\n{wrapped(prose(90, 12))}\n\n{chapters(STYLES['roman'])}")

    assert paragraphs_of(corpus) == FOUR
    assert any("left out as front or back matter" in each for each in corpus.manifest.warnings)
