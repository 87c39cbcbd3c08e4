import json
import sqlite3
import time
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.store.database import migrations
from lanewright.store.traffic import blocks, store
from lanewright.store.traffic.store import Bounds, Request, open_traffic
from lanewright.workloads import recording
from lanewright.workloads.recording import recorded_requests

CHAT, ROOMY = "/v1/chat/completions", Bounds(100, 1)


def noise(random, letters):
    return random.randbytes(letters // 2).hex()


def turns(random, name, count, letters=400, **fields):
    messages = []
    for number in range(count):
        messages.append({"role": "user", "content": f"{name} {number} {noise(random, letters)}"})
        yield {"user": name, "messages": list(messages), **fields}
        messages.append({"role": "assistant", "content": "Noted."})


def record(bodies, bounds=ROOMY, lane="chat", route=CHAT, arrived=None):
    with open_traffic() as traffic:
        for body in bodies:
            traffic.add([Request(lane, arrived or time.time(), route, body)], bounds)
        return traffic.size


def on_disk():
    return b"".join(file.read_bytes() for file in store.path().parent.iterdir())


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from([b"a" * 2048, b"b" * 2048, b"c" * 700]), max_size=5).map(b"".join)), st.data())
def test_values_come_back_whole_whichever_others_are_released(values, data):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    db.executescript(migrations("lanewright.store.traffic")[0])
    held = data.draw(st.permutations([(value, *blocks.add(db, value)[:2]) for value in values]))

    while held:
        assert all((blocks.read(db, last) if last else b"") + rest == value for value, last, rest in held)
        blocks.release(db, held.pop()[1])

    assert db.execute("SELECT count(*) FROM blocks").fetchone()[0] == 0


def test_until_it_is_full_it_keeps_everything_and_a_shared_prefix_once():
    random = Random(1)
    tools = [{"type": "function", "function": {"name": "read", "description": noise(random, 20_000)}}]
    bodies = [body for name in "ab" for body in turns(random, name, 40, 3000, tools=tools, seed=2**62, top_p=0.1)]

    size = record(bodies)

    assert [request.body for request in recorded_requests("chat")] == bodies
    assert size < sum(len(json.dumps(body)) for body in bodies) / 10
    with open_traffic() as traffic:
        assert traffic.lanes()["chat"]["conversations"] == 2


def test_a_cache_mark_that_moves_does_not_split_a_conversation():
    def marked(body):
        *earlier, last = body["messages"]
        part = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
        return body | {"messages": [*earlier, last | {"content": [part]}]}

    record(map(marked, turns(Random(1), "a", 5)), route="/v1/messages")

    with open_traffic() as traffic:
        assert traffic.lanes()["chat"]["conversations"] == 1


def test_a_full_store_keeps_whole_conversations_of_every_age_length_and_kind(monkeypatch):
    random = Random(1)
    monkeypatch.setattr(store, "random", Random(2))
    bounds = Bounds(0.4, 1)
    record([{"input": "a rare embedding"}], bounds, route="/v1/embeddings")
    record(turns(random, "long", 2, 12_000), bounds)
    side_by_side = (zip(*(turns(random, f"{at}-{n}", 4) for n in range(10)), strict=True) for at in range(40))

    size = record((body for group in side_by_side for turn in group for body in turn), bounds)

    kept = recorded_requests("chat")
    counts = Counter(request.body.get("user") for request in kept)
    assert size <= 400_000
    assert (counts.pop(None), counts.pop("long")) == (1, 2)
    assert set(counts.values()) == {4}
    assert 20 < len(counts) < 100
    assert {int(name.partition("-")[0]) // 10 for name in counts} == {0, 1, 2, 3}


def test_the_count_is_bounded_too(monkeypatch):
    monkeypatch.setattr(store, "MAX_RECORDED_REQUESTS", 20)

    record({"prompt": f"Count {number}"} for number in range(50))

    assert 15 <= len(recorded_requests("chat")) <= 20


def test_what_is_too_old_or_forgotten_is_gone_from_the_disk():
    record([{"prompt": "an old secret"}], arrived=time.time() - 2 * 86_400)
    record([{"prompt": "a new secret"}])
    record([{"prompt": "another lane's"}], lane="other")
    assert [request.body for request in recorded_requests("chat")] == [{"prompt": "a new secret"}]

    with open_traffic() as traffic:
        traffic.expire()
        assert b"an old secret" not in on_disk()
        assert traffic.forget("chat") == 1
        assert b"a new secret" not in on_disk()
        assert b"another lane's" in on_disk()
    with pytest.raises(LanewrightError, match="no requests are recorded for 'chat'; there are recordings of other"):
        recorded_requests("chat")


def test_too_much_to_replay_is_sampled_from_many_conversations_with_their_last_turns(monkeypatch):
    monkeypatch.setattr(recording, "MAX_REPLAYED_BYTES", 200_000)
    random = Random(1)
    record(body for name in "abcdefghijkl" for body in turns(random, name, 20))

    chosen = [request.body for request in recorded_requests("chat")]

    assert 150_000 < sum(len(json.dumps(body, separators=(",", ":"))) for body in chosen) <= 205_000
    assert len({body["user"] for body in chosen if len(body["messages"]) == 39}) >= 7


def test_a_damaged_store_says_what_to_do():
    record([{"prompt": "Hello"}])
    store.path().write_bytes(b"no database" * 1000)

    with pytest.raises(LanewrightError, match="cannot use the recorded traffic"):
        recorded_requests("chat")
