import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.rename.leaks import open_gate
from lanewright.voice.rename.replace import _FEMALE, _MALE
from lanewright.voice.rename.run import rename_corpus
from tests.voice.corpus.books import built, chapters
from tests.voice.rename.cast import NAMES, Renamed, story


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return Renamed(tmp_path_factory.mktemp("cast"), copies=2)


def test_every_name_is_found_and_nothing_else(done):
    replaced = {name for name, kind in done.kinds.items() if kind != "keep"}

    assert replaced == {*NAMES, "Marsh", "Long", "Heron House", "Black Swan"}
    assert done.kinds["England"] == "keep"


def test_no_name_survives_in_any_form(done):
    assert done.outcome.report.passed
    assert not re.search("|".join(NAMES), done.text(1) + done.text(2), re.IGNORECASE)


@pytest.mark.parametrize("copy", [1, 2])
def test_each_form_of_a_name_gets_the_same_new_one_in_that_form(done, copy):
    new, text = done.copies[copy - 1], done.text(copy)

    for expected in (
        f'"{new["Trelask"].upper()}!" cried {new["Jory"]}. Mr. {new["Trelask"]}\'s hat was off',
        f"the {new['Quayle']}s stared",
        f"{new['Hobnell']}'s cart",
        f"read {new['Zebulon'].upper()} {new['Kittow'].upper()}, and",
        f"a heron stood near {new['Heron House']} House",
        f"at the {new['Black Swan']}, for a black swan was",
        f"Long did I wait for Mrs. {new['Long']}, who",
        f"Marsh birds called. I wrote to Mr. {new['Ostrey']} and to Miss {new['Marsh']}.",
        "on Monday from England with a French novel",
    ):
        assert expected in text
    assert new["Ostrey"][0] in "AEIOU"  # it follows "an"


def test_nothing_but_the_names_changes_and_the_split_is_kept(done):
    text = done.text()
    for old, new in done.copies[0].items():
        old = old.removesuffix(" House")
        text = re.sub(rf"\b{new.upper()}\b", old.upper(), re.sub(rf"\b{new}(?=s?\b)", old, text))

    assert text == "\n\n".join(chapter.text for chapter in done.source.chapters)
    held = [(chapter.number, chapter.held_out) for chapter in done.source.chapters]
    assert [(chapter.number, chapter.held_out) for chapter in done.corpus.chapters] == held * 2
    assert [chapter.copy for chapter in done.corpus.held_out()] == [1]


def test_gender_comes_from_titles_and_pronouns(done):
    expected = {"Ysolde": "female", "Keren": "female", "Jory": "male", "Digory": "male"}

    assert {name: done.kinds[name] for name in expected} == expected
    assert (done.kinds["Trelask"], done.kinds["Polvarth"]) == ("surname", "place")
    assert done.copies[0]["Ysolde"] in _FEMALE and done.copies[0]["Jory"] in _MALE


def test_the_narrator_is_held_for_review_and_not_given_the_pronouns_of_others(done, tmp_path):
    (wenna,) = (entry for entry in done.outcome.entries if entry.name == "Wenna")

    assert wenna.held and "narrator" in wenna.review
    assert done.copies[0]["Wenna"] not in _MALE + _FEMALE
    assert Renamed(tmp_path, story('"Good day, Miss Wenna," he said.')).kinds["Wenna"] == "female"


def test_new_names_fit_the_alphabet_and_collide_with_nothing(done, tmp_path):
    offered = done.copies[0]["Jory"], done.copies[0]["Trelask"]
    crowded = story(f"We spoke of {offered[0].lower()} and of {offered[1].lower()}s.")
    narrow = crowded.replace("THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG", "Or").replace("w", "v").replace("d", "t")

    for book in (crowded, narrow):
        (folder := tmp_path / str(len(book))).mkdir()
        result = Renamed(folder, book, copies=2)
        names = [name for copy in result.copies for name in copy.values()]
        assert set(result.corpus.alphabet) <= set(result.source.alphabet)
        assert not [name for name in names if re.search(rf"(?i)\b{name}s?\b", book)]
        assert all(len(set(copy.values())) == len(copy) for copy in result.copies)


def test_the_seed_decides_and_copies_differ(done, tmp_path):
    assert all(done.copies[0][name] != done.copies[1][name] for name in done.copies[0])
    again = Renamed(tmp_path, copies=2)
    assert again.corpus.digest == done.corpus.digest
    assert again.again(copies=2, seed=1).corpus.digest != done.corpus.digest


def test_a_word_is_a_name_only_in_the_work_that_makes_it_one(tmp_path):
    other = chapters(["Chapter 1", "Chapter 2"]) + "\nThey called that season the Long, for it was long, and long."

    result = Renamed(tmp_path, story(), other)

    assert "that season the Long, for" in result.text()
    assert open_gate(result.corpus).names_in("the Long", "book-1") == []
    assert open_gate(result.corpus).names_in("Mrs. Long", "book-1") == ["Long"]


