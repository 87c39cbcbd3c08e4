import subprocess
import sys

import pytest

import lanewright


def test_a_canary_from_python_is_the_run_that_the_commands_show(bench):
    lane = bench.folder / bench.scripted_lane("one-thread", knobs={"threads": 1, "max_context": 4096})
    said = []

    run = lanewright.run_canary(lane, {"threads": 4, "max_context": None}, quick=True, progress=said.append)

    assert run["verdict"] == "fail"
    changed = {change["setting"]: change["candidate"] for change in run["changes"]}
    assert (changed["threads"], changed["max_context"]) == (4, None)
    assert run == lanewright.read_run(run["id"][-6:]) == bench.json("runs", "last")
    assert [each["id"] for each in lanewright.list_runs(lane="chat")] == [run["id"]]
    assert lanewright.list_runs(lane="other") == []
    assert f"run {run['id']}" in said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"changes": {"thread": 1}}, "did you mean 'threads'"),
        ({"changes": ["threads=1"]}, "not a mapping"),
        ({"candidate": "gone.yaml"}, "gone.yaml"),
        ({"material": "gone.txt"}, "gone.txt"),
        ({"max_input_tokens": 0}, "out of range"),
    ],
)
def test_bad_input_raises_the_one_error_and_stores_nothing(bench, options, words):
    with pytest.raises(lanewright.LanewrightError, match=words):
        lanewright.run_canary(bench.folder / bench.scripted_lane(), **options)

    assert lanewright.list_runs() == []


async def test_inside_an_event_loop_it_says_what_to_do(bench):
    with pytest.raises(lanewright.LanewrightError, match="to_thread"):
        lanewright.run_canary(bench.folder / bench.scripted_lane())


def test_the_journal_still_imports_alone():
    code = "import sys, lanewright.journal; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {name.split(".")[1] for name in loaded if name.startswith("lanewright.")} == {"journal"}
