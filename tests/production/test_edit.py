"""Rewriting a lane file."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.config.document import parse_document
from lanewright.config.edit import edited, with_edits
from lanewright.errors import LanewrightError

BLOCK = """\
# head
name:   chat   # one
model: "a # b"

Knobs:   # two
    threads: 2  # three
    # four
    lora:
      - x.gguf  # five
args:
- --mlock    # six
- --top-k
- '20'   # seven
env:
build: {version: 8646}   # eight
# tail
"""
FLOW = json.dumps({"name": "chat", "model": "m", "knobs": {"threads": 2}, "env": {}, "args": ["-x"]}, indent=2)
COMMENTS = "head one two three four five six seven eight tail".split()


def edit(text, edits):
    return edited(text.encode(), "lane.yaml", {tuple(key.split(".")): value for key, value in edits.items()}).decode()


@pytest.mark.parametrize(
    ("edits", "old", "new"),
    [
        ({"knobs.threads": 16}, "2  # three", "16  # three"),
        ({"knobs.threads": None}, "threads: 2  # three", "# three"),
        ({"knobs.flash_attention": False}, "# five\n", "# five\n    flash_attention: false\n"),
        ({"model": "o/r:Q4_0"}, "a # b", "o/r:Q4_0"),
        ({"args": ["--mlock", "--top-k", "40", "on"]}, "- '20'   # seven\n", '# seven\n- 40\n- "on"\n'),
        ({"env.HOME_DIR": "${HOME}"}, "env:\n", 'env:\n    HOME_DIR: "${HOME}"\n'),
        ({"build.executable": "./s"}, "8646}", "8646, executable: ./s}"),
        ({"build.version": None}, "build: {version: 8646}   # eight", "# eight"),
    ],
)
def test_only_the_value_changes(edits, old, new):
    assert edit(BLOCK, edits) == BLOCK.replace(old, new)


@pytest.mark.parametrize(
    ("bom", "encoding", "ending"),
    [(codecs.BOM_UTF8, "utf-8", "\r\n"), (codecs.BOM_UTF16_BE, "utf-16-be", "\r\n"), (b"", "utf-8", "\r")],
)
def test_a_file_keeps_its_encoding_and_its_line_endings(bom, encoding, ending):
    def saved(text):
        return bom + text.replace("\n", ending).encode(encoding)

    result = edited(saved("name: café\n\nmodel: m"), "lane.yaml", {("knobs", "threads"): 2})

    assert result == saved("name: café\n\nmodel: m\nknobs:\n  threads: 2")


def test_a_value_that_others_share_through_an_anchor_is_refused():
    with pytest.raises(LanewrightError, match="anchor"):
        edit("knobs:\n  max_batch_tokens: &n 512\n  micro_batch_tokens: *n\n", {"knobs.max_batch_tokens": 1024})


WORD = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6) | st.sampled_from(
    ["--mlock", "20", "null", "a: b", "# no", "-", "x.gguf"]
)
EDITS = st.dictionaries(
    st.sampled_from(["model", "args", "knobs.threads", "knobs.lora", "knobs.new", "env.A", "build.launcher.start"]),
    st.none() | WORD | st.lists(WORD, min_size=1, max_size=3) | st.dictionaries(st.just("k"), WORD, min_size=1),
    max_size=3,
)


@settings(max_examples=60)
@given(st.sampled_from([BLOCK, FLOW]), EDITS)
def test_any_edit_reads_back_and_keeps_every_comment(text, edits):
    wanted = with_edits(parse_document(text, "").data, {tuple(key.split(".")): value for key, value in edits.items()})

    result = edit(text, edits)

    read = parse_document(result, "").data
    assert {key: read[key] for key in read if read[key]} == {key: wanted[key] for key in wanted if wanted[key]}
    assert json.loads(result) if text is FLOW else all(f"# {word}\n" in result for word in COMMENTS)
