"""One sample of each stored format, which every later version must open. The samples never change.

The others are in `version-1` under tests/journal, tests/psyche and tests/voice.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from lanewright import claims, paths
from lanewright.config.load import load_lane
from lanewright.operator.spec import CanarySpec, LaneSpec, parsed
from lanewright.servers.processes.detached import detached_in
from tests.production.conftest import rig as rig
from tests.support.workbench import named
from tests.upkeep.conftest import world as world

STORED = Path(__file__).with_name("stored")


def holds(whole, part):
    """Everything in `part` is in `whole`, which may have gained fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def restore(folder):
    """Gives the runs' records, as they were written."""
    paths.home().mkdir(exist_ok=True)
    with closing(sqlite3.connect(paths.home() / "runs.sqlite")) as database:
        database.executescript((STORED / "store-2" / "runs.sql").read_text().replace("/srv/lanes", str(folder)))
        return {run: json.loads(record) for run, record in database.execute("SELECT id, record FROM runs")}


def test_a_store_keeps_its_runs_samples_and_logs(rig):
    written = restore(rig.folder)

    assert [run["verdict"] for run in rig.json("runs")["runs"]] == ["fail", "pass"]
    for run, record in written.items():
        shown = rig.json("runs", run, "--samples", "--log", "candidate")
        assert holds(shown, {key: value for key, value in record.items() if not key.startswith("_")})
        assert "n_threads" in shown["log"]
        assert rig.call("runs", run)[1].startswith(f"{record['verdict'].upper()}  draft: threads 1")
        assert run in Path(rig.json("report", run, "--out", rig.folder)["path"]).read_text()
    assert len(rig.json("runs", next(iter(written)), "--samples")["samples"]) == 32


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

    assert holds(load_lane(file).model_dump(mode="json"), YAML(typ="safe").load(file))
    assert flags in " ".join(rig.json("render", file)["argv"])


def test_a_supervisor_starts_beside_the_record_of_an_earlier_engine(rig):
    restore(rig.folder)
    shutil.copytree(STORED / "engine-1", paths.home() / "production" / "engines" / "20260101-000000-000000-0000")
    [engine] = detached_in(paths.home() / "production" / "engines")
    assert (engine.alive, engine.notes["lane"], engine.notes["revision"]) == (False, "chat", 1)

    rig.lane()
    rig.serve()

    assert rig.ask() == "t1"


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
        assert holds(json.loads(json.dumps(spec.model_dump(mode="json")).replace('"1"', "1")), resource["spec"])
