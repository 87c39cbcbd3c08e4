"""Which run `last` means, which lane file a run may change, and what an override prints."""

import json
import sqlite3
from contextlib import closing

import pytest

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.operator.remote import ClusterClient
from lanewright.production.report import change_lines
from lanewright.production.results import change_result
from lanewright.progress import Progress
from lanewright.servers.side import Side
from lanewright.store.production import open_production
from lanewright.store.runs import open_store
from lanewright.voice.report import change_lines as adapter_lines

ACTIONS = [["promote", "last"], ["promote", " LAST", "--emit", "command"], ["park", "last", "--reason", "later"]]


def amend(run, **fields):
    with closing(sqlite3.connect(paths.home() / "runs.sqlite")) as database, database:
        database.execute("UPDATE runs SET record = json_patch(record, ?) WHERE id = ?", (json.dumps(fields), run))


def copy_of(rig, file, folder):
    """The same lane in another folder, which has its own links to the same model and build."""
    folder.mkdir(parents=True)
    for name in ("model.gguf", "server"):
        (folder / name).symlink_to(rig.folder / name)
    (folder / file.name).write_text(file.read_text())
    return folder / file.name


@pytest.mark.parametrize("words", [*ACTIONS, ["parked", "--drop", "last"]], ids=" ".join)
def test_last_is_refused_while_two_lanes_have_runs_waiting(rig, words):
    files = [rig.lane("chat"), rig.lane("code")]
    before = [file.read_text() for file in files]
    runs = rig.run("threads=2"), rig.run("threads=3", lane="code")

    message = rig.refused(*words)

    assert all(run in message for run in runs)
    assert "code.yaml: threads 1 → 3" in message
    assert [file.read_text() for file in files] == before


def test_last_is_the_newest_run_when_no_other_could_be_meant(rig):
    file = rig.lane()
    copy_of(rig, file, paths.home() / "demo")
    rig.run("threads=5", lane=str(paths.home() / "demo" / "chat"))
    for name in ("promoted", "parked", "deleted"):
        rig.lane(name)
    rig.json("promote", rig.run("threads=2", lane="promoted"))
    rig.json("park", rig.run("threads=2", lane="parked"), "--reason", "later")
    rig.run("threads=2", lane="deleted")
    (rig.folder / "deleted.yaml").unlink()
    rig.run("threads=2")
    newest = rig.run("threads=3")

    assert rig.json("promote", "last")["run"] == newest


def store_run_of_urls(kind):
    side = Side(url="http://localhost:8080").model_dump()
    record = {"kind": kind, "verdict": "pass", "changes": [{"setting": "url", "baseline": "a", "candidate": "b"}]}
    record |= {"baseline": side if kind == "compare" else None, "candidate": side}
    with open_store(paths.home()) as store, store.recording("chat", record) as recording:
        return recording.id


@pytest.mark.parametrize("kind", ["compare", "bench", "audit", "snapshot"])
@pytest.mark.parametrize("words", ACTIONS, ids=" ".join)
def test_only_a_canary_ships_and_last_never_reaches_back_to_an_older_one(rig, kind, words):
    before = rig.lane().read_text()
    store_run_of_urls(kind)
    assert "only a canary" in rig.refused(*words)
    canary, other = rig.run("threads=2"), store_run_of_urls(kind)

    assert f"made by `{kind}`, and only a canary" in rig.refused(words[0], other, *words[2:])
    assert f"name the run by its id:\n  {canary}" in rig.refused(*words)
    assert (rig.folder / "chat.yaml").read_text() == before


@pytest.mark.parametrize("kind", ["compare", "bench"])
def test_runs_of_other_kinds_hinder_neither_last_nor_disk(rig, kind):
    rig.lane()
    store_run_of_urls(kind)
    canary = rig.run("threads=2")

    assert rig.json("promote", "last")["run"] == canary
    assert rig.json("disk")["warnings"] == []


def test_last_is_not_whichever_cell_a_matrix_ran_last(rig):
    rig.lane()
    runs = [rig.run("threads=2"), rig.run("threads=3")]
    for cell, run in enumerate(runs):
        amend(run, series={"kind": "matrix", "set": [], "id": "abc", "cell": cell, "cells": 2})

    message = rig.refused("promote", "last")

    assert "matrix" in message and all(run in message for run in runs)


