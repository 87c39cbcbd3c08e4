"""A pair on the small lane that the command starts for itself."""

import asyncio
import json

import pytest

from benchmarks.psyche import delivered
from lanewright.client import Client
from lanewright.psyche import runs
from lanewright.psyche.record import open_record
from tests.psyche.house import events, journal
from tests.support.workbench import SMALL_MODEL

pytestmark = pytest.mark.slow


def first_requests(epoch):
    return [
        next(request for request in event["requests"] if request["voice"] == voice)
        for event in events()
        for voice in ("Ego", "Persona")
        if event["epoch"] == epoch
    ]


def test_a_pair_stays_warm_hears_each_other_and_resumes_on_its_prefix(bench):
    (bench.folder / "cast.yaml").write_text(json.dumps({"order": ["Ego", "Persona"], "reply_tokens": 24}))

    run = bench.json("psyche", "run", "--epochs", "3", "--pair", "--cast", "cast.yaml")

    assert (run["epochs"], run["cause"], run["warnings"], run["unknown_requests"]) == (3, None, [], 0)
    assert bench.survivors() == []
    for before, after in zip(first_requests(2), first_requests(3), strict=True):
        assert after["cached_tokens"] >= before["prompt_tokens"] - 45  # all but the question, so none was evicted
        assert 0 < after["kv_usage"] < 1
    with open_record(runs.find("last")) as record:
        assert delivered(record, events()) == run["crossings"] >= 4  # a small model may fall silent

    # The cache went with the engine. Another is warmed with one prefix as it was stored, and the life must find it.
    lane = bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs={"max_context": 4096, "max_sequences": 6})
    with bench.serving(lane) as url:
        warmed = asyncio.run(prefill(url, journal("Ash", "Ego").messages()))
        assert bench.json("psyche", "resume", "--epochs", "1", "--url", url)["epochs"] == 4
    assert first_requests(4)[0]["cached_tokens"] >= warmed - 8  # the template's ending


async def prefill(url, messages):
    client = Client(url)
    try:
        return (await client.chat(messages, 1)).prompt_tokens
    finally:
        await client.close()
