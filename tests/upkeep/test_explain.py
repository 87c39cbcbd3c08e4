import gzip
import io
import json
import re
import tracemalloc
from itertools import chain, takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.engines.logfile import read_lines
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.upkeep.explain import explain
from tests.support.captured import FIXTURES
from tests.support.workbench import named

LLAMA, VLLM = "llamacpp-9222-draft", "vllm-0.32-plain"
BYE = "0.09.000.001 I srv    operator(): operator(): cleaning up before exit..."
BUSY = "0.09.000.001 I slot launch_slot_: id  3 | task 10 | processing task, is_child = 0"
STAMP = "2026-01-02T03:04:05.123456789Z"


def lines_of(name):
    return (FIXTURES / f"{name}.log").read_bytes().decode().rstrip("\n").split("\n")


def explained(lines, encode=str.encode):
    stream = io.BytesIO(encode("\n".join(lines) + "\n"))
    return explain(read_lines(stream, "x.log"), "x.log", None, Progress())


def with_line(name, line):
    lines = lines_of(name)
    return [*lines[:40], line, *lines[40:]]


def serious(found):
    return [finding for finding in found.findings if finding.severity != "info"]


@pytest.mark.parametrize("name", [LLAMA, "llamacpp-9222-tuned", "llamacpp-8646", VLLM])
def test_a_sound_log_gives_no_error_and_no_warning(name):
    found = explained(lines_of(name))

    assert (found.verdict, serious(found)) == ("pass", [])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"{line}\r",
        lambda line: f"\x1b[36mllm-1  | \x1b[0m{line}",
        lambda line: f"llm_1  | {STAMP} {line}",
        lambda line: f"Jan  2 03:04:05 box vllm[812]: {line}",
        lambda line: f"2026-01-02T03:04:05+0100 box docker[812]: \x1b[1;36m{line}\x1b[0;0m",
        lambda line: f"[pod/llm-0/engine] {STAMP} {line}",
        lambda line: f"{STAMP} stderr F {line}",
        lambda line: json.dumps({"log": f"\x1b[0m{line}\n", "stream": "stderr"}),
        lambda line: json.dumps({"MESSAGE": list(line.encode()) if len(line) < 999 else line}),
    ],
)
@pytest.mark.parametrize("name", ["vllm-0.32-align", "vllm-0.32-sleep", "llamacpp-9222-bad-projector", VLLM])
def test_a_wrapped_log_reads_like_the_raw_one(name, wrap):
    assert explained(map(wrap, lines_of(name))) == explained(lines_of(name))


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-le"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: bytes(5000) + text.encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_a_log_as_people_save_it_reads_like_the_clean_one(encode):
    lines = lines_of("llamacpp-9222-v-cache")

    assert explained(lines, encode) == explained(lines)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("llamacpp-9222-v-cache", "needs flash attention"),
        ("llamacpp-9222-bad-projector", "the projector could not be loaded"),
        ("ollama-0.24-missing-tensor", "tensors or metadata"),
        ("ollama-0.24-unknown-model", "does not know the model"),
        ("ollama-0.24-runner-killed", "server error"),
        ("vllm-0.32-worker-killed", "logged no reason"),
        ("vllm-0.32-align", "without state-space layers"),
        ("vllm-0.32-too-long", "longer than the model's"),
    ],
)
def test_a_death_is_one_error_with_its_root_cause(name, cause):
    found = explained(lines_of(name))

    [error] = [finding for finding in found.findings if finding.severity == "error"]
    assert (found.verdict, found.findings[0]) == ("fail", error)
    assert cause in error.cause


