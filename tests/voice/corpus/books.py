"""Invented books, laid out as publishers and transcribers lay out real ones."""

import random
import textwrap
import zipfile

from lanewright.progress import Progress
from lanewright.voice.corpus.build import build_corpus
from lanewright.voice.corpus.folder import open_corpus

_SUBJECTS = "the ferryman|my aunt|a grey heron|the old clerk|our lodger|the quick boy|a zealous judge".split("|")
_VERBS = "mended|forgot|carried home|walked past|examined|very nearly sold|asked about".split("|")
_OBJECTS = "the broken gate|a box of wax candles|the last boat|an unpaid bill|the kitchen clock".split("|")
_OPENERS = """After dinner|Before long|Come winter|During the storm|Every week|For a wager|Given time|However
In the dark|Just then|Kindly enough|Later|Meanwhile|No doubt|Once|Perhaps|Rather late|Soon|That night|Until then
Very often|When it rained|Yesterday""".replace("\n", "|").split("|")
ROMAN = "I II III IV V VI VII VIII IX X XI XII".split()

HEADER = """\
The Project Gutenberg eBook of The Salt Ferry, by Nobody Known

Title: The Salt Ferry

Author: Nobody Known

Release Date: May 1, 2001 [eBook #99999]

*** START OF THE PROJECT GUTENBERG EBOOK THE SALT FERRY ***

Produced by a volunteer and some friends
"""
FOOTER = """\
*** END OF THE PROJECT GUTENBERG EBOOK THE SALT FERRY ***

The licence would follow here, with its address, www.gutenberg.org, and a good many words on Project Gutenberg-tm.
"""


def prose(seed, paragraphs=4, sentences=6):
    """Paragraphs with no names in them."""
    pick = random.Random(seed).choice
    return [
        " ".join(f"{pick(_OPENERS)} {pick(_SUBJECTS)} {pick(_VERBS)} {pick(_OBJECTS)}." for _ in range(sentences))
        for _ in range(paragraphs)
    ]


def wrapped(paragraphs, width=70):
    return "\n\n".join(textwrap.fill(paragraph, width) for paragraph in paragraphs)


def chapters(headings, first=0):
    return "\n\n\n\n".join(f"{heading}\n\n{wrapped(prose(first + at))}" for at, heading in enumerate(headings)) + "\n"


def gutenberg(*parts):
    return "\n\n\n\n".join([HEADER, *parts, FOOTER])


def built(folder, *books, **options):
    """The corpus of books that are given as text, as bytes, or as files."""
    files = []
    for number, book in enumerate(books):
        if isinstance(book, str | bytes):
            (file := folder / f"book-{number}.txt").write_bytes(book.encode() if isinstance(book, str) else book)
        files.append(file if isinstance(book, str | bytes) else book)
    build_corpus(files, folder / "corpus", Progress(), **options)
    return open_corpus(folder / "corpus")


def paragraphs_of(corpus):
    return [list(chapter.paragraphs) for chapter in corpus.chapters]


def html(paragraphs):
    return "\n".join(f"<p>{textwrap.fill(paragraph, 50)}</p>" for paragraph in paragraphs)


def write_epub(path, pages, version=3, labels=None, package="", extra=None):
    """`pages` holds each file's body, in reading order; they are packed in the reverse."""
    labels = labels or {}
    items = "".join(
        f'<item id="p{at}" href="text/{name.replace(" ", "%20")}" media-type="application/xhtml+xml"/>'
        for at, name in enumerate(pages)
    )
    if version == 3:
        items += '<item id="nav" href="nav.xhtml" properties="nav" media-type="application/xhtml+xml"/>'
        links = "".join(f'<li><a href="text/{target}">{label}</a></li>' for target, label in labels.items())
        contents = {"OPS/nav.xhtml": f'<html><body><nav epub:type="toc"><ol>{links}</ol></nav></body></html>'}
    else:
        items += '<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>'
        points = "".join(
            f'<navPoint><navLabel><text>{label}</text></navLabel><content src="text/{target}"/></navPoint>'
            for target, label in labels.items()
        )
        contents = {"OPS/toc.ncx": f'<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{points}</navMap></ncx>'}
    spine = "".join(f'<itemref idref="p{at}"/>' for at in range(len(pages)))
    files = {
        "mimetype": "application/epub+zip",
        "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
        '<rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>',
        "OPS/book.opf": f'<package xmlns="http://www.idpf.org/2007/opf" version="{version}.0">'
        '<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>The Salt Ferry</dc:title>'
        "<dc:creator>Nobody Known</dc:creator><dc:rights>CC0</dc:rights></metadata>"
        f"<manifest>{items}</manifest><spine>{spine}</spine>{package}</package>",
        **contents,
        **{
            f"OPS/text/{name}": f"<html><head><title>Page</title><style>p {{}}</style></head><body>{body}</body></html>"
            for name, body in reversed(pages.items())
        },
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in (files | (extra or {})).items():
            archive.writestr(name, text)
    return path
