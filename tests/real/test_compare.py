"""Running servers, snapshots and model files, on a real llama.cpp."""

import pytest

from lanewright.models.resolve import locate, resolve_model
from lanewright.progress import Progress
from tests.compare.test_snapshots import VERSION_2
from tests.support.workbench import SMALL_MODEL, named, verdicts

pytestmark = pytest.mark.slow

# A shared test machine's noise must not decide these verdicts; benchmarks/snapshots.py runs the default margins.
LOOSE = ("--margin", "slowdown=3", "--margin", "recall_drop=0.3")


@pytest.fixture
def lane(bench):
    return bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs={"max_context": 1024}, twin={"device": "cpu"})


def test_a_server_passes_against_its_snapshot_and_fails_with_a_wrong_rope_base(bench, lane):
    with bench.serving(lane) as url:
        taken = bench.json("snapshot", url, "--out", "before.json", "--depth", "256", "--quick")
        same = bench.json("compare", "before.json", url, *LOOSE)
    with bench.serving(lane, "args=--rope-freq-base 10000 --temp 0.5") as url:
        changed = bench.json("compare", "before.json", url, *LOOSE)

    assert (taken["settings"]["max_context"], taken["warnings"]) == (1024, [])
    assert (same["verdict"], same["changes"]) == ("pass", [])
    assert (changed["verdict"], verdicts(changed)["fidelity"]) == ("fail", "fail")
    assert changed["changes"] == [{"setting": "temperature", "baseline": 0.8, "candidate": 0.5}]


def test_a_snapshot_of_format_2_judges_a_model_file(bench):
    model = resolve_model(locate(f"{SMALL_MODEL}:Q4_0", "gguf", bench.folder), {}, Progress()).argument

    run = bench.json("compare", str(VERSION_2), model, "--quick", *LOOSE)

    assert (run["verdict"], verdicts(run)["likelihood"], run["boots"]) == ("fail", "fail", 1)
    assert "model" not in named(run["checks"]), "another quantisation is not another model"
