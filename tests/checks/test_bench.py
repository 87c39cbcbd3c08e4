"""Each probe alone passes on a sound server and fails on a broken one."""

import pytest

from lanewright.checks.plan import LoadPlan, Plan
from lanewright.checks.table import bench_checks
from lanewright.checks.text_faults import leaked_tag, repeats
from lanewright.compare import single
from lanewright.errors import LanewrightError
from lanewright.lane import Gate
from lanewright.progress import Progress
from lanewright.servers.url import endpoint_at
from lanewright.workloads.material import Material
from lanewright.workloads.replay import read_request_log
from tests.support.lives import diary

LIFE = Material(" " + " ".join(diary(400).split()), ({"file": "diary.txt"},))
MEASUREMENTS = ("speed", "typical_turn", "fidelity", "likelihood", "recall")


def run(url, probe, timeout=60, **options):
    plan = Plan(gate=Gate(depth=256), **options)
    return single.bench(probe, endpoint_at(url, None, None, None, timeout), plan, Progress())


@pytest.mark.parametrize(
    "probe", [name for name in bench_checks(Plan()) if name not in ("workload", "priority", "load")]
)
def test_a_sound_server_passes_what_is_judged_and_the_rest_is_only_measured(bench, probe):
    assert run(bench.server(), probe)["verdict"] == ("measured" if probe in MEASUREMENTS else "pass")


def test_a_measurement_does_not_say_pass_and_is_stored(bench):
    done = bench.run("bench", "likelihood", bench.server())
    stored = bench.json("runs", "last", "--samples")

    assert (done.returncode, done.stdout.split()[0]) == (0, "MEASURED")
    assert "pass" not in done.stdout.lower()
    assert (stored["kind"], stored["verdict"], stored["figures"]["nats_per_token"]) == (
        "bench",
        "measured",
        {"candidate": 2},
    )
    assert stored["samples"]
    assert "MEASURED" in bench.run("report", "--markdown").stdout
    assert "only a canary" in bench.run("promote", stored["id"]).stderr


@pytest.mark.parametrize(
    ("fault", "probe", "words"),
    [
        ("mute", "content", "empty or null"),
        ("swallows", "content", "reasoning field"),
        ("nan", "health", "not finite"),
        ("nan-below", "fidelity", "not finite"),
        ("leaks", "tags", "<|im_end|> leaks"),
        ("loops", "loops", "a boat that is"),
        ("misses-the-point", "answers", "Please enter"),
        ("drops-history", "history", "an earlier user message is left out"),
        ("rambles", "answers", "does not end its turn"),
        ("stream-differs", "streaming", "differs"),
        ("ignores-schema", "json_schema", "breaks its JSON schema"),
        ("no-tools", "tool_calls", "no parsed call"),
        ("bad-arguments", "tool_calls", "does not parse"),
        ("blind", "vision", "a green image is described as 'Black'"),
        ("overflow-cuts", "overflow", "only 1,024 are read"),
        ("overflow-500", "overflow", "gets 500 and not 400"),
        ("overflow-vague", "overflow", "does not name the limit"),
        ("cuts", "truncation", "only 1,300 are read"),
        ("refuses-deep", "full_context", "the pool holds only"),
        ("empty-deep", "full_context", "is answered with ''"),
        ("crosstalk", "pressure", "alone it is right"),
        ("garbles", "generation", "garbles"),
        ("cold", "warm_repeat", "never hits"),
        ("never-streams", "streaming", "comes whole"),
        ("empty", "speed", "no text"),
        ("empty", "typical_turn", "no text"),
    ],
)
def test_a_fault_fails_its_probe(bench, fault, probe, words):
    result = run(bench.server(fault), probe)

    assert result["verdict"] == "fail"
    assert words in result["checks"][0]["summary"]


def test_the_checks_that_read_one_reply_ask_for_it_once(bench):
    run(bench.server(), "serving")

    assert sum("capital of" in request["prompt"] for request in bench.requests()) == 1


def test_stray_bytes_are_a_wrong_answer_and_not_a_death(bench):
    url = bench.server("stray-bytes", DEPTH="150")

    assert "recalls only 0 of" in run(url, "recall")["checks"][0]["summary"]
    assert 0 < run(bench.server("stray-bytes", DEPTH="25"), "fidelity")["figures"]["distance"]["count"] < 12


def test_a_model_that_thinks_first_is_given_room(bench):
    assert run(bench.server("thinks"), "serving")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("fault", "probe"),
    [("no-vision", "vision"), ("parrots", "pressure"), ("chat-only", "pressure")],
)
def test_what_a_server_cannot_be_asked_is_neither_a_fault_nor_a_pass(bench, fault, probe):
    result = run(bench.server(fault), probe)

    assert (result["verdict"], result["checks"][0]["verdict"]) == ("inconclusive", "skipped")


