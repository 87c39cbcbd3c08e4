"""One sample of each stored format, which every later version must open. The samples never change.

The others are in `version-1` under tests/journal, tests/psyche and tests/voice.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from ruamel.yaml import YAML

from lanewright import claims, paths
from lanewright.config.load import load_lane
from lanewright.operator.spec import CanarySpec, LaneSpec, parsed
from lanewright.production.probation import saved
from lanewright.servers.processes.detached import detached_in
from lanewright.workloads.logs import read_log
from lanewright.workloads.recording import recorded_requests
from tests.production.conftest import rig as rig
from tests.promises.store import STORED, restore, stored_logs, stored_samples
from tests.support.workbench import named
from tests.upkeep.conftest import world as world

DUMPS = ("runs.sql", "every-sort.sql")


def differences(whole, part, path=""):
    """Yield each place where `whole` lacks or has changed something in `part`. It may have gained fields."""
    if isinstance(part, dict) and isinstance(whole, dict):
        for key, value in part.items():
            yield from differences(whole[key], value, f"{path}.{key}") if key in whole else [f"{path}.{key} is lost"]
    elif isinstance(part, list) and isinstance(whole, list) and len(whole) == len(part):
        for place, value in enumerate(part):
            yield from differences(whole[place], value, f"{path}[{place}]")
    elif whole != part or isinstance(whole, bool) != isinstance(part, bool):
        yield f"{path} was {part!r:.200}, and is {whole!r:.200}"


def sort_of(run):
    if run["kind"] == "adapter":
        return "adapter gate"
    if run["series"]:
        return "matrix cell"
    if run["plan"]["load"] and run["plan"]["workload"]:
        return "load and workload"
    return run["verdict"] or run["state"]


def test_the_samples_have_each_sort_of_run_that_the_release_wrote(tmp_path):
    sorts = set()
    for dump in DUMPS:
        sorts |= set(map(sort_of, restore(tmp_path, dump).values()))
        (paths.home() / "runs.sqlite").unlink()

    assert sorts == {"pass", "fail", "error", "interrupted", "matrix cell", "load and workload", "adapter gate"}


@pytest.mark.parametrize("dump", DUMPS)
def test_a_store_gives_back_every_field_sample_and_log_of_its_runs(rig, dump):
    written = restore(rig.folder, dump)
    samples, logs = stored_samples(), stored_logs()

    listed = rig.json("runs")["runs"]

    assert [run["id"] for run in listed] == list(reversed(written))
    for run in listed:
        record = {key: value for key, value in written[run["id"]].items() if not key.startswith("_")}
        assert list(differences(run, record)) == []
        shown = rig.json("runs", run["id"], "--samples")
        if run["series"]:
            del record["matrix"]  # a cell that is shown alone gains the table
        assert list(differences(shown, record | {"samples": samples[run["id"]]})) == []
        assert {name: rig.json("runs", run["id"], "--log", name)["log"] for name in shown["logs"]} == logs[run["id"]]


@pytest.mark.parametrize("dump", DUMPS)
def test_each_stored_run_is_listed_shown_and_reported(rig, dump):
    for run, record in restore(rig.folder, dump).items():
        outcome = (record["verdict"] or record["state"]).upper()
        page = Path(rig.json("report", run, "--out", rig.folder)["path"]).read_text()
        shown = [rig.call("runs"), rig.call("runs", run), rig.call("report", run, "--markdown"), (0, page)]

        assert [(code, run in text, outcome in text.upper()) for code, text in shown] == [(0, True, True)] * 4


@pytest.mark.parametrize(
    "whole", [{}, {"a": None}, {"a": []}, {"a": [{"b": 2}]}, {"a": [{"b": True}]}, {"a": [{"b": 1}, {"b": 1}]}]
)
def test_a_field_that_is_lost_or_changed_is_noticed(whole):
    assert list(differences(whole, {"a": [{"b": 1}]}))


def test_a_store_keeps_productions_history_and_can_still_roll_back(rig):
    [passed, _] = restore(rig.folder)
    shutil.copy(STORED / "store-2" / "engine", rig.folder)
    lane = Path(shutil.copy(STORED / "store-2" / "draft.yaml", rig.folder))
    lane.write_text(lane.read_text().replace("/srv/lanes", str(rig.folder)))

    [parked] = rig.json("parked")["parked"]
    assert (parked["run"], parked["reason"]) == (passed, "waiting for a quiet week")
    assert [(action, revision) for action, outcome, revision in rig.history("draft") if outcome == "done"] == [
        ("declare", 1),
        ("promote", 2),
        ("rollback", 1),
    ]
    assert named(rig.status("chat")["proofs"], "knob")["threads"]["status"] == "proven"
    assert rig.json("rollback", "draft", "--to", 2)["revision"] == 2
    assert load_lane(lane).knobs["threads"] == 2


@pytest.mark.parametrize(("name", "flags"), [("llamacpp", "--ctx-size 16384"), ("vllm", "--max-model-len 32768")])
def test_a_lane_file_keeps_every_setting(rig, name, flags):
    file = STORED / "lane-1" / f"{name}.yaml"

    assert list(differences(load_lane(file).model_dump(mode="json"), YAML(typ="safe").load(file))) == []
    assert flags in " ".join(rig.json("render", file)["argv"])


def test_a_supervisor_starts_beside_the_record_of_an_earlier_engine(rig):
    restore(rig.folder)
    shutil.copytree(STORED / "engine-1", paths.home() / "production" / "engines" / "20260101-000000-000000-0000")
    [engine] = detached_in(paths.home() / "production" / "engines")
    assert (engine.alive, engine.notes["lane"], engine.notes["revision"]) == (False, "chat", 1)

    rig.lane()
    rig.serve()

    assert rig.ask() == "t1"


def test_recorded_traffic_comes_back_whole():
    with closing(sqlite3.connect(paths.private_folder("traffic") / "traffic.sqlite")) as db:
        db.executescript((STORED / "traffic-1" / "traffic.sql").read_text())

    exported = [(each.arrived, each.route, each.body) for each in read_log(STORED / "traffic-1/export.jsonl").requests]
    assert [(each.arrived, each.route, each.body) for each in recorded_requests("chat")] == exported
    assert len(exported) == 2


def test_a_probation_keeps_every_count():
    written = (STORED / "probation-1.json").read_bytes()
    saved.save("chat", written)

    assert list(differences(json.loads(msgspec.json.encode(saved.load("chat"))), json.loads(written))) == []


def test_claims_still_keep_what_they_name(world):
    lane = world.declare(version="9002")
    world.use(lane), world.fetch(version="9001"), world.fetch(version="9003")
    for file in claims.folder().glob("lane-*"):
        file.unlink()
    for kind in ("lane", "home"):
        text = (STORED / "claims-1" / f"{kind}-claim").read_text().replace("draft.yaml", lane.name)
        (claims.folder() / f"{kind}-sample").write_text(text.replace("/srv/lanes", str(world.folder)))
    (paths.home() / claims.UNFINISHED).mkdir(parents=True)
    shutil.copy(STORED / "claims-1" / "series.json", paths.home() / claims.UNFINISHED)

    assert world.freed() == {"llama.cpp-9003-cpu"}


def test_lanes_and_canaries_of_a_cluster_keep_every_field():
    resources = [each for file in (STORED / "kubernetes-v1").iterdir() for each in YAML(typ="safe").load_all(file)]

    assert len(resources) == 3
    for resource in resources:
        spec = parsed({"Lane": LaneSpec, "Canary": CanarySpec}[resource["kind"]], resource["spec"])
        read = json.loads(json.dumps(spec.model_dump(mode="json")).replace('"1"', "1"))
        assert list(differences(read, resource["spec"])) == []
