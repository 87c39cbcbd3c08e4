"""`compare` on servers that are already running, and on model files."""

import pytest

from lanewright.servers.processes.ports import free_port
from tests.support.workbench import named, verdicts, write_gguf

# The wide speed margin keeps a busy test machine from deciding a verdict.
LOOSE = ("--depth", "256", "--margin", "slowdown=9")
OUTSIDE = {"proofs", "placement", "overflow", "pressure", "full_context", "tool_calls_deep"}


def compare(bench, *words):
    return bench.json("compare", *words, *LOOSE)


def unknown(run):
    return {check["name"] for check in run["checks"] if check["summary"].startswith("unknown: ")}


def test_two_sound_servers_pass_gently_and_what_cannot_be_seen_is_unknown(bench):
    first, second = bench.server(), bench.server("", "--ctx-size", "1024")

    done = bench.run("compare", first, second, *LOOSE)
    run = bench.json("runs", "last")

    assert (done.returncode, run["kind"], run["verdict"], run["boots"]) == (0, "compare", "pass", 0)
    assert done.stdout.splitlines()[0].endswith(f"{second[7:]}: against {first}: max_context 2048 → 1024")
    assert unknown(run) == OUTSIDE | {"decode"}  # this engine sends a reply in one piece
    assert "took effect  unknown" in done.stdout
    assert "promote" not in done.stdout
    assert "fidelity: up to 32 times" in done.stderr.partition("run 2")[0]
    assert max(request["tokens"] for request in bench.requests()) < 300
    assert first in bench.run("report", "--out", "/dev/stdout").stdout
    assert "only a canary" in bench.run("promote", run["id"]).stderr


@pytest.mark.parametrize(
    ("fault", "check"),
    [("drifts", "fidelity"), ("forgets", "recall"), ("no-tools", "tool_calls"), ("cold", "warm_repeat")],
)
def test_a_fault_of_a_running_server_fails_its_check(bench, fault, check):
    run = compare(bench, bench.server(), bench.server(fault))

    assert (run["verdict"], verdicts(run)[check]) == ("fail", "fail")


def test_only_stress_sends_what_could_crash_a_server(bench):
    first, second = bench.server(), bench.server("overflow-dies,dies-deep")

    assert compare(bench, first, second)["verdict"] == "pass"
    assert bench.started[-1].poll() is None
    assert "check the address" in compare(bench, first, second, "--stress")["error"]["remedy"]
    assert bench.started[-1].wait(10) != 0


def test_a_dry_run_sends_nothing(bench):
    assert bench.json("compare", bench.server(), bench.server(), "--dry-run")["sends"]
    assert bench.requests() == []


def test_a_server_against_itself_is_not_timed_on_prompts_that_it_has_cached(bench):
    url = bench.server()

    run = bench.json("runs", compare(bench, url, url)["id"], "--samples")

    turns = [each["reading"] for each in run["samples"] if each["probe"] == "typical_turn"]
    prompts = [request["prompt"] for request in bench.requests() if request["count"] == 64]
    assert (run["verdict"], len(set(prompts))) == ("pass", len(turns))


def test_each_key_goes_only_to_its_own_side(bench, monkeypatch):
    urls = [bench.server("", "--api-key", key) for key in ("first-secret", "second-secret")]
    monkeypatch.setenv("A", "first-secret")
    monkeypatch.setenv("B", "second-secret")

    assert "once for each" in compare(bench, *urls, "--api-key-env", "A")["error"]["remedy"]
    unkeyed = compare(bench, *urls, "--api-key-env", "A", "--api-key-env", "-")["error"]
    assert (unkeyed["where"], "None is not a key" in unkeyed["what"]) == (urls[1], True)
    assert compare(bench, *urls, "--api-key-env", "A", "--api-key-env", "B")["verdict"] == "pass"
    assert b"-secret" not in b"".join(file.read_bytes() for file in (bench.folder / "home").glob("runs.sqlite*"))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (None, "check the address"),
        ("not-openai", "OpenAI-compatible"),
        ("limited", "limiting requests"),
        ("limits-logprobs", "limiting requests"),
        ("two-models", "choose with --model"),
        ("no-usage", "reports usage"),
    ],
)
def test_a_url_that_cannot_be_compared_gets_a_plain_message(bench, fault, words):
    url = bench.server(fault) if fault else f"http://127.0.0.1:{free_port()}"

    done = bench.run("compare", bench.server(), url, *LOOSE)

    assert (done.returncode, words in done.stderr, url in done.stderr.splitlines()[-1]) == (2, True, True)


