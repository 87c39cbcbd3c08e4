import struct
import zipfile

import pytest

from lanewright.errors import LanewrightError
from lanewright.voice.corpus import sources
from tests.voice.corpus.books import built, chapters, html, paragraphs_of, prose, write_epub

THREE = [prose(number) for number in range(3)]
TITLES = ["The Ferry", "Low water", "Home"]
PAGES = {f"c {n}.xhtml": f"<h2>Chapter {n + 1}</h2>{html(each)}" for n, each in enumerate(THREE)}


@pytest.mark.parametrize("version", [2, 3])
def test_an_epub_gives_what_the_same_book_as_text_gives(version, tmp_path):
    pages = {
        "title.xhtml": "<h1>The Salt Ferry</h1><p>By Nobody Known</p>",
        "toc.xhtml": "<h2>Contents</h2>" + "".join(f'<p><a href="x">Chapter {n}</a></p>' for n in (1, 2, 3)),
        **PAGES,
        "about.xhtml": f"<h2>About the Author</h2>{html(prose(9, 1))}",
    }

    corpus = built(tmp_path, write_epub(tmp_path / "book.epub", pages, version))

    (work,) = corpus.manifest.works
    assert (work.title, work.author, work.rights) == ("The Salt Ferry", "Nobody Known", "CC0")
    assert paragraphs_of(corpus) == THREE
    assert corpus.digest == built(tmp_path, chapters(["Chapter 1", "Chapter 2", "Chapter 3"])).digest


LAYOUTS = {
    "one file": ({"all.xhtml": "".join(PAGES.values())}, {}),
    "a chapter over two files": (
        {"a.xhtml": f"<h2>I</h2>{html(THREE[0])}<h2>II</h2>{html(THREE[1][:2])}"}
        | {"b.xhtml": f"{html(THREE[1][2:])}<h2>III</h2>{html(THREE[2])}"},
        {},
    ),
    "titles": ({f"{n}.xhtml": f"<h1>{TITLES[n]}</h1>{html(THREE[n])}" for n in range(3)}, {}),
    "number and title": (
        {f"{n}.xhtml": f"<hgroup><h2>{n + 1}</h2><p>{TITLES[n]}</p></hgroup>{html(THREE[n])}" for n in range(3)},
        {},
    ),
    "title after a break": (
        {f"{n}.xhtml": f"<h2>CHAPTER {n + 1}<br/><small>{TITLES[n]}</small></h2>{html(THREE[n])}" for n in range(3)},
        {},
    ),
    "headings as paragraphs": (
        {f"{n}.xhtml": f'<p class="big">{TITLES[n]}</p>{html(THREE[n])}' for n in range(3)},
        {f"{n}.xhtml": TITLES[n] for n in range(3)},
    ),
    "headings only in the contents": (
        {"all.xhtml": "".join(f'<div id="c{n}"><img src="x.png" alt=""/>{html(THREE[n])}</div>' for n in range(3))},
        {f"all.xhtml#c{n}": TITLES[n] for n in range(3)},
    ),
    "marked matter": (
        {"a.xhtml": f'<section epub:type="foreword"><h2>To the Reader</h2>{html(prose(8))}</section>'}
        | {f"{n}.xhtml": f"<h2>{TITLES[n]}</h2>{html(THREE[n])}" for n in range(3)}
        | {"z.xhtml": f'<section role="doc-colophon"><h2>Of This Edition</h2>{html(prose(9))}</section>'},
        {},
    ),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_chapters_follow_the_headings_and_not_the_files(layout, version, tmp_path):
    pages, labels = LAYOUTS[layout]

    assert paragraphs_of(built(tmp_path, write_epub(tmp_path / "book.epub", pages, version, labels))) == THREE


def test_notes_page_numbers_and_pictures_go_and_verse_stays(tmp_path):
    more = (
        '<p><img alt="T" src="t.png"/>he <i>old</i> boat<a epub:type="noteref" href="#n">1</a> was<sup>2</sup>'
        '<span class="pagenum">[12]</span> Tom&rsquo;s &amp; mine.</p><aside epub:type="footnote"><p>No.</p></aside>'
        "<figure><img src='x.png'/><figcaption>The boat</figcaption></figure><p>Row on,<br/>\nRow on.</p>"
        '<div class="stanza"><span class="i0">Ebb tide,<br/></span>\n<span class="i2">Flood tide.<br/></span></div>'
    )
    pages = {**PAGES, "c 2.xhtml": PAGES["c 2.xhtml"] + more}

    found = paragraphs_of(built(tmp_path, write_epub(tmp_path / "book.epub", pages)))

    assert found[2][4:] == ["The old boat was Tom's & mine.", "Row on,\nRow on.", "Ebb tide,\nFlood tide."]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"META-INF/encryption.xml": '<CipherReference URI="OPS/text/c%200.xhtml"/>'}, "DRM"),
        ({"OPS/book.opf": '<!DOCTYPE x [<!ENTITY a "aaaa">]><package>&a;</package>'}, "declares entities"),
        ({"OPS/book.opf": "<package>"}, "damaged"),
        ({"OPS/text/c 1.xhtml": "<div>" * 600}, "nested more than 500 deep"),
        ({"OPS/text/c 1.xhtml": "a " * 40_000}, "text expands to more than"),
        ({"picture.png": "\0" * 300_000}, "archive expands to more than"),
    ],
    ids=["drm", "entities", "xml", "nesting", "text", "whole"],
)
def test_an_epub_past_a_limit_or_damaged_is_refused_plainly(extra, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_PAGE_BYTES", 50_000)
    monkeypatch.setattr(sources, "MAX_EXPANDED_BYTES", 200_000)

    with pytest.raises(LanewrightError, match=rf"book\.epub: .*{message}"):
        built(tmp_path, write_epub(tmp_path / "book.epub", PAGES, extra=extra))
    assert not (tmp_path / "corpus").exists()


def test_a_member_that_understates_its_size_is_not_expanded(tmp_path):
    path = write_epub(tmp_path / "book.epub", PAGES, extra={"OPS/text/c 1.xhtml": "a" * 123_456})
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 123_456), struct.pack("<I", 100)))

    with pytest.raises(LanewrightError, match="damaged"):
        built(tmp_path, path)


def test_half_an_epub_and_another_kind_of_archive_are_named(tmp_path):
    whole = write_epub(tmp_path / "book.epub", PAGES).read_bytes()
    with zipfile.ZipFile(tmp_path / "book.docx", "w") as archive:
        archive.writestr("word/document.xml", "<x/>")

    with pytest.raises(LanewrightError, match="cut short"):
        built(tmp_path, whole[: len(whole) // 2])
    with pytest.raises(LanewrightError, match="not an EPUB"):
        built(tmp_path, tmp_path / "book.docx")
