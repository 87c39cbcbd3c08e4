import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads import files
from lanewright.workloads.material import Material, read_material

SAID = "\n\nuser: Where is the café?\nassistant: By the quay."
USER, ASSISTANT = {"role": "user", "content": "Where is the café?"}, {"role": "assistant", "content": "By the quay."}


def life_of(tmp_path, name, raw):
    (tmp_path / name).write_bytes(raw if isinstance(raw, bytes) else raw.encode())
    return read_material([tmp_path / name])


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def node(parent, role, text):
    return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}}}


TREE = {
    "root": {"parent": None, "message": None},
    "a": node("root", "user", USER["content"]),
    "edited-away": node("a", "assistant", "Nowhere."),
    "b": node("a", "assistant", ASSISTANT["content"]),
}


@pytest.mark.parametrize(
    "text",
    [
        lines(USER, ASSISTANT),
        lines({"version": 1}, {"messages": [USER, ASSISTANT]}),
        lines({"Role": "user", "Content": [{"type": "text", "text": USER["content"]}]}, ASSISTANT),
        lines({"conversations": [{"from": each["role"], "value": each["content"]} for each in (USER, ASSISTANT)]}),
        lines({"turns": [list(USER.values()), list(ASSISTANT.values())]}),
        json.dumps(
            [{"chat_messages": [{"sender": each["role"], "text": each["content"]} for each in (USER, ASSISTANT)]}]
        ),
        json.dumps([{"mapping": TREE, "current_node": "b"}], indent=2),
    ],
    ids=["turns", "chats", "parts", "sharegpt", "pairs", "claude", "chatgpt"],
)
def test_exports_of_many_kinds_read_alike(tmp_path, text):
    assert life_of(tmp_path, "talk.JSONL", text).text == SAID


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \n"])
def test_prose_is_unwrapped_however_it_was_saved(tmp_path, encoding, ending):
    raw = "\nOne café\nline.\n\n\nTwo.\n".replace("\n", ending).encode(encoding)

    assert life_of(tmp_path, "book.txt", raw).text == "\n\nOne café line.\n\nTwo."


def test_colour_codes_and_padding_are_no_part_of_the_text(tmp_path):
    raw = "A line that was saved from a terminal, \x1b[32min green\x1b[0m, and padded.\0"

    assert life_of(tmp_path, "a.txt", raw).text.endswith("terminal, in green, and padded.")


def test_files_are_stacked_in_order_and_a_folder_by_name(tmp_path):
    (tmp_path / "notes").mkdir()
    for name in ("notes/b.md", "notes/a.txt", "notes/.hidden.txt", "notes/c.png", "last.txt"):
        (tmp_path / name).write_text(name)
    (tmp_path / "notes" / "Untitled.md").write_text("\n")
    (tmp_path / "notes" / "archive.md").mkdir()

    life = read_material([tmp_path / "notes", tmp_path / "last.txt"])

    assert life.text.split() == ["notes/a.txt", "notes/b.md", "last.txt"]
    assert len({file["digest"] for file in life.files}) == 3


@pytest.mark.parametrize(
    ("name", "raw", "message"),
    [
        ("a.txt", b" \n", r"a\.txt: the file is empty"),
        ("a.txt", b"\x00\x01\x02\x03" * 50, "not a text file"),
        ("a.epub", b"PK\x03\x04" + b"text" * 50, "not a text file"),
        ("a.txt", "Привет, мир. Как дела сегодня?".encode("cp1251"), r"a\.txt: .*save it as UTF-8"),
        (
            "a.jsonl",
            lines(USER) + '\n{"role": "user", "content": "cut\n' + lines(USER),
            r"a\.jsonl:3: this is not JSON",
        ),
        ("a.jsonl", lines(USER) + '{"role": "user",\n' + lines(USER), r"a\.jsonl:2: this is not JSON"),
        ("a.json", '[\n {"a": 1},\n oops\n]', r"a\.json:3: this is not JSON"),
        ("a.jsonl", lines({"id": 1}), "no record has any text"),
        ("a.jsonl", "[" * 100 + "]" * 100, "nested more than 64"),
        ("a.jsonl", "[" * 100_000, "nested more than 64"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, raw, message):
    with pytest.raises(LanewrightError, match=message):
        life_of(tmp_path, name, raw)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)

    with pytest.raises(LanewrightError, match="larger than"):
        life_of(tmp_path, "a.txt", "word " * 3)


@given(st.lists(st.sampled_from(["a", "word ", ". ", "\n", "\u3002", '?" ', "x" * 500]), max_size=30))
def test_sentences_lose_nothing_and_are_bounded(parts):
    text = "".join(parts).rstrip()
    sentences = Material(text, ()).sentences(len(text))

    assert "".join(sentences) == text
    assert all(len(sentence.strip()) <= 403 for sentence in sentences)


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from("messages role content mapping current_node parent parts".split()), inner)
    ),
    max_leaves=12,
)


@given(JSON)
def test_any_json_is_read_or_refused(tmp_path_factory, record):
    try:
        assert life_of(tmp_path_factory.getbasetemp(), "any.jsonl", json.dumps(record)).text.strip()
    except LanewrightError as error:
        assert "no record has any text" in error.what
