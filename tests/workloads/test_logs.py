"""Request logs are read whole, however they were saved, and what cannot be used is counted and named."""

import gzip
import hashlib
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads import json_stream
from lanewright.workloads.json_stream import JsonStream
from lanewright.workloads.logs import read_log, source

HELLO = [{"role": "user", "content": "Hello"}]


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


def log_of(folder, *records):
    (folder / "w.jsonl").write_text(lines(*records))
    return read_log(folder / "w.jsonl")


def prompts(log):
    return [request.body["prompt"] for request in log.requests]


def numbered(count):
    return [{"prompt": f"café {number}", "stop": ["."]} for number in range(count)]


@pytest.mark.parametrize(
    ("record", "route"),
    [
        ({"messages": HELLO}, "/v1/chat/completions"),
        ({"Messages": [{"Role": "User", "content": "Hello"}]}, "/v1/chat/completions"),
        ({"custom_id": "1", "url": "/v1/chat/completions", "body": {"messages": HELLO}}, "/v1/chat/completions"),
        ({"request": {"messages": HELLO}, "response": {}}, "/v1/chat/completions"),
        ({"request": {"url": "https://llm.test/x/v1/messages?beta=1", "body": {"messages": HELLO}}}, "/v1/messages"),
        ({"version": 1, "url": "/v1/messages", "body": {"messages": HELLO}}, "/v1/messages"),
    ],
)
def test_a_body_is_found_with_its_route(tmp_path, record, route):
    [request] = log_of(tmp_path, record).requests

    assert (request.route, request.body, request.where) == (route, {"messages": HELLO}, f"{tmp_path}/w.jsonl:1")


def test_without_a_url_the_route_is_told_from_the_body(tmp_path):
    log = log_of(tmp_path, {"prompt": ["a"]}, {"system": "b", "messages": HELLO}, {"input": HELLO}, {"input": "c"})

    assert [request.route for request in log.requests] == ["/v1/completions", "/v1/messages", "/v1/responses"]


def test_requests_come_in_the_order_of_their_arrival_with_their_expected_answers(tmp_path):
    log = log_of(
        tmp_path,
        {"prompt": "c", "time": "2026-01-01T01:00:03+01:00"},
        {"prompt": "b", "time": 1767225602000, "expected": {"tool": "add"}},
        {"body": {"prompt": "a"}, "time": 1767225600.5, "expected": "4"},
    )

    assert [(request.body, request.arrived - 1767225600, request.expected) for request in log.requests] == [
        ({"prompt": "a"}, 0.5, "4"),
        ({"prompt": "b"}, 2, {"tool": "add"}),
        ({"prompt": "c"}, 3, None),
    ]


def test_an_export_from_a_newer_release_is_refused(tmp_path):
    with pytest.raises(LanewrightError, match=r"w\.jsonl:2: this export is of version 2.*upgrade"):
        log_of(tmp_path, {"prompt": "a"}, {"version": 2, "url": "/v1/completions", "body": {"prompt": "a"}})


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"prompt": "private', "not JSON"),
        ('{"prompt": "private", "stop": [', "not JSON"),
        ('{"prompt": "private", "top_p": NaN}', "not JSON"),
        ("2026-01-01 12:00:00 INFO private", "not JSON"),
        ('["private"]', "must be a JSON object"),
        ('{"prompt": "private", "a": ' + "[" * 70 + "]" * 70 + "}", "64 deep"),
        ({"url": "/v1/embeddings?key=private", "body": {"input": "private"}}, "a request for embeddings"),
        ({"url": "/private", "body": {"prompt": "a"}}, "route is not replayed"),
        ({"input": "private"}, "no messages"),
        ({"url": "/v1/responses", "body": {"input": "private", "previous_response_id": "r"}}, "only its server kept"),
        ({"messages": [{"role": "private", "content": "Hi"}]}, "message 1 has no known role"),
        ({"messages": [{"role": "system", "content": "private"}]}, "nothing for the model to answer"),
        ({"prompt": "x", "max_tokens": "private"}, "max_tokens is not a whole number"),
    ],
)
def test_a_line_that_cannot_be_used_is_named_without_its_text(tmp_path, line, reason):
    log = log_of(tmp_path, {"prompt": "a"}, "", line, {"prompt": "b"}, {"prompt": "c"})

    [skipped] = log.skipped
    assert (prompts(log), skipped.count, skipped.places) == (["a", "b", "c"], 1, [f"{tmp_path}/w.jsonl:3"])
    assert reason in skipped.reason
    assert "private" not in json.dumps([log.describe(), log.warnings()]).replace(str(tmp_path), "")


def test_what_is_kept_of_skipped_lines_is_bounded_and_the_count_is_not(tmp_path):
    odd = [{"messages": [*HELLO * (number % 100), {}]} for number in range(300)]

    skipped = log_of(tmp_path, {"prompt": "a"}, *odd).skipped

    assert sum(each.count for each in skipped) == 300
    assert sum(len(each.places) for each in skipped) < 100


