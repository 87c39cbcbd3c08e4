"""Stop, kills and failures: a run ends at a checkpoint, and goes on from it."""

import json
import signal
import threading

import pytest

from lanewright.errors import LanewrightError
from lanewright.psyche import runs
from lanewright.psyche.life import OpenLife
from lanewright.psyche.live import read_live
from lanewright.psyche.record import PsycheRun, open_record
from tests.psyche.house import events, inject, journal
from tests.psyche.stage import Die, Refuse, Stall
from tests.support.workbench import wait_until

MINDS = [(life, mind) for life in ("Ash", "Birch") for mind in ("Ego", "Persona", "Narrator")]


def lived():
    return {len(journal(*mind).life()) for mind in MINDS} | {len(events()) / 2}


def stall_in_epoch_3(stage):
    stage.script = lambda asked: Stall() if (asked.voice, asked.epoch) == ("Persona", 3) else None


def stalled(stage):
    return stage.asked(voice="Persona", epoch=3)


def test_one_stop_from_another_process_ends_both_lives_and_cancels_their_requests(house, stage, bench):
    stall_in_epoch_3(stage)
    process = bench.start("psyche", "run", "--pair", *house.cast(), "--json")
    wait_until(lambda: len(stalled(stage)) == 2)
    wait_until(lambda: read_live(runs.find("last")).get("Birch", {}).get("saying") == Stall().text)
    [listed] = house.json("list")["runs"]
    assert (listed["state"], house.json("show", listed["id"][-4:])["state"]) == ("running", "running")
    assert "running already" in house.refused("resume")

    stopped = house.json("stop")

    assert (stopped["id"], stopped["state"], stopped["cause"]) == (listed["id"], "stopped", None)
    assert (json.loads(process.communicate()[0]), process.returncode) == (stopped, 0)
    wait_until(lambda: all(asked.cancelled for asked in stalled(stage)))
    assert lived() == {2}
    assert read_live(runs.find("last")) == {}


def test_a_run_is_stopping_from_when_it_is_asked_until_it_has_ended(house):
    house.live(1)

    with open_record(runs.find("last")) as run:
        with runs.held(run, None):
            states = [house.json("show")["state"]]
            runs.request_stop(run)
            states.append(house.json("show")["state"])
        assert [*states, runs.state(run)] == ["running", "stopping", "stopped"]
    assert house.json("resume", "--epochs", 1)["epochs"] == 2  # the old Stop is spent


def test_a_killed_run_says_so_and_resumes_with_the_same_prompts(house, stage, bench):
    stall_in_epoch_3(stage)
    process = bench.start("psyche", "run", "--pair", "--epochs", "4", *house.cast())
    wait_until(lambda: len(stalled(stage)) == 2)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    before = sorted(asked.text for asked in stage.asked(epoch=3))
    killed = house.json("show")
    assert (killed["state"], killed["cause"], lived()) == ("stopped", "its process was killed", {2})
    stage.script, stage.requests = lambda _: None, []

    resumed = house.json("resume")

    assert sorted(asked.text for asked in stage.asked(epoch=3)) == before
    assert (resumed["id"], resumed["cause"], resumed["crossings"], lived()) == (killed["id"], None, 8, {4})


def test_a_stop_in_a_dream_leaves_the_journal_as_it_was(house, stage):
    def stop():
        stage.stalled.wait(60)
        (runs.find("last") / runs.STOP_FILE).touch()

    stage.script = lambda asked: Stall("IDENTITY: I am") if asked.purpose == "dream" else None
    threading.Thread(target=stop).start()

    run = house.live(1, "--past", house.past("past.jsonl", "Rain falls."), budget_tokens=500)

    assert (run["epochs"], run["dreams"], run["cause"], journal("Ash", "Ego").identity) == (0, 0, None, "")
    wait_until(lambda: stage.requests[0].cancelled)


class KilledError(BaseException):
    pass


