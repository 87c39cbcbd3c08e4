import json
import struct
from contextlib import suppress

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.models.gguf_metadata import read_header
from lanewright.voice.checkpoint.diff import diff_lines
from tests.voice.checkpoint.trees import diff, finding, flagged, write_gguf, write_tree


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "a.gguf")


def test_the_table_of_tensors_is_what_the_gguf_package_reads(tmp_path):
    path = write_gguf(tmp_path / "b.gguf", {"exps": "Q4_0", "embd": "BF16"})

    assert [(t.name, t.dtype, t.shape[::-1], t.offset, t.size) for t in read_header(path).tensors] == [
        (t.name, t.tensor_type.name, tuple(t.shape), t.data_offset, t.n_bytes) for t in gguf.GGUFReader(path).tensors
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"types": {"exps": "Q4_0", "ffn_gate.": "Q8_0", "inp": "F16"}}, ("pass", set())),
        ({"types": {"blk.1": "Q8_0"}}, ("fail", {("error", "quantised-router")})),
        ({"without": ["blk.2.nextn.eh_proj.weight"]}, ("fail", {("error", "lost-draft-head")})),
        ({"last_token": "y"}, ("pass", {("warning", "tokenizer")})),
        ({"template": "{{ x }}"}, ("pass", {("warning", "template")})),
        ({"architecture": "qwen3moe"}, ("inconclusive", {("warning", "architecture")})),
    ],
    ids=["sound", "router", "draft", "vocabulary", "template", "architecture"],
)
def test_two_ggufs(change, expected, base, tmp_path):
    assert flagged(diff(base, write_gguf(tmp_path / "b.gguf", **change))) == expected


def test_a_split_gguf_is_read_whole_from_any_part_and_a_missing_part_is_named(base, tmp_path):
    write_gguf(tmp_path / "b.gguf", split=3)

    assert flagged(diff(base, tmp_path / "b-00002-of-00003.gguf")) == flagged(diff(base, tmp_path)) == ("pass", set())
    (tmp_path / "b-00003-of-00003.gguf").unlink()
    assert flagged(diff(base, tmp_path)) == ("fail", {("error", "missing-shards")})
    assert finding(diff(base, tmp_path), "missing-shards")["names"] == ["b-00003-of-00003.gguf"]
    renamed = (tmp_path / "b-00001-of-00003.gguf").rename(tmp_path / "model.gguf")
    assert flagged(diff(base, renamed)) == ("fail", {("error", "missing-shards")})


def test_a_gguf_against_safetensors_shows_its_own_faults_but_cannot_pass(base, tmp_path):
    tree, broken = write_tree(tmp_path / "a"), write_gguf(tmp_path / "b.gguf", {"inp": "Q8_0"})

    assert flagged(diff(tree, base)) == ("inconclusive", {("warning", "format")})
    assert flagged(diff(tree, broken)) == ("fail", {("warning", "format"), ("error", "quantised-router")})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda raw: raw[:-40], "cut short"),
        (lambda raw: raw[:300], "header is cut short"),
        (lambda raw: raw[:8] + struct.pack("<Q", 1 << 60) + raw[16:], "more than 100,000 entries"),
        (lambda raw: b"<html>", "not a GGUF file"),
    ],
    ids=["weights", "header", "count", "other"],
)
def test_a_damaged_gguf_gets_a_plain_message(damage, message, base, tmp_path):
    (tmp_path / "b.gguf").write_bytes(damage(base.read_bytes()))

    with pytest.raises(LanewrightError, match=message):
        diff(base, tmp_path / "b.gguf")


@settings(max_examples=60)
@given(st.integers(4, 220) | st.integers(-4700, -4100), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_is_compared_or_refused_and_never_a_crash(base, at, junk):
    raw = base.read_bytes()
    (damaged := base.with_name("damaged.gguf")).write_bytes(raw[:at] + junk + raw[at + len(junk) :])

    with suppress(LanewrightError):
        document = diff(base, damaged, scan=True)
        assert json.dumps(document, allow_nan=False) and list(diff_lines(document))