def test_a_log_with_nothing_usable_is_refused_for_its_commonest_cause(tmp_path):
    embeddings = {"url": "/proxy/v1/embeddings", "body": {"input": "a"}}
    with pytest.raises(LanewrightError, match=r"w\.jsonl:2: this is a request for embeddings.*2 of 3"):
        log_of(tmp_path, "oops", embeddings, embeddings)


@pytest.mark.parametrize(("content", "words"), [(None, "cannot read"), (b" \n", "empty"), (bytes(range(32)), "text")])
def test_a_file_that_is_no_log_is_refused(tmp_path, content, words):
    if content:
        (tmp_path / "w").write_bytes(content)
    with pytest.raises(LanewrightError, match=f"/w: .*{words}"):
        read_log(tmp_path / "w")


def test_keys_and_headers_are_left_behind(tmp_path):
    keys = {"api_key": "secret", "Headers": {"X": "secret"}, "extra_headers": {"X": "secret"}}
    tool = {"type": "mcp", "authorization": "secret", "headers": {"X": "secret"}}

    [request] = log_of(tmp_path, {"messages": HELLO, "tools": [tool], "max_tokens": 9, **keys}).requests

    assert request.body == {"messages": HELLO, "tools": [{"type": "mcp"}], "max_tokens": 9}
    assert log_of(tmp_path, {"url": "/v1/embeddings", "body": {"input": "a", **keys}}).requests[0].body == {
        "input": ["a"]
    }


TEXT = lines(*(json.dumps(record, ensure_ascii=False) for record in numbered(3)))
SAVED = {
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "joined": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    "utf-16": TEXT.encode("utf-16"),
    "code-page": TEXT.encode("cp1252"),
    "gzip": gzip.compress(TEXT.encode(), compresslevel=0),
    "indented": "".join(json.dumps(record, indent=2) for record in numbered(3)).encode(),
    "list": json.dumps(numbered(3), indent=1).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_reads_alike_however_it_was_saved(tmp_path, way):
    (tmp_path / "w").write_bytes(SAVED[way])

    log = read_log(tmp_path / "w")

    assert ([request.body for request in log.requests], log.skipped) == (numbered(3), [])
    assert log.digest == "sha256:" + hashlib.sha256(SAVED[way]).hexdigest()


@pytest.mark.parametrize("way", SAVED)
def test_a_log_that_is_still_being_written_loses_only_its_end(tmp_path, way):
    (tmp_path / "w").write_bytes(SAVED[way][:-15])

    log = read_log(tmp_path / "w")

    assert prompts(log)[:2] == ["café 0", "café 1"]
    assert log.skipped


def test_a_folder_is_read_file_by_file(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.jsonl.1.gz").write_bytes(gzip.compress(b'{"prompt": "a"}'))
    (tmp_path / "z.JSON").write_text('{"prompt": "z"}')
    (tmp_path / "broken.json").write_bytes(bytes(range(32)))
    (tmp_path / "._z.json").write_bytes(bytes(range(32)))
    (tmp_path / "notes.txt").write_text("not a log")

    log = read_log(tmp_path)

    assert (prompts(log), [each.places for each in log.skipped]) == (["a", "z"], [[f"{tmp_path}/broken.json"]])


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 100_000), ("MAX_RECORDS", 9), ("MAX_BRACKETS", 5000)])
def test_past_a_limit_the_rest_is_not_read_and_that_is_said(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(source, limit, value)

    log = log_of(tmp_path, *numbered(4000))

    assert 0 < len(log.requests) < 4000
    assert [request.body for request in log.requests] == numbered(len(log.requests))
    [warning] = log.warnings()
    assert "only the first" in warning


def test_a_list_may_be_larger_than_a_record_may(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_RECORD_BYTES", 1000)

    log = log_of(tmp_path, numbered(4000))
    assert (len(log.requests), log.skipped, log.requests[-1].where[-9:]) == (4000, [], "item 4000")

    log = log_of(tmp_path, {"prompt": "a" * 200_000}, {"prompt": "b"})
    assert (prompts(log), log.skipped[0].reason[:21]) == (["b"], "this record is larger")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)
OBJECTS = st.lists(st.dictionaries(st.text(max_size=3), JSON, min_size=1, max_size=3), min_size=1, max_size=4)


@settings(max_examples=60)
@given(OBJECTS, st.sampled_from([None, 2]), st.integers(1, 9), st.data())
def test_cutting_one_record_anywhere_loses_no_other_wherever_the_reads_end(records, indent, size, data):
    texts = [json.dumps(record, indent=indent) for record in records]
    victim = data.draw(st.integers(0, len(texts) - 1))
    texts[victim] = texts[victim][: data.draw(st.integers(1, len(texts[victim]) - 1))]
    stream = io.StringIO("\n".join(texts))

    found = [value for _, value in JsonStream(lambda _: stream.read(size), "w")]

    assert isinstance(found.pop(victim), LanewrightError)
    assert found == records[:victim] + records[victim + 1 :]