def test_journals_that_a_kill_left_behind_the_record_catch_up(house, monkeypatch):
    house.live(3, "--pair")
    whole, remember = [journal(*mind).render() for mind in MINDS], OpenLife.remember

    def dying(life, event):
        remember(life, event, ["Ego"] if event["epoch"] == 2 else None)
        if event["epoch"] == 2:
            raise KilledError

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(OpenLife, "remember", dying)
        house.live(3, "--pair")
    assert lived() == {1, 2}

    house.call("resume")

    assert [journal(*mind).render() for mind in MINDS] == whole


def test_a_dream_that_a_kill_kept_out_of_the_record_is_added_to_it(house, monkeypatch):
    commit = PsycheRun.commit

    def dying(run, made):
        if not made[0].get("seeded"):
            raise KilledError
        commit(run, made)

    with monkeypatch.context() as patch, pytest.raises(BaseExceptionGroup):
        patch.setattr(PsycheRun, "commit", dying)
        house.live(1, "--past", house.past("past.jsonl", "Rain falls."), budget_tokens=500)
    assert events("dream") == []

    house.call("resume")

    dreams = [(dream["epoch"], dream["identity"]) for dream in events("dream") if dream["voice"] == "Ego"]
    assert dreams == [(0, journal("Ash", "Ego").identity)]


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [
        (Die(), 4, "broke off"),
        (Refuse(503, "overloaded"), 4, "answered 503"),
        (Refuse(400, "no such field"), 2, "no such field"),
        ("", 3, "had no text"),
    ],
    ids=["dies", "busy", "refuses", "mute"],
)
def test_a_failure_in_mid_epoch_is_tried_again_within_bounds_and_stores_no_half(house, stage, fault, tries, cause):
    def script(asked):
        if len(stage.asked(life="Ash")) == 1 and asked.life == "Ash":
            inject("A coin drops.")
        return fault if (asked.life, asked.voice, asked.epoch) == ("Birch", "Persona", 2) else None

    stage.script = script

    message = house.refused("run", "--pair", "--epochs", 3, *house.cast())

    run = house.json("show")
    assert cause in message
    assert (run["state"], run["cause"], run["crossings"], lived()) == ("stopped", message, 2, {1})
    assert len(stage.asked(life="Birch", voice="Persona", epoch=2)) == tries
    assert len(run["waiting"]) == 2
    stage.script = lambda _: None
    assert house.json("resume")["situations"] == {"opening": 2, "stimulus": 2, "narrator": 2}


def test_a_passing_failure_leaves_no_trace_in_the_life(house, stage):
    faults = iter([Die("I was cut"), Refuse(429, "slow down")])
    stage.script = lambda _: next(faults, None)

    assert house.live(1)["requests"] == 2
    assert "I was cut" not in journal("Ash", "Ego").render()


def test_a_dream_that_the_lane_refuses_stops_the_run_unless_it_was_only_too_long(house, stage):
    refusal = Refuse(500, "out of memory")
    stage.script = lambda asked: refusal if asked.purpose == "dream" else None
    options = ("--past", house.past("past.jsonl", "Rain falls."), *house.cast(budget_tokens=500))
    assert "out of memory" in house.refused("run", "--epochs", 1, *options)
    assert events("dream") == []

    refusal = Refuse(400, "the request exceeds the available context size")

    assert house.json("resume")["epochs"] == 1
    assert events("dream")[0]["extractive"] == ["identity", "ledger"]


def test_a_run_is_deleted_only_while_nothing_lives_it(house):
    folder = runs.find(house.live(1)["id"])
    with open_record(folder) as run:
        with runs.held(run, None), pytest.raises(LanewrightError, match="is running"):
            runs.delete(folder)
        assert run.epochs == 1

        runs.delete(folder)

        with pytest.raises(LanewrightError, match="has been deleted"), runs.held(run, None):
            pytest.fail("a deleted run was resumed")
        assert runs.state(run) == "stopped"
    assert list(runs.root().iterdir()) == []