def test_a_retry_by_a_timer_does_not_take_the_place_of_the_users_own_run(rig):
    rig.lane()
    rig.json("park", rig.run("threads=4"), "--reason", "later")
    own, retry = rig.run("threads=2"), rig.run("threads=4")
    with open_production(paths.home()) as store:
        store.park(store.parked()[0] | {"retries": [{"run": retry, "verdict": "pass", "started": "2026-01-01"}]})

    assert own in rig.refused("promote", "last")


def test_in_a_cluster_last_is_refused_while_two_lanes_have_canaries_waiting():
    class Api:
        def all(self, *_):
            return [
                {"metadata": {"name": f"try-{lane}"}, "spec": {"lane": lane}, "status": {"run": {"started": lane}}}
                for lane in ("chat", "code")
            ]

    with pytest.raises(LanewrightError, match=r"ambiguous.*try-code \(of code\), try-chat \(of chat\)"):
        ClusterClient(Api(), "default", Progress()).promote("last", None, emit=False)


@pytest.mark.parametrize("served", [False, True])
def test_a_run_changes_another_file_of_the_same_lane_only_when_that_file_is_named(rig, served):
    prod = rig.lane()
    staging = copy_of(rig, prod, rig.folder / "staging")
    if served:
        rig.serve()
    else:
        rig.json("promote", rig.run("threads=2"))
        rig.json("rollback", "chat")
    original = prod.read_text()
    run = rig.run("threads=3", lane="staging/chat")

    assert f"--into {prod}" in rig.refused("promote", run)
    assert f"tried {staging}" in rig.refused("promote", run, "--override", "in a hurry")
    assert "in production, not" in rig.refused("promote", run, "--into", staging)
    assert prod.read_text() == original
    rig.json("promote", run, "--into", prod)

    assert (prod.read_text(), staging.read_text()) == (original.replace("threads: 1", "threads: 3"), original)


def test_a_link_to_the_lane_file_is_the_same_file(rig):
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))
    (rig.folder / "link.yaml").symlink_to(file)

    assert rig.json("promote", rig.run("threads=3", lane="link"))["outcome"] == "done"


def test_a_parked_change_is_tried_again_on_the_file_that_it_was_tried_on(rig):
    prod = rig.lane()
    staging = copy_of(rig, prod, rig.folder / "staging")
    rig.json("promote", rig.run("threads=2"))
    rig.json("park", rig.run("threads=3", lane="staging/chat"), "--reason", "later")

    staging.write_text("not: [a lane")

    assert str(staging) in rig.json("parked", code=2)["parked"][0]["error"]


def test_a_stored_pass_that_judged_nothing_opens_but_needs_an_override(rig):
    rig.lane()
    run = rig.run("threads=2")
    skipped = {
        "health": "in the baseline too, the reply's log-probabilities are not finite",
        "likelihood": "the model is the same, so fidelity is judged instead",
        "fidelity": "the baseline gives log-probabilities that are not finite at depth 41",
    }
    amend(run, checks=[{"name": name, "verdict": "skipped", "summary": text} for name, text in skipped.items()])

    assert rig.json("runs", "--lane", "chat")["runs"][0]["verdict"] == "pass"
    for words in ([], ["--emit", "command"]):
        assert "did not judge quality" in rig.refused("promote", run, *words)
    assert "not finite" in rig.json("promote", run, "--override", "read by hand")["warnings"][0]


def test_an_override_never_prints_pass(rig):
    rig.lane()
    rig.serve()

    shown = rig.call("promote", rig.run("threads=2", verdict="fail"), "--override", "measured elsewhere")[1]

    assert shown.startswith("OVERRIDDEN  chat: revision 1 → 2")
    assert "measured elsewhere" in shown
    assert "PASS" not in shown + rig.call("history", "chat")[1] + rig.call("status")[1] + rig.log()


@pytest.mark.parametrize(
    ("action", "reason", "lead"),
    [("load", "by ear", "OVERRIDDEN"), ("load", None, "PASS"), ("rollback", "why", "PASS")],
)
def test_an_adapter_that_ships_by_override_prints_no_pass_and_a_reason_is_no_override(action, reason, lead):
    adapter = {"adapter": "voice", "restarted": False, "base_moved": None, "card": "card.md", "model": "chat:voice"}
    result = change_result("chat", action, 1, 2, outcome="done", serving=True, reason=reason, **adapter)

    assert next((adapter_lines if action == "load" else change_lines)(result)).split()[0] == lead
