"""Where a psyche lives, and what it keeps of that place."""

import sqlite3
from contextlib import closing

from lanewright import paths
from lanewright.psyche import runs
from tests.production.rig import Rig
from tests.psyche.house import SMALL, events
from tests.psyche.stage import Refuse, Stage

KEY = "sk-a-very-secret-key"


def stored():
    return b"".join(file.read_bytes() for file in paths.home().rglob("*") if file.is_file())


def test_a_key_is_sent_and_stored_nowhere_even_when_the_server_quotes_it(house, stage, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    stage.script = lambda asked: Refuse(401, asked.headers["Authorization"]) if asked.epoch == 2 else None

    message = house.refused("run", *house.cast(), "--api-key-env", "MY_KEY")

    assert "does not accept that API key" in message
    assert KEY.encode() not in stored() + message.encode()
    stage.script = lambda _: None
    house.call("resume", "--epochs", 1)
    assert {asked.headers["Authorization"] for asked in stage.requests} == {f"Bearer {KEY}"}


def test_a_life_moves_to_another_server(house, stage):
    house.live(1)

    with Stage() as other:
        run = house.json("resume", "--epochs", 1, "--url", f"{other.url}/v1/")

    assert (run["epochs"], run["lane"], run["url"]) == (2, None, other.url)
    assert stage.requests[0].reply in other.asked(voice="Ego")[0].text


def test_a_lane_file_is_booted_and_its_death_is_the_cause(house, bench, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    house.cast()
    lane = bench.scripted_lane("dies", knobs={"max_context": 4096}, env={"MY_API_KEY": "${MY_KEY}"})

    message = house.refused("run", "--lane", lane, "--cast", "cast.yaml")

    run = house.json("show")
    assert "failed to allocate" in message
    assert (run["state"], run["cause"], run["lane"], run["url"]) == ("stopped", message, "chat", None)
    assert 0 < run["epochs"] == len(events())
    assert KEY.encode() not in stored()
    assert bench.survivors() == []


def test_a_served_lane_is_reached_by_its_name_through_the_gateway(house, bench):
    assert "`serve` is not running" in house.refused("run", "--lane", "chat")
    house.cast()
    rig = Rig(bench)
    try:
        rig.lane(more="    max_context: 4096\n")
        rig.serve()
        assert "did you mean 'chat'" in house.refused("run", "--lane", "chta")
        assert "the lane has 4,096" in house.refused("run", "--lane", "chat", "--budget-tokens", 4000)

        run = house.json("run", "--epochs", 1, "--lane", "chat", "--cast", "cast.yaml")

        assert (run["lane"], run["epochs"], run["requests"]) == ("chat", 1, len(SMALL["order"]))
        assert rig.status()["state"] == "ready"
    finally:
        rig.close()


def test_a_run_from_a_later_release_is_refused_and_hides_no_other(house):
    house.live(1)
    newer = house.live(1)["id"]
    with closing(sqlite3.connect(runs.find(newer) / "life.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")

    assert "upgrade Lanewright" in house.refused("resume", newer)
    unread, read = house.json("list")["runs"]
    assert (unread["state"], read["state"], unread.keys()) == ("unreadable", "stopped", read.keys())
    assert "upgrade Lanewright" in house.call("list").stdout
