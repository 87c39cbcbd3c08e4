"""Follow each guide from top to bottom, as a reader would, with the scripted engine in place of llama.cpp."""

import re

import pytest

from tests.support.authors import write_book
from tests.support.captured import FIXTURES
from tests.support.manual import PAGES, blocks
from tests.support.reader import Reader, stand_in
from tests.support.workbench import write_gguf

GUIDES = [page for page in PAGES if page.parent.name == "guides" or page.name == "python.md"]
EXIT_CODES = {"FAIL": 1, "INCONCLUSIVE": 3}


def pattern_of(shown):
    """Numbers and ids differ from run to run, and so does whatever `…` stands for."""
    parts = re.split(r"\s*…\s*|\w*\d[\w.,:-]*", shown.strip())
    return ".*".join(r"\s+".join(map(re.escape, part.split())) for part in parts)


def exit_code_of(shown):
    return EXIT_CODES.get(shown[0].partition(" ")[0], 0) if shown else 0


def reader_in(folder):
    """Return a reader who has the files that the guides start from."""
    stand_in(folder)
    (folder / "engine.log").write_bytes((FIXTURES / "llamacpp-7700-cuda-oom.log").read_bytes())
    for name, size in (("f16", 4000), ("q8_0", 2000), ("q4_0", 1000)):
        file = write_gguf(folder / f"{name}.gguf", context=1024)
        file.write_bytes(file.read_bytes() + bytes(size))
    (folder / "books").mkdir()
    write_book(folder / "books" / "the-professor.txt")
    return Reader(folder, gate="{depth: 256, slowdown: 9}")


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_can_be_followed(page, bench):
    followed = 0

    with reader_in(bench.folder) as reader:
        for block in blocks(page):
            for line, shown, done in reader.follow(block):
                first = shown[0] if shown else ""
                if line == "lanewright doctor":  # its warnings depend on the machine
                    first = first.partition(" ")[0]
                assert done.returncode == exit_code_of(shown), f"{line}\n{done.stdout}"
                assert re.search(pattern_of(first), done.stdout), f"{line}\n{done.stdout}"
                followed += 1

    assert followed
