"""Books, and what the adapter commands keep on disk."""

import zipfile
from pathlib import Path

from benchmarks.limits.capped import Trial, command, limit, nothing
from benchmarks.limits.inputs import ALIAS_BOMB, DEEP, HUGE, each, filled, nested, paragraph, sparse, word, written
from lanewright.progress import Progress
from lanewright.voice import stored
from lanewright.voice.corpus import sources, xhtml
from lanewright.voice.corpus.build import build_corpus
from lanewright.voice.lora.weights import open_adapter
from lanewright.voice.rename import namemap

_build = command("corpus build in --out out")
_CONTAINER = '<container><rootfile full-path="book.opf"/></container>'
_PACKAGE = '<package><item id="a" href="a.xhtml"/><itemref idref="a"/></package>'
_ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "x"}">' for n in range(12))


def _text(size):
    return filled(size, each(lambda n: f"CHAPTER {n // 200 + 1}\n\n" * (n % 200 == 0) + f"{paragraph(n)}\n\n"))


def _page(size):
    pieces = each(lambda n: f"<h2>Chapter {n // 200 + 1}</h2>" * (n % 200 == 0) + f"<p>{paragraph(n)}</p>\n")
    return filled(size, pieces, "<html><body>", "</body></html>")


def _deep_page(depth):
    return f"<html>{'<div>' * (depth - 2)}" + "".join(f"<p>{paragraph(n)}</p>" for n in range(100))


def _epub(page=20_000, package=_PACKAGE, members=3, zeros=0, stored_bytes=0):
    with zipfile.ZipFile("in", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("META-INF/container.xml", _CONTAINER)
        archive.writestr("book.opf", package)
        archive.writestr("a.xhtml", _page(page))
        for number in range(members - 3):
            archive.writestr(f"{number}.png", "")
        if zeros:
            archive.writestr("packed.png", bytes(zeros - sum(member.file_size for member in archive.infolist())))
        if stored_bytes:
            archive.writestr("plain.png", bytes(stored_bytes), zipfile.ZIP_STORED)


def _epub_of(size):
    _epub(stored_bytes=1)
    _epub(stored_bytes=size + 1 - Path("in").stat().st_size)


def _corpus(_):
    written("in", _text)(400_000)
    build_corpus([Path("in")], Path("out"), Progress(), hold_out=0.1, seed=0, rights=None, force=False)


def _huge_chapter(size):
    _corpus(size)
    sparse(str(min(Path("out").glob("**/*.txt"))))(size)


def _map(size):
    return filled(size, each(lambda n: f'  {word(n)}: {{kind: male, count: 12, why: "follows Mr."}}\n'), "names:\n")


def _read_map(_):
    namemap.read_map(Path("in"))


def _adapter(_):
    open_adapter(Path("a"), Progress())


TRIALS = [
    *limit("book/bytes", sources.MAX_TEXT_BYTES, written("in", _text), _build, "64 MiB", grows=True),
    Trial("book/one-line", written("in", lambda n: filled(n, each(paragraph))), _build, 4 << 20, grows=True),
    *limit("book/depth", xhtml.MAX_DEPTH, written("in", _deep_page), _build, "500 deep"),
    *limit(
        "book/accents", sources.MAX_MARKS, written("in", lambda n: _text(9000) + "a" + "\u0301" * n), _build, "1,000"
    ),
    Trial("book/sparse", sparse("in", "Once"), _build, HUGE, "64 MiB"),
    Trial("book/endless", nothing, command("corpus build /dev/zero --out out"), says="64 MiB"),
    *limit("epub/bytes", sources.MAX_EPUB_BYTES, _epub_of, _build, "256 MiB"),
    *limit("epub/members", sources.MAX_MEMBERS, lambda n: _epub(members=n), _build, "20,000", grows=True),
    *limit("epub/expanded", sources.MAX_EXPANDED_BYTES, lambda n: _epub(zeros=n), _build, "512 MiB"),
    *limit(
        "epub/text",
        sources.MAX_PAGE_BYTES,
        lambda n: _epub(page=n - len(_CONTAINER + _PACKAGE)),
        _build,
        "64 MiB",
    ),
    Trial(
        "epub/entity-bomb", lambda _: _epub(package=f"<!DOCTYPE a [{_ENTITIES}]><a>&e11;</a>"), _build, 0, "entities"
    ),
    Trial("corpus/sparse-chapter", _huge_chapter, command("corpus verify out"), HUGE, "1 GiB"),
    Trial("corpus/sparse-record", sparse("out/manifest.json"), command("corpus verify out"), HUGE, "64 MiB"),
    *limit("names/bytes", namemap.MAX_BYTES, written("in", _map), _read_map, r"\d MiB", grows=True),
    Trial("names/alias-bomb", written("in", lambda _: f"corpus: {ALIAS_BOMB}\nnames:"), _read_map, 0, "starts with &"),
    Trial("names/deep", written("in", lambda n: f"names: {nested(n)}"), _read_map, DEEP, "8 deep"),
    Trial("adapter/config", sparse("a/adapter_config.json", "{"), _adapter, stored.MAX_BYTES + 1, "64 MiB"),
    Trial("adapter/deep", written("a/adapter_config.json", nested), _adapter, DEEP, "damaged"),
]
