import codecs
import hashlib
import json
import os
from pathlib import Path

import pytest

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus import sources
from lanewright.voice.corpus.build import build_corpus
from lanewright.voice.corpus.folder import open_corpus, read_manifest
from lanewright.voice.verify import verify_corpus
from tests.voice.corpus.books import built, chapters, gutenberg, html, paragraphs_of, prose

BOOK = gutenberg(chapters([f"Chapter {number}" for number in range(1, 21)]))
OTHER = chapters(["Chapter 1", "Chapter 2", "Chapter 3"], first=50)


def faults(folder, moved_to=None):
    checks = verify_corpus(folder, read_manifest(folder), moved_to, Progress())
    return {check.name: check.verdict for check in checks if check.verdict != "pass"}


def test_the_commands_build_and_verify_and_leave_the_source_alone(bench):
    (source := bench.folder / "Salt Ferry.txt").write_text(BOOK)
    source.chmod(0o444)
    before = source.stat().st_mtime_ns

    result = bench.run("corpus", "build", source.name, "--out", "out", "--json")
    verified = bench.run("corpus", "verify", "out")
    (bench.folder / "out/works/salt-ferry/001.txt").write_text("Changed.\n")
    tampered = bench.run("corpus", "verify", "out", "--json")

    (work,) = json.loads(result.stdout)["works"]
    assert (work["chapters"], work["words"]) == (20, sum(len(" ".join(prose(n)).split()) for n in range(20)))
    assert work["source"]["digest"] == f"sha256:{hashlib.sha256(BOOK.encode()).hexdigest()}"
    assert work["rights"].startswith("Project Gutenberg #99999")
    assert (source.read_text(), source.stat().st_mtime_ns) == (BOOK, before)
    assert (result.returncode, verified.returncode, tampered.returncode) == (0, 0, 1)
    assert verified.stdout.startswith("PASS")
    assert "001.txt has changed" in json.loads(tampered.stdout)["checks"][0]["summary"]


def test_whole_chapters_are_held_out_of_each_work_by_the_seed(tmp_path):
    def held(*books, **options):
        return [(chapter.number, chapter.text) for chapter in built(tmp_path, *books, **options).held_out()]

    assert len(held(BOOK)) == 2
    assert held(BOOK, OTHER) == held(BOOK) + held(OTHER)
    assert len(held(OTHER)) == 1
    assert held(BOOK, seed=1) != held(BOOK)
    assert (len(held(BOOK, hold_out=0)), len(held(BOOK, hold_out=1))) == (0, 20)
    corpus = built(tmp_path, BOOK)
    assert len(corpus.training()) == 18
    assert not {each.text for each in corpus.training()} & {each.text for each in corpus.held_out()}


def test_the_alphabet_is_that_of_the_chapters_and_unstated_rights_are_asked_for(tmp_path):
    corpus = built(tmp_path, f"PREFACE\n\nÞis is left out.\n\n{OTHER}\nA café.")

    assert set(corpus.alphabet) == set("".join(chapter.text for chapter in corpus.chapters)) - {"\n"}
    assert "é" in corpus.alphabet and "Þ" not in corpus.alphabet
    assert any("--rights" in warning for warning in corpus.manifest.warnings)
    assert any("too small" in warning for warning in corpus.manifest.warnings)
    assert built(tmp_path, OTHER, rights="my own").manifest.works[0].rights == "my own"


def edit_manifest(folder, change):
    document = json.loads((folder / "manifest.json").read_text())
    change(document)
    (folder / "manifest.json").write_text(json.dumps(document))


def swap_held_out(document):
    for chapter in document["works"][0]["chapters"]:
        chapter["held_out"] = chapter["number"] == 1


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda out: None, {}),
        (lambda out: (out / "works/book-0/002.txt").unlink(), {"chapters": "fail", "manifest": "fail"}),
        (lambda out: (out / "works/book-0/099.txt").write_text("x"), {"chapters": "fail"}),
        (lambda out: (out.parent / "book-0.txt").write_text(BOOK + " "), {"source of book-0": "fail"}),
        (lambda out: (out.parent / "book-0.txt").unlink(), {"source of book-0": "inconclusive"}),
        (lambda out: edit_manifest(out, swap_held_out), {"manifest": "fail", "held_out": "fail"}),
        (lambda out: edit_manifest(out, lambda d: d.update(alphabet="ab")), {"manifest": "fail"}),
        (
            lambda out: edit_manifest(out, lambda d: d["works"][0].update(unwrapped_digest="x")),
            {"source of book-0": "fail"},
        ),
        (
            lambda out: (out / "works/book-0/002.txt").write_text("*** END OF THE PROJECT GUTENBERG EBOOK X ***\n"),
            {"chapters": "fail", "manifest": "fail", "boilerplate": "fail"},
        ),
    ],
    ids=["sound", "lost", "added", "source", "no source", "split", "alphabet", "proof", "boilerplate"],
)
def test_verify_names_what_has_changed(damage, expected, tmp_path):
    damage(built(tmp_path, BOOK).path)

    assert faults(tmp_path / "corpus") == expected


def test_a_corpus_that_git_checked_out_on_windows_is_the_same(tmp_path):
    corpus = built(tmp_path, OTHER)
    for file in filter(Path.is_file, corpus.path.rglob("*")):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))

    assert (open_corpus(corpus.path), faults(corpus.path)) == (corpus, {})