@pytest.mark.parametrize("style", ["completion", "question"])
def test_recall_shows_the_depth_at_which_a_server_forgets(bench, style):
    url = bench.server("forgets-deep", "--ctx-size", "4500", DEPTH="2000")

    result = run(url, "recall", material=LIFE, recall_style=style)

    bands = result["figures"]["recall_by_depth"]
    assert {band["recall"] for band in bands if band["to_tokens"] < 1900} == {1}
    assert "found" in {each["kind"] for each in result["figures"]["recall_by_kind"]}
    assert all(band["recall"] < 0.2 for band in bands if band["from_tokens"] > 2100)
    assert 3600 < max(request["tokens"] + request["count"] for request in bench.requests()) <= 4500


def test_needles_are_asked_on_a_warm_prefix_within_the_limit_given(bench):
    run(bench.server("", "--ctx-size", "16000"), "recall", material=LIFE, max_input_tokens=8100)

    asked = [request for request in bench.requests() if request["tokens"] > 100]
    assert len(asked) == 96
    assert all(8000 < request["tokens"] <= 8100 for request in asked)
    assert sum(request["cached"] < 0.99 * request["tokens"] for request in asked) == 1


def test_recall_is_not_reported_for_a_depth_that_was_not_read(bench):
    result = run(bench.server("cuts"), "recall", max_input_tokens=1900)

    assert (result["verdict"], result["figures"]) == ("fail", {})


def test_empty_replies_are_errors_and_are_not_timed(bench):
    result = run(bench.server("empty"), "load", load=LoadPlan((2,), requests=2))

    [level] = result["figures"]["load"]["levels"]
    assert (level["errors"], level["output_tokens_per_second"], level["latency_seconds"]) == ({"empty": 2}, None, None)


def test_a_miss_is_repeated_before_it_is_believed(bench):
    assert run(bench.server("wavers"), "recall")["checks"][0]["summary"].startswith("96 of 96")


def test_a_model_that_recalls_nothing_is_no_pass(bench):
    assert run(bench.server("forgets"), "recall")["verdict"] == "inconclusive"


def test_a_workload_names_the_line_that_is_refused_and_not_its_text(bench):
    (bench.folder / "w.jsonl").write_text('{"prompt": "fine"}\n{"prompt": "forbidden"}\n')

    result = run(bench.server("picky"), "workload", workload=read_request_log(bench.folder / "w.jsonl"))

    assert (result["verdict"], result["figures"]["latency_seconds"]["count"]) == ("fail", 1)
    assert result["checks"][0]["evidence"].endswith("w.jsonl:2 gets 400")


def test_a_sweep_has_every_level_and_counts_errors_without_timing_them(bench):
    plan = LoadPlan((1, 12), (200,), requests=12)

    result = run(bench.server("sheds"), "load", turn={"output_tokens": 64}, load=plan)

    alone, crowded, arriving = result["figures"]["load"]["levels"]
    assert (result["verdict"], alone["requests"], arriving["rate"]) == ("fail", 12, 200)
    assert crowded["errors"]["status 503"] + crowded["latency_seconds"]["count"] == 12
    assert alone["preemptions"] is None
    gauges = result["figures"]["load"]["gauges"]
    assert gauges["kv_usage"] is None
    assert gauges["prefix_hit_rate"]["p50"] == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.parametrize(("fault", "verdict"), [("paced,priority", "pass"), ("paced", "fail")])
def test_priority_is_shown_by_an_urgent_request_overtaking(bench, fault, verdict):
    result = run(bench.server(fault), "priority", load=LoadPlan((3,)))

    assert result["verdict"] == verdict
    assert "all 2 slots taken" in result["checks"][0]["summary"]


def test_priority_is_unknown_where_no_queue_forms(bench):
    assert run(bench.server("paced,priority"), "priority", load=LoadPlan((1,)))["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("fault", "words"),
    [("stream-breaks", "broke off after 2 pieces"), ("stream-stalls", "stalled after 2 pieces"), ("limited", "429")],
)
@pytest.mark.parametrize("probe", ["speed", "load"])
def test_a_server_that_cannot_be_measured_gets_a_plain_message(bench, probe, fault, words):
    with pytest.raises(LanewrightError, match=words):
        run(bench.server(fault), probe, timeout=3 if "stalls" in fault else 60, load=LoadPlan((1,)))


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("!" * 40, "!"),
        ("A harbour is" + " a place of" * 8, " a place of"),
        ("A harbour is a place where ships, ships and more ships lie at anchor.", None),
        ("1, 2, 3, 4, 5, 6, 7, 8, 9, 10", None),
        ("Wait...", None),
    ],
)
def test_a_loop_is_told_from_ordinary_repetition(text, unit):
    assert repeats(text) == unit


def test_tags_are_told_from_ordinary_brackets():
    assert all(map(leaked_tag, ["4<|eot_id|>", "</think>4", "[/INST]", "<end_of_turn>", "<\uff5cend of text\uff5c>"]))
    assert not any(map(leaked_tag, ["2 < 3 | 4 > 1", "<b>4</b>", "[1] see above", "I think so"]))