def test_a_word_that_is_used_as_a_name_without_a_title_is_one_at_the_start_of_a_sentence_too(tmp_path):
    lines = "I will go, said Will, and I saw Will's cap. We found Will there. Will of the mill ran. Will you wait?"

    result = Renamed(tmp_path, story(lines))

    assert lines.replace("Will", result.copies[0]["Will"], 4) in result.text()


def test_a_common_word_before_a_name_is_not_taken_for_one(tmp_path):
    lines = ["I asked myself, Knew Jory of it? I asked again, Knew Ysolde?", "I knew it well. " * 50]

    assert "Knew" not in Renamed(tmp_path, story(*lines)).copies[0]


def test_edits_to_the_map_are_used_and_kept(tmp_path):
    result = Renamed(tmp_path).edit("Wenna", "  Wenna: female  # she tells it").edit("Polvarth", "  Polvarth: KEEP")
    result.edit("Jory", "  Jory: {kind: male, to: Bramwell}").edit("England", "  England: place")
    result.map.write_bytes(b"\xef\xbb\xbf" + result.map.read_bytes().replace(b"\n", b"\r\n"))
    edited = result.map.read_bytes()

    result.again()

    assert result.map.read_bytes() == edited
    assert result.outcome.report.passed
    assert result.copies[0]["Wenna"] in _FEMALE
    assert "I found Bramwell" in result.text() and "to Polvarth" in result.text() and "England" not in result.text()

    grown = Renamed(tmp_path, story("At last we reached Tregony."))
    assert "# she tells it" in grown.map.read_text()
    assert (grown.kinds["Wenna"], grown.kinds["Tregony"], grown.outcome.report.passed) == ("female", "place", True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("  Jory: mail", r"names\.yaml:\d+: unknown kind 'mail' for 'Jory'; did you mean 'male'"),
        ("  Jory: {kind: male, too: X}", "unknown field 'too'"),
        ("  Jory: {kind: male", "not YAML"),
        ("Jory: male", "indent its line"),
        ("  Jory: &a {<<: *a}", r"names\.yaml:\d+: a value starts with &"),
        pytest.param("  Jory: " + "[" * 100, "nested more than 8", id="nested"),
        ("  Jory:\u00a0mail", "unknown kind 'mail'"),
        ("  WENNA: male", "is also at"),
        ("  Jory: {to: Ysolde}", "already uses it"),
        ("  Jory: {to: Þor}", "the corpus has no 'Þ'"),
        ("  Jory: {only_in: [elsewhere]}", "not in this corpus"),
        ("  12: male", "is not a name"),
    ],
)
def test_a_mistake_in_the_map_is_named_and_the_corpus_stays(line, message, tmp_path):
    result = Renamed(tmp_path).edit("Jory", line)
    before = (result.out / "manifest.json").read_bytes()

    with pytest.raises(LanewrightError, match=message):
        result.again()
    assert (result.out / "manifest.json").read_bytes() == before


def test_a_newer_map_the_original_corpus_and_a_renamed_one_are_refused(tmp_path):
    result = Renamed(tmp_path)
    result.map.write_text(result.map.read_text().replace("version: 1", "version: 2"))

    with pytest.raises(LanewrightError, match="upgrade Lanewright"):
        result.again()
    with pytest.raises(LanewrightError, match="holds an original corpus"):
        rename_corpus(result.source.path, result.source.path, Progress())
    with pytest.raises(LanewrightError, match="already renamed"):
        rename_corpus(result.out, tmp_path / "twice", Progress())


WORDS = "Mr.|Miss|St.|Jory|JORY|Jorys|Jory's|O'Keel|Zoë|Zoe|Marsh|marsh|House|de|Will|will|said|the|I|A.|Null|May|Rue"
GAPS = [" ", " ", " ", ", ", ". ", '." "', "—", "-", "; "]


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from(WORDS.split("|")), st.sampled_from(GAPS)), min_size=30, max_size=60))
def test_whatever_the_text_the_gate_finds_nothing_that_the_renamer_left(tmp_path_factory, pieces):
    result = Renamed(tmp_path_factory.mktemp("any"), story("".join(word + gap for word, gap in pieces)))

    assert (result.outcome.report.leaks, result.outcome.report.verdict) == ([], "pass")


def test_the_commands_rename_and_catch_a_planted_name(bench):
    built(bench.folder, story())

    renamed = bench.run("adapter", "rename", "corpus", "--out", "renamed")
    with (bench.folder / "renamed/works/book-0/copy-1/002.txt").open("a") as chapter:
        chapter.write("\nAnd so Trelask went home.\n")
    planted = bench.run("adapter", "leaks", "renamed", "--json")

    assert (renamed.returncode, planted.returncode) == (0, 1)
    assert "held for review" in renamed.stdout and "The gate cannot see" in renamed.stdout
    assert [(leak["name"], leak["where"]) for leak in json.loads(planted.stdout)["leaks"]] == [
        ("Trelask", "works/book-0/copy-1/002.txt")
    ]