@pytest.mark.parametrize(
    ("name", "line", "severity"),
    [
        (VLLM, "(Worker pid=7) ERROR 01-02 03:04:05 [a.py:1] quux.errors.FrobError: bad frob", "error"),
        (VLLM, "WARNING 01-02 03:04:05 [a.py:1] Frobbing needs a GPU; falling back to quuxing.", "warning"),
        (VLLM, "WARNING 01-02 03:04:05 [a.py:1] The frob is rather large.", "info"),
        (LLAMA, "0.00.001.002 E frob_init: the quux is missing", "error"),
        (LLAMA, "ggml.c:12: GGML_ASSERT(frob > 0) failed", "error"),
        (LLAMA, "0.00.001.002 W frob_init: --frob is not supported here, ignoring it", "warning"),
        ("llamacpp-8646", "frob_init: --frob will be ignored", "warning"),
    ],
)
def test_a_message_that_no_rule_knows_is_still_found(name, line, severity):
    [finding] = [each for each in explained(with_line(name, line)).findings if each.line.number == 41]

    assert (finding.severity, finding.known, finding.line.text) == (severity, False, line)


ERROR = "(APIServer pid=1) ERROR 01-02 03:04:05 [a.py:1] "


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (LLAMA, ["cudaMalloc failed: out of memory", "llama_context: retrying without pipeline parallelism"]),
        (LLAMA, ["init: chat template, chat_template: {{ raise_exception('Conversation roles must alternate') }}"]),
        (LLAMA, ["ggml_backend_sched_alloc_splits: failed to allocate graph, reserving"]),
        (VLLM, [f"{ERROR}Chat template warmup failed", f"{ERROR}Traceback (most recent", f"{ERROR}TemplateError: a"]),
        (LLAMA, ["frob_load: failed to open an optional plug-in"]),
        (VLLM, [f"{ERROR}Error retrieving the file list: timed out, retrying 1 of 2"]),
        (VLLM, [f"{ERROR}Error in extracting tool call", f"{ERROR}Traceback (most recent", f"{ERROR}KeyError: 'a'"]),
        (VLLM, ["INFO 01-02 03:04:05 [a.py:1] Received request c-1: prompt: 'why CUDA out of memory?'"]),
    ],
)
def test_what_the_engine_came_through_is_not_an_error(name, lines):
    assert explained(with_line(name, "\n".join(lines))).verdict == "pass"


def test_the_last_failure_of_a_restart_loop_comes_first():
    found = explained([*lines_of("vllm-0.32-align"), *lines_of(VLLM), f"{ERROR}frob.exc.CompilerGaveUp: no"])

    assert [finding.known for finding in found.findings[:2]] == [False, True]
    assert found.findings[0].line.text.endswith("CompilerGaveUp: no")


@pytest.mark.parametrize("last", ["Killed", "llm-1 exited with code 137", "llm.service: Failed with result 'oom-kill'"])
def test_a_kill_points_at_the_hosts_memory(last):
    assert "killed from outside" in explained([*lines_of(LLAMA), last]).findings[0].cause


DEAD = [
    f"{ERROR}AsyncLLM output_handler failed.",
    f"{ERROR}Traceback (most recent call last):",
    f"{ERROR}vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.",
]
ANSWER = '(APIServer pid=1) INFO:     192.0.2.1:1 - "POST /v1/completions HTTP/1.1" {}'


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([], "pass"),
        (DEAD, "pass"),
        ([*DEAD, "llm-1 exited with code 137"], "pass"),
        ([*DEAD, ANSWER.format(500)], "inconclusive"),
        ([*DEAD, *lines_of(VLLM), *DEAD], "fail"),
    ],
    ids=["as captured", "EngineDeadError", "killed for being slow", "a request cut off", "a later death"],
)
def test_an_orderly_shutdown_is_no_failure(after, verdict):
    found = explained([*lines_of("vllm-0.32-sigterm"), *after])

    assert found.verdict == verdict
    assert not any(finding.memory for finding in found.findings)


def test_a_shutdown_that_follows_a_death_does_not_excuse_it():
    assert explained([*lines_of(VLLM), *DEAD, "INFO:     Shutting down"]).verdict == "fail"