def test_one_of_several_models_can_be_named(bench):
    assert compare(bench, bench.server(), bench.server("two-models"), "--model", "chat")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [("chat-only", "chat-only", "pass"), ("", "chat-only", "pass"), ("chat-only", "chat-only,drifts", "fail")],
)
def test_a_server_that_only_chats_is_judged_on_its_own_replies(bench, baseline, candidate, verdict):
    run = compare(bench, bench.server(baseline), bench.server(candidate))

    assert (verdicts(run)["fidelity"], run["quality"]["perplexity_change"]) == (verdict, None)


@pytest.mark.parametrize(("baseline", "candidate"), [("no-logprobs",) * 2, ("chat-only,no-logprobs",) * 2])
def test_without_log_probabilities_there_is_no_pass(bench, baseline, candidate):
    run = compare(bench, bench.server(baseline), bench.server(candidate))

    assert (run["verdict"], verdicts(run)["quality"]) == ("inconclusive", "inconclusive")


@pytest.mark.parametrize(("fault", "verdict"), [("foreign", "pass"), ("foreign,drifts", "fail")])
def test_a_server_of_an_unknown_kind_is_compared_on_the_standard_routes(bench, fault, verdict):
    assert verdicts(compare(bench, bench.server("foreign"), bench.server(fault)))["fidelity"] == verdict


def test_a_server_that_cannot_be_told_to_ignore_the_end_of_its_text_does_not_fail_for_ending(bench):
    assert verdicts(compare(bench, bench.server(), bench.server("foreign,terse")))["typical_turn"] == "pass"


def test_a_run_whose_margins_were_loosened_cannot_be_promoted(bench):
    lanes = bench.scripted_lane(), bench.scripted_lane("drifts", "next.yaml")

    run = compare(bench, *lanes, "--margin", "distance=0.9")

    assert (run["verdict"], bench.run("promote", run["id"]).returncode) == ("pass", 2)


def test_a_lane_against_a_url_boots_once_and_is_proven(bench):
    run = compare(bench, bench.server(), bench.scripted_lane("one-thread", knobs={"threads": 4}))

    assert (run["verdict"], run["boots"]) == ("fail", 1)
    assert named(run["proofs"], "knob")["threads"]["status"] == "overridden"


def test_several_candidates_give_one_table_in_their_order_and_share_the_baseline(bench):
    baseline, *candidates = [bench.server(fault) for fault in ("", "drifts", "limited", "")]

    done = bench.run("compare", baseline, *candidates, *LOOSE)
    found = compare(bench, baseline, candidates[2], candidates[0])

    assert done.returncode == 1
    assert [line.split()[:2] for line in done.stdout.splitlines()[2:5]] == [
        list(row) for row in zip(("fail", "error", "pass"), candidates, strict=True)
    ]
    assert [run["verdict"] for run in found["runs"]] == ["pass", "fail"]
    samples = bench.json("runs", "last", "--samples")["samples"]
    assert {each["probe"] for each in samples if each["reading"].get("shared")} == {"fidelity", "sampling"}


def test_a_model_file_runs_in_the_other_sides_lane(bench):
    write_gguf(bench.folder / "Other.GGUF", context=4096)

    run = bench.json("compare", bench.scripted_lane(), "Other.GGUF")

    assert (run["kind"], run["changes"][0]["setting"], verdicts(run)["likelihood"]) == ("canary", "model", "pass")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nothing.yaml"], "no such file"),
        (["lane.yaml", "--margin", "speed=1"], "unknown margin"),
        (["lane.yaml", "--margin", "distance=7"], "less than 1"),
        (["lane.yaml", "--model", "chat"], "are for a URL"),
    ],
)
def test_bad_arguments_are_refused_before_anything_boots(bench, words, message):
    done = bench.run("compare", bench.scripted_lane(), *words)

    assert (done.returncode, message in done.stderr, bench.lines("events")) == (2, True, [])
