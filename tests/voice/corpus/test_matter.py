from itertools import chain

import pytest

from tests.voice.corpus.books import built, chapters, gutenberg, html, paragraphs_of, prose, wrapped, write_epub

THREE = [prose(number) for number in range(3)]
STORY = chapters(["CHAPTER I", "CHAPTER II", "CHAPTER III"])
PAGES = [f"<h2>Chapter {n}</h2>{html(each)}" for n, each in enumerate(THREE, 1)]
COPYRIGHT = "Copyright © 2020 by Nobody Known\n\nAll rights reserved. None of it may be copied.\n\nISBN 0-00-000000-0"


def from_pages(folder, *pages, labels=None):
    named = {f"{at}.xhtml": page for at, page in enumerate(pages)}
    return paragraphs_of(built(folder, write_epub(folder / "book.epub", named, labels=labels)))


@pytest.mark.parametrize(
    "closing",
    [
        "END OF THE SALT FERRY",
        "End of The Salt Ferry, by Nobody Known",
        "_Inkley & Co. Ltd._, _Printers_, _London_.",
        "Printed by Inkley and Sons, at the sign of the heron.",
        "Typographical errors corrected by the etext transcriber:\n\nteh => the",
        "Note from the transcriber: the spelling was left alone.",
        COPYRIGHT,
    ],
)
def test_a_closing_line_of_a_printer_a_publisher_or_a_transcriber_goes(closing, tmp_path):
    assert paragraphs_of(built(tmp_path, gutenberg(f"{STORY}\n{closing}"))) == THREE


def test_a_copyright_page_goes_from_both_ends_of_a_book_with_no_headings(tmp_path):
    book = "\n\n".join([COPYRIGHT, wrapped(prose(1, 20)), COPYRIGHT])

    assert list(chain(*paragraphs_of(built(tmp_path, book)))) == prose(1, 20)


@pytest.mark.parametrize(
    "ending",
    [
        ["He wrote on the slate:", "THE END", *prose(9)],
        ["The paper ran thus:—", "APPENDIX", *prose(9)],
        ["Published in London, my book was never read."],
        ["Printed by Inkley, at a loss.", *prose(9)],
    ],
)
def test_the_last_chapter_keeps_what_only_looks_like_back_matter(ending, tmp_path):
    assert paragraphs_of(built(tmp_path, f"{STORY}\n{wrapped(ending)}")) == [*THREE[:2], THREE[2] + ending]


@pytest.mark.parametrize(
    ("page", "label"),
    [
        ("<p>Ferry</p>", "Half Title"),
        ("<p>Ferry</p>", "The Salt Ferry"),
        ("<h2>The Salt Ferry</h2><p>Continued</p>", None),
        ("<h1>Flood</h1><p>A motto for the second part.</p>", None),
    ],
)
def test_a_half_title_is_no_chapter_and_no_part_of_one(page, label, tmp_path):
    assert from_pages(tmp_path, PAGES[0], page, *PAGES[1:], labels=label and {"1.xhtml": label}) == THREE


@pytest.mark.parametrize("heading", ["Acknowledgments", "Reading Group Guide"])
def test_what_a_publisher_puts_after_the_back_matter_is_no_chapter(heading, tmp_path):
    back = (f"<h2>{heading}</h2>{html(prose(8))}", f"<h2>The Next Ferry</h2>{html(prose(9))}")

    assert from_pages(tmp_path, *PAGES, *back) == THREE


def test_a_short_section_under_a_heading_like_a_publishers_stays(tmp_path):
    pages = (f"{PAGES[0]}<h3>The Note</h3><p>It said that he had gone.</p>", *PAGES[1:])

    assert from_pages(tmp_path, *pages) == [[*THREE[0], "It said that he had gone."], *THREE[1:]]


def test_paragraphs_that_only_a_line_break_parts_are_not_verse(tmp_path):
    assert from_pages(tmp_path, *(f"<h2>{n}</h2>{'<br/>'.join(each)}" for n, each in enumerate(THREE, 1))) == THREE


def test_bare_page_numbers_and_marks_of_emphasis_go(tmp_path):
    marked = "*Never* was **so\n_un_kind** a word said of Lord B*** or Lady C***, nor 2 * 3 * 4 times."

    corpus = built(tmp_path, f"{STORY}\n104\n\n{marked}")

    plain = "Never was so unkind a word said of Lord B*** or Lady C***, nor 2 * 3 * 4 times."
    assert paragraphs_of(corpus) == [*THREE[:2], [*THREE[2], plain]]