def test_an_error_that_was_only_logged_does_not_hide_the_exception_that_ended_it():
    lines = [f"{ERROR}Error looking it up: Repo id must be short", *["INFO 01-02 03:04:05 [a.py:1] Loading"] * 2]
    lines += [f"{ERROR}EngineCore failed to start.", f"{ERROR}KeyError: 'a'"]

    assert [finding.line.number for finding in serious(explained(lines))] == [5, 1]


def test_an_error_that_the_engine_got_past_does_not_explain_a_later_kill():
    lines = [*lines_of(VLLM), f"{ERROR}KeyError: 'a'", *[ANSWER.format(200)] * 50, "Killed"]

    assert [finding.line.text for finding in serious(explained(lines))] == ["Killed", f"{ERROR}KeyError: 'a'"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        (VLLM, ANSWER),
        (LLAMA, "0.09.000.001 I srv  log_server_r: done request: POST /v1/chat/completions 192.0.2.1 {}"),
        ("ollama-0.24-tuned", '[GIN] 2026/01/02 - 03:04:05 | {} |  1.5s |  192.0.2.1 | POST     "/api/chat"'),
    ],
)
@pytest.mark.parametrize(("status", "verdict"), [(200, "pass"), (400, "inconclusive"), (500, "fail")])
def test_a_failed_request_among_many_that_differ_only_in_their_status_is_no_pass(name, line, status, verdict):
    start = takewhile(lambda text: not re.search('POST +"?/', text), lines_of(name))
    sound = [line.format(200)] * 20

    assert explained([*start, *sound, line.format(status), *sound]).verdict == verdict


def test_a_health_check_or_a_scanner_is_no_failed_request():
    probes = [ANSWER.format(503).replace("POST /v1/completions", "GET /health"), ANSWER.format(404).replace("ons", "x")]

    assert explained([*lines_of(VLLM), *probes]).verdict == "pass"


def test_ollama_outranks_the_llamacpp_inside_it_and_may_load_models_again_and_again():
    found = explained([*lines_of(LLAMA), *lines_of("ollama-0.24-tuned"), *lines_of(LLAMA), *lines_of(LLAMA)])

    assert found.engine == "ollama"
    assert not [each for each in found.findings if "killed" in each.cause or "--" in each.remedy]


def test_a_death_whose_cause_was_cut_away_is_still_an_error():
    found = explained(line for line in lines_of("vllm-0.32-align") if "no mamba layers" not in line)

    assert found.verdict == "fail"
    assert "not in this log" in found.findings[0].cause


def test_a_log_cut_at_either_end_is_never_a_pass():
    lines = lines_of(LLAMA)

    assert explained(lines[:100]).verdict == explained(lines[-40:]).verdict == "inconclusive"
    assert "ends before the engine was ready" in explained(lines + lines[:100]).findings[0].cause


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"\n \n", "empty"),
        (bytes(range(256)) * 9, "not a text log"),
        (b"Dear diary\n", "does not look like"),
        (gzip.compress(b"llama_context: a\n" * 999, mtime=0)[:-20], "cut short"),  # every worker needs the same id
    ],
)
def test_what_is_not_a_log_gets_a_plain_message(content, words):
    with pytest.raises(LanewrightError, match=words):
        explained([], lambda _: content)


@given(st.lists(st.text('{}[]":,| \x1b\r0aE W-logMESSAGE', max_size=30), max_size=5))
def test_junk_around_a_known_error_does_not_hide_it(junk):
    lines = ["llama_context: starting up, as ever", *junk, "cudaMalloc failed: out of memory", *junk]

    assert "out of memory" in explained(lines).findings[0].cause


def test_memory_does_not_grow_with_the_log():
    def peak(count):
        noise = (f"0.00.000.001 W slot {n}: odd {'ab'[n % 2] * (n % 50)}\n" for n in range(count))
        tracemalloc.start()
        found = explain(chain(lines_of(LLAMA), noise, ["cudaMalloc failed"]), "x.log", None, Progress())
        assert found.findings[0].line.number == len(lines_of(LLAMA)) + count + 1
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(15_000) < 1.2 * peak(5000)


