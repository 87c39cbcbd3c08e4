import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.voice.corpus import build
from lanewright.voice.corpus.chapters import split_chapters
from lanewright.voice.corpus.headings import TextBlock
from lanewright.voice.corpus.paragraphs import RemovalLog, read_blocks, unwrap
from lanewright.voice.corpus.typography import normalise, with_double_quotes
from tests.voice.corpus.books import built, chapters, gutenberg, paragraphs_of, prose, wrapped

HEADINGS = ["CHAPTER I", "CHAPTER II", "CHAPTER III"]
THREE = [prose(number) for number in range(3)]
VERSE = "The boat leaves at dawn,\nAnd no one asks the fare;\nThe heron watches from the bay\nWith a disapproving air."
ACCENTED = "The café was shut, and the naïve clerk paid £3 for a fête."


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("latin-1"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("latin-1"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\r\n").encode(),
        lambda text: text.replace("\n", " \t\n").encode() + b"\x1a",
        lambda text: text.replace("é", "e\u0301").encode(),
        lambda text: text.encode().replace("£".encode(), b"\xa3"),
    ],
    ids=["latin-1", "bom", "utf-16", "crlf", "cr", "crcrlf", "trailing", "decomposed", "one stray byte"],
)
def test_a_book_reads_the_same_however_it_was_saved(save, tmp_path):
    text = gutenberg(f"{chapters(HEADINGS)}\n{ACCENTED}")

    corpus = built(tmp_path, save(text))

    assert paragraphs_of(corpus) == [*THREE[:2], [*THREE[2], ACCENTED]]
    assert corpus.digest == built(tmp_path, text).digest


def test_the_quotes_of_windows_are_read_as_quotes(tmp_path):
    book = f"{chapters(HEADINGS)}\n\u201cIt\u2019s late\u2014go.\u201d".encode("cp1252")

    assert built(tmp_path, book).chapters[-1].paragraphs[-1] == '"It\'s late—go."'


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda paragraphs: "\n\n".join(paragraphs),
        lambda paragraphs: "\n".join(paragraphs),
        lambda paragraphs: wrapped(paragraphs, 45),
        lambda paragraphs: wrapped(paragraphs, 120),
        lambda paragraphs: textwrap.indent(wrapped(paragraphs), "    "),
        lambda paragraphs: "\n".join(textwrap.fill(each, initial_indent="   ") for each in paragraphs),
        lambda paragraphs: wrapped(paragraphs).replace("\n", "\n\n"),
    ],
    ids=["unwrapped", "no blank lines", "narrow", "wide", "margin", "first lines indented", "double spaced"],
)
def test_paragraphs_are_found_however_they_are_set_apart(lay_out, tmp_path):
    story = [prose(number, 12) for number in range(3)]
    text = "\n\n".join(f"{heading}\n{lay_out(each)}" for heading, each in zip(HEADINGS, story, strict=True))

    assert paragraphs_of(built(tmp_path, text)) == story


LETTER = (
    "Dear Sir,--The boat that you sold me has a hole in it, and I should be glad to know which of us is to mend it."
)


@pytest.mark.parametrize(
    ("given_as", "expected"),
    [
        (textwrap.indent(VERSE, "    "), [VERSE]),
        (VERSE, [VERSE]),
        (textwrap.indent(VERSE.lower(), "  "), [VERSE.lower()]),
        ("  Row on,\n  Row on.", ["Row on,\nRow on."]),
        (f"He sang:\n{textwrap.indent(VERSE, '    ')}\nand stopped.", ["He sang:", VERSE, "and stopped."]),
        (textwrap.indent(textwrap.fill(LETTER, 50), "      "), [LETTER.replace("--", "—")]),
        (
            "It was on the last day of the month that the boat was sold to poor\nMr. Nobody.",
            ["It was on the last day of the month that the boat was sold to poor Mr. Nobody."],
        ),
        (
            "It was on the last day of the month that we sold him the old ferry-\nboat, and its cargo--\nwater.",
            ["It was on the last day of the month that we sold him the old ferry-boat, and its cargo—water."],
        ),
    ],
    ids=["indented", "flush", "no capitals", "couplet", "within prose", "letter", "name", "hyphen"],
)
def test_verse_keeps_its_lines_and_prose_flows(given_as, expected, tmp_path):
    assert paragraphs_of(built(tmp_path, f"{chapters(HEADINGS)}\n{given_as}"))[-1] == [*THREE[2], *expected]


LINES = st.lists(st.text("aZ -.,\"'\t", min_size=1, max_size=80).filter(str.strip), min_size=1, max_size=6)


@given(LINES, st.integers(30, 90))
def test_unwrapping_changes_only_whitespace(lines, width):
    assert "".join(unwrap(TextBlock(tuple(lines)), width).split()) == "".join("".join(lines).split())


def test_a_build_stops_if_unwrapping_loses_anything(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "unwrap", lambda block, _: block.text.replace(",", "").replace(".", ""))

    with pytest.raises(LanewrightError, match="more than whitespace"):
        built(tmp_path, chapters(HEADINGS))


PIECES = ["CHAPTER I", "Chapter 2", "II.", "1", "BOOK I", "CONTENTS", "THE END", "PROLOGUE", "A Title", "Letter 1"]


@given(st.lists(st.tuples(st.sampled_from([*PIECES, "  So,", *THREE[0]]), st.integers(1, 4)), min_size=1, max_size=25))
def test_every_word_is_either_kept_or_accounted_for(pieces):
    text, removed = "".join(piece + "\n" * gap for piece, gap in pieces), RemovalLog()

    sections, _ = split_chapters(read_blocks(text, removed, as_typed=True), None, removed)

    kept = sum(block.words for section in sections for block in section.blocks)
    assert kept + sum(each.words for each in removed.contents()) == len(text.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u201cIt\u2019s \u2018odd\u2019\u201d", "\"It's 'odd'\""),
        ("``Go,'' he said", '"Go," he said'),
        ("« Non »", '"Non"'),
        ("so--then --- now - and – here — too", "so—then—now—and—here—too"),
        ("Mr. B____ of ----shire, 1850–52, well-made", "Mr. B—— of ——shire, 1850-52, well-made"),
        ('"I was-- " He stopped.', '"I was— " He stopped.'),
        ("_You_ said un_kind, _very_ much…  so . . .", "You said un_kind, very much... so..."),
    ],
)
def test_quotes_and_dashes_have_one_spelling(text, expected):
    assert normalise(text) == expected


@given(st.text("ab \n-—–_.'\"`\u201c\u2019«»", max_size=30))
def test_normalising_changes_no_letter(text):
    for changed in (normalise(text), with_double_quotes(text)):
        assert [each for each in changed if each.isalpha()] == [each for each in text if each.isalpha()]


def test_a_book_that_speaks_in_single_quotes_matches_one_that_speaks_in_double(tmp_path):
    single = "'It's the boys' boat,' she said, 'and 'tis called \"Heron\".'\n\n'Is it?' He called it 'a tub' later."
    double = ["\"It's the boys' boat,\" she said, \"and 'tis called 'Heron'.\"", '"Is it?" He called it "a tub" later.']

    assert paragraphs_of(built(tmp_path, f"{chapters(HEADINGS)}\n{single}"))[-1][-2:] == double
