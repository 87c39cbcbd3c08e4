"""Snapshots, and canaries that reuse what was measured of their baseline."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.checks.settings import PlacementCheck
from lanewright.checks.sizes import recorded_sizes
from lanewright.engines.evidence import Capacity, Placement
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.snapshot import read_snapshot
from tests.compare.test_twins import WINDOW
from tests.support.servers import judged, profile, setup
from tests.support.workbench import ROOT, named, verdicts, write_gguf

LOOSE = ("--margin", "slowdown=9")
VERSION_2 = ROOT / "tests" / "compare" / "version-2" / "snapshot.json"


def snapshot(bench, target, *options, out="before.json"):
    found = bench.json("snapshot", target, "--out", out, "--depth", "256", "--quick", *options)
    assert (found["verdict"], found["path"]) == ("measured", str(bench.folder / out))
    return out


def shared(bench, run):
    samples = bench.json("runs", run["id"], "--samples")["samples"]
    return {(each["probe"], each["side"]) for each in samples if each["reading"].get("shared")}


def test_quality_is_judged_against_a_snapshot_as_against_the_server_itself(bench):
    url, changed = bench.server(), bench.server("drifts")
    live = bench.json("compare", url, changed, "--depth", "256", *LOOSE)
    file = snapshot(bench, url)

    assert bench.json("compare", file, url, *LOOSE)["verdict"] == "pass"
    bench.started[0].terminate()
    later = bench.json("compare", file, changed, *LOOSE)

    assert (later["verdict"], later["schedule"], later["baseline"]["url"]) == ("fail", "snapshot", url)
    for name in ("fidelity", "recall"):
        assert named(later["checks"])[name] == named(live["checks"])[name]


def test_timed_prompts_are_new_to_the_server_that_the_snapshot_is_of(bench):
    url = bench.server()
    bench.run("compare", snapshot(bench, url), url, *LOOSE)

    turns = [request["prompt"] for request in bench.requests() if request["count"] == 64]
    assert len(set(turns)) == len(turns) > 14


def test_two_snapshots_are_compared_without_any_server(bench):
    faults = {"a.json": "", "b.json": "", "c.json": "forgets"}
    files = [snapshot(bench, bench.server(fault), out=out) for out, fault in faults.items()]
    deeper = bench.json("snapshot", bench.server(), "--out", "d.json", "--depth", "300", "--quick")["path"]
    for process in bench.started:
        process.terminate()

    assert [run["verdict"] for run in bench.json("compare", *files, *LOOSE)["runs"]] == ["pass", "fail"]
    assert "the same --depth" in bench.run("compare", files[0], deeper).stderr


def test_a_snapshot_of_another_model_is_no_pass(bench):
    run = bench.json("compare", snapshot(bench, bench.server()), bench.server("", "--alias", "other"), *LOOSE)

    assert run["verdict"] == "inconclusive"
    assert named(run["checks"])["model"]["summary"] == "the snapshot is of chat, and the other side serves other"


def test_a_snapshot_that_cannot_judge_quality_says_so_when_it_is_taken(bench):
    url = bench.server("no-logprobs")

    done = bench.run("snapshot", url, "--out", "before.json", "--depth", "256", "--quick")

    assert "fidelity may not be judged against this snapshot: gives no log-probabilities" in done.stdout
    assert bench.json("compare", "before.json", url, *LOOSE)["verdict"] == "inconclusive"


def test_a_snapshot_holds_no_secret_and_is_not_overwritten_by_accident(bench, monkeypatch):
    monkeypatch.setenv("KEY", "open-sesame")
    lane = bench.scripted_lane(env={"HF_TOKEN": "hf_hidden_value"}, args=["--api-key", "hidden-flag"])
    url = bench.server("", "--api-key", "open-sesame")
    files = snapshot(bench, url, "--api-key-env", "KEY"), snapshot(bench, lane, out="lane.json")

    text = "".join((bench.folder / file).read_text() for file in files)
    assert not any(secret in text for secret in ("sesame", "hf_hidden", "hidden-flag"))
    assert "--force" in bench.run("snapshot", lane, "--out", "before.json").stderr


def test_a_server_whose_context_cannot_hold_the_snapshots_prompts_gets_a_plain_message(bench):
    done = bench.run("compare", snapshot(bench, bench.server()), bench.server("", "--ctx-size", "300"))

    assert (done.returncode, "do not fit a context of 300" in done.stderr) == (2, True)


def test_a_snapshot_of_format_2_is_compared_whole(bench):
    run = bench.json("compare", str(VERSION_2), str(VERSION_2))

    assert run["verdict"] == "pass"
    assert [verdicts(run)[name] for name in ("fidelity", "recall", "health", "streaming")] == ["pass"] * 4


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut off"),
        (lambda text: text.replace('"version": 2', '"version": 3', 1), "newer Lanewright"),
        (lambda text: text.replace('"version": 2', '"version": 1', 1), "development version"),
        (lambda text: text.replace('"right": true', '"right": false', 1), "edited"),
        (lambda text: text[:15], "cut off"),
        (lambda text: "", "empty"),
    ],
)
def test_a_bad_snapshot_gets_a_plain_message(bench, edit, words):
    (bench.folder / "bad.json").write_text(edit(VERSION_2.read_text()))

    done = bench.run("compare", "bad.json", str(VERSION_2))

    assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_snapshot_that_was_reformatted_and_saved_on_windows_is_the_same(tmp_path, encoding):
    text = json.dumps(dict(reversed(json.loads(VERSION_2.read_text()).items())), indent=1, ensure_ascii=False)
    (tmp_path / "saved.json").write_text(text, encoding=encoding, newline="\r\n")

    assert read_snapshot(tmp_path / "saved.json").snapshot == read_snapshot(VERSION_2).snapshot


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(share=st.floats(0, 0.999))
def test_no_part_of_a_snapshot_is_taken_for_the_whole(tmp_path, share):
    whole = VERSION_2.read_bytes()
    (tmp_path / "part.json").write_bytes(whole[: int(share * len(whole))])

    with pytest.raises(LanewrightError):
        read_snapshot(tmp_path / "part.json")


def test_a_baselines_quality_is_sampled_once_until_something_about_it_changes(bench):
    (bench.folder / "notes.txt").write_text("a")
    lane = bench.scripted_lane(args=["--grammar-file", "notes.txt"])

    first, second = bench.canary(lane, "threads=3"), bench.canary(lane, "env.FAULT=drifts")
    fresh = bench.canary(lane, options=["--fresh"])
    (bench.folder / "notes.txt").write_text("ab")
    other_file = bench.canary(lane)
    write_gguf(bench.folder / "model.gguf", context=4096)
    other_model = bench.canary(lane)

    assert (second["verdict"], shared(bench, second)) == ("fail", {("fidelity", "baseline")})
    assert not any(shared(bench, run) for run in (first, fresh, other_file, other_model))


def test_a_canary_with_its_lanes_snapshot_boots_once_and_can_be_promoted(bench):
    lane = bench.scripted_lane(twin={"schedule": "turns"})
    options = ["--baseline", snapshot(bench, lane)]

    failed, passed = (bench.canary(lane, change, options=options) for change in ("env.FAULT=drifts", "threads=3"))

    assert [(run["verdict"], run["boots"]) for run in (failed, passed)] == [("fail", 1), ("pass", 1)]
    assert (passed["kind"], named(passed["proofs"], "knob")["threads"]["status"]) == ("canary", "proven")
    assert bench.json("promote", passed["id"])["outcome"] == "done"
    stale = bench.run("canary", lane, *options)
    assert (stale.returncode, "not of this lane as it is now (threads unset → 3)" in stale.stderr) == (2, True)


@pytest.mark.parametrize("command", ["canary", "compare"])
def test_production_is_measured_before_it_is_stopped(bench, command):
    url = bench.server()
    window = WINDOW | {"stop": f"kill {bench.started[-1].pid}; {WINDOW['stop']}"}
    lane = bench.scripted_lane(twin={"production": window})

    run = bench.json(command, *{"canary": (lane, "--baseline", url), "compare": (url, lane)}[command], "--quick")

    assert (run["verdict"], run["baseline"]["url"]) == ("pass", url)
    assert bench.lines("events") == ["production stopped", "engine up", "engine down", "production started"]


@pytest.mark.parametrize(
    ("change", "verdict"),
    [("threads=3", "inconclusive"), ("env.FAULT=drifts", "fail"), ("model=other.gguf", "inconclusive")],
)
def test_a_url_with_other_weights_than_the_lanes_excuses_nothing(bench, change, verdict):
    write_gguf(bench.folder / "other.gguf", context=4096)

    run = bench.canary(bench.scripted_lane(), change, options=["--baseline", bench.server(SIZE="50"), "--quick"])

    assert (run["verdict"], verdicts(run)["model"]) == (verdict, "inconclusive")


def test_a_failure_that_the_baseline_was_not_asked_about_says_so(bench):
    lane, options = bench.scripted_lane("overflow-vague"), ["--baseline", bench.server("overflow-vague"), "--quick"]

    assert "--stress" in named(bench.canary(lane, options=options)["checks"])["overflow"]["remedy"]
    assert bench.canary(lane, options=[*options, "--stress"])["verdict"] == "pass"


def test_a_fault_of_both_sides_is_no_pass_whichever_is_the_snapshot(bench):
    url = bench.server("loops")
    file = snapshot(bench, url)

    assert {bench.json("compare", *sides, *LOOSE)["verdict"] for sides in ((file, url), (url, file))} == {
        "inconclusive"
    }


def test_a_snapshot_that_is_shallower_than_the_gate_asks_is_refused():
    with pytest.raises(LanewrightError, match="take it with --depth 1800"):
        recorded_sizes({read_snapshot(VERSION_2).snapshot.sizes}, setup(gate={"depth": 1800}), Progress())


@pytest.mark.parametrize("placed", [Placement(False, "on the CPU"), Placement(True, "some", crowded="no room")])
def test_weights_on_the_cpu_are_no_pass_against_a_baseline_whose_placement_is_unknown(placed):
    candidate = profile(Capacity(2048, placement=placed), knobs={})

    assert judged(PlacementCheck(), [], candidate=candidate, device=Device(None, ("0",))).verdict == "inconclusive"