def test_the_command_proves_a_lane_from_the_last_boot_in_the_log(bench):
    (bench.folder / "x.log").write_text("\n".join([*lines_of(LLAMA), BYE, *lines_of("llamacpp-9222-ignored")]))
    knobs = {"max_context": 16384, "max_batch_tokens": 128, "prefix_caching": True}
    lane = bench.lane(engine="llama.cpp", model="a/b", knobs=knobs)

    with (bench.folder / "x.log").open() as log:
        done = bench.run("explain", "-", "--lane", lane, "--json", stdin=log)

    shown = json.loads(done.stdout)
    statuses = {knob: proof["status"] for knob, proof in named(shown["proofs"], "knob").items()}
    assert done.returncode == 1
    assert statuses == {
        "max_context": "overridden",
        "max_batch_tokens": "proven",
        "prefix_caching": "unknown",
    }
    assert shown["findings"][0]["line"].endswith("capping")
    assert bench.run("explain", "x.log").stdout.startswith("PASS  x.log: no error\n  warning")


def test_a_retired_variable_is_held_against_what_the_engine_chose(bench):
    (bench.folder / "x.log").write_text("\n".join(with_line(VLLM, "Using AttentionBackendEnum.FLASHINFER backend.")))
    lane = bench.lane(engine="vllm", model="a/b", env={"VLLM_ATTENTION_BACKEND": "TRITON_MLA"})

    findings = bench.json("explain", "x.log", "--lane", lane)["findings"]

    assert any("asked TRITON_MLA, but the engine gave FLASHINFER" in finding["cause"] for finding in findings)


def test_a_secret_in_a_quoted_line_is_masked(bench):
    (bench.folder / "x.log").write_text("\n".join(with_line(VLLM, "OSError: https://me:open-sesame@hub refused")))

    shown = bench.run("explain", "x.log").stdout

    assert "https://me:***@hub" in shown
    assert "sesame" not in shown


def test_a_clean_exit_does_not_hide_a_later_kill_that_differs_only_in_its_number():
    lines = [*lines_of(LLAMA), "llm-1 exited with code 0", *lines_of(LLAMA), "llm-1 exited with code 137"]

    assert "killed from outside" in explained(lines).findings[0].cause


PLAIN = lines_of("llamacpp-9222-plain")


@pytest.mark.parametrize(
    ("lines", "verdict", "words"),
    [
        ([*PLAIN, BUSY], "inconclusive", "stops in the middle of a request"),
        ([*PLAIN, BUSY, *PLAIN], "fail", "in the middle of a request, and was started again"),
        ([*PLAIN, *PLAIN], "inconclusive", "no shutdown before"),
        ([*lines_of(VLLM), "INFO 01-02 03:04:05 [a.py:1] Running: 3 reqs"], "inconclusive", "middle of a request"),
        (PLAIN, "pass", "stops with no shutdown"),
        ([*PLAIN, BUSY, BYE, *PLAIN, BYE], "pass", None),
        ([f"[5001] {line}" for line in (*PLAIN, BUSY, *PLAIN, BYE)], "pass", None),
    ],
    ids=["killed", "killed and restarted", "killed idle", "vLLM", "still running", "stopped twice", "a router"],
)
def test_an_engine_that_is_killed_logs_nothing_and_is_no_pass(lines, verdict, words):
    found = explained(lines)

    ends = [finding.cause for finding in found.findings if "killed" in finding.cause]
    assert found.verdict == verdict
    assert words in ends[0] if words else not ends


def test_a_crash_is_given_with_its_time_and_with_the_start_that_followed():
    lines = [f"llm-1  | {STAMP} {line}" for line in (*lines_of("llamacpp-9222-v-cache"), *PLAIN)]

    first, *rest = explained(lines).describe("x.log", None)["findings"]

    assert first["line_stamp"] == STAMP
    assert any("loaded 2 times, and the last time it came up" in finding["cause"] for finding in rest)
