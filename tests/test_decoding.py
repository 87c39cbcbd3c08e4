"""Bytes become the text that was saved, or are refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.config.document import parse_document
from lanewright.config.edit import edited
from lanewright.files import decode

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
texts = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff"))


@given(texts)
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert decode(text.encode()) == text


@given(texts, st.sampled_from(MARKED))
def test_a_byte_order_mark_decides(text, encoding):
    assert decode(f"\ufeff{text}".encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["a: 1\n", "# ✅✅ → ★\na: 1\n", "K=█▄▀ ▀▄█\n"])
def test_utf16_needs_no_mark(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("raw", [bytes(100), b"\0\1\2\3" * 50, bytes(range(256)), "世界。元気ですか".encode("sjis")])
def test_other_bytes_are_not_text(raw):
    assert decode(raw) is None


def test_utf8_with_a_stray_byte_is_refused_and_not_misread():
    assert decode("We met at the café in the old town, and it cost ".encode() + b"\xa35.") is None


def test_an_edit_keeps_a_code_page_and_escapes_what_it_lacks():
    raw = edited("# café\nmodel: a\n".encode("cp1252"), "lane.yaml", {("model",): "模型"})

    assert raw.startswith(b"# caf\xe9\n")
    assert parse_document(decode(raw), "lane.yaml").data == {"model": "模型"}