def test_a_chapter_past_the_limit_is_not_read(tmp_path):
    os.truncate(built(tmp_path, OTHER).path / "works/book-0/001.txt", 8 << 30)

    with pytest.raises(LanewrightError, match=r"001\.txt: the file is larger than 1 GiB"):
        open_corpus(tmp_path / "corpus")


def test_html_and_markdown_give_what_the_same_book_as_text_gives(tmp_path):
    three = [prose(50 + number) for number in range(3)]
    body = "".join(f"<h2>Chapter {at}</h2>{html(each)}" for at, each in enumerate(three, 1))
    page = f"<!DOCTYPE html>\n<html><head><title>The Ferry</title></head><body>{body}</body></html>"
    markdown = "---\ntitle: The Ferry\n---\n\n" + "".join(
        f"## Chapter {at}\n\n![A heron](img/{at}.png)\n\n> {a}\n>\n> {b}[^{at}]\n\n[{c}](https://example.org)\n\n{d}\n\n"
        f"[^{at}]: A note.\n\n"
        for at, (a, b, c, d) in enumerate(three, 1)
    )

    assert paragraphs_of(built(tmp_path, markdown)) == three
    assert paragraphs_of(corpus := built(tmp_path, page.encode("utf-16"))) == three
    assert (corpus.manifest.works[0].source.format, corpus.manifest.works[0].source.encoding) == ("html", "utf-16")


def test_verify_follows_books_that_have_moved(tmp_path):
    corpus = built(tmp_path, BOOK)
    (tmp_path / "shelf").mkdir()
    (tmp_path / "book-0.txt").rename(tmp_path / "shelf/book-0.txt")

    assert faults(corpus.path, tmp_path / "shelf") == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "upgrade Lanewright"),
        (lambda d: d["works"][0]["chapters"][0].update(file="works/../../book-0.txt"), "is damaged"),
        (lambda d: d["works"][0]["chapters"][0].update(digest="x"), "has changed"),
        (
            lambda d: d["works"][0]["chapters"][0].update(held_out=not d["works"][0]["chapters"][0]["held_out"]),
            "digest",
        ),
    ],
    ids=["newer", "outside", "chapter", "split"],
)
def test_a_corpus_that_is_newer_or_altered_does_not_open(change, message, tmp_path):
    edit_manifest(built(tmp_path, OTHER).path, change)

    with pytest.raises(LanewrightError, match=message):
        open_corpus(tmp_path / "corpus")


@pytest.mark.parametrize(
    ("book", "message"),
    [
        (b"", "is empty"),
        (b"\n \n", "has no text"),
        (gutenberg(""), "no text but boilerplate"),
        ("It rained all day.", "too small: it has 4 words"),
        (b"%PDF-1.7 and so on", "not plain text, HTML or an EPUB"),
        (b"\x80\x04\x95" + bytes(range(32)) * 9, "not plain text, HTML or an EPUB"),
        ("Дождь шёл весь день, и паром стоял. ".encode("cp1251") * 9, "save it as UTF-8"),
        ('<?xml version="1.0"?><FictionBook/>', "not plain text, HTML or an EPUB"),
        ("<html>\n<p>It rained.<![wet[x]]>", "damaged at line 2|too small"),  # a later Python passes over it
        ("<html>\n<p>It rained." + "<a " * 2000, "damaged at line 2: a tag or a comment is never closed"),
        ("a" + "\u0301\u0316" * 501, "1,000 accents or symbols"),
        (BOOK + BOOK, "several Project Gutenberg books"),
        ("a" * 200_001, "larger than"),
    ],
    ids=[
        "empty",
        "blank",
        "boilerplate",
        "small",
        "pdf",
        "binary",
        "code page",
        "xml",
        "section",
        "open tag",
        "accents",
        "two books",
        "large",
    ],
)
def test_what_is_not_a_book_gets_a_plain_message(book, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_TEXT_BYTES", 200_000)

    with pytest.raises(LanewrightError, match=rf"book-0\.txt: .*{message}"):
        built(tmp_path, book)


def test_nothing_of_the_users_is_overwritten(tmp_path):
    out = built(tmp_path, BOOK).path
    (out / "notes.txt").write_text("mine")
    (edited := out / "works/book-0/001.txt").write_text("My own words.\n")

    with pytest.raises(LanewrightError, match="the edit would be lost"):
        built(tmp_path, OTHER)
    with pytest.raises(LanewrightError, match="would be replaced"):
        built(tmp_path, edited, force=True)
    with pytest.raises(LanewrightError, match="is empty"):
        built(tmp_path, b"", force=True)
    assert edited.read_text() == "My own words.\n"
    assert len(built(tmp_path, OTHER, force=True).chapters) == len(list(out.glob("works/*/*"))) == 3
    assert sorted(path.name for path in out.iterdir()) == ["manifest.json", "notes.txt", "works"]

    (tmp_path / "site").mkdir()
    (tmp_path / "site/manifest.json").write_text("{}")
    with pytest.raises(LanewrightError, match="would be overwritten"):
        build_corpus([tmp_path / "book-0.txt"], tmp_path / "site", Progress())
