from dataclasses import replace
from types import SimpleNamespace

import pytest

from lanewright.engines.diagnosis import diagnose, scan
from lanewright.engines.log import EngineLog
from lanewright.lane import Lane
from lanewright.redact import Redactor
from lanewright.servers.boot import Diagnosis
from lanewright.servers.managed import ManagedServer
from tests.support.captured import FIXTURES, NOT_PROVEN, engine_of

DEATHS = {
    "llamacpp-9222-v-cache": "V cache quantization requires flash_attn",
    "llamacpp-9222-bad-flag": "invalid argument: --nonesuch",
    "llamacpp-9222-bad-projector": "Failed to load CLIP model",
    "llamacpp-7700-cuda-mixed": "this requires Flash Attention",
    "llamacpp-1.0-v-cache": "quantized V cache requires flash_attn",
    "ollama-0.24-missing-tensor": "llama_model_load: error loading model: missing tensor",
    "ollama-0.24-unknown-model": "unknown model architecture: 'llamb'",
    "vllm-0.32-worker-killed": "VllmWorker-0 died unexpectedly",
    "vllm-0.32-align": "AssertionError: no mamba layers in the model",
    "vllm-0.32-sleep": "Value error, Sleep mode is not supported",
    "vllm-0.32-too-long": "max_model_len (65536) is greater",
}


@pytest.mark.parametrize("with_rules", [True, False])
@pytest.mark.parametrize("name", DEATHS)
def test_the_root_cause_is_found_even_where_no_rule_knows_it(name, with_rules, monkeypatch):
    if not with_rules:
        monkeypatch.setattr("lanewright.engines.faults.RULES", ())
    engine = engine_of(name) if with_rules else replace(engine_of(name), log_rules=())

    assert DEATHS[name] in diagnose(engine, EngineLog.read(FIXTURES / f"{name}.log")).line.text


@pytest.mark.parametrize("name", NOT_PROVEN)
def test_a_log_of_an_engine_that_served_has_no_error(name):
    findings = scan(engine_of(name), EngineLog.read(FIXTURES / f"{name}.log").lines)

    assert [finding for finding in findings if finding.severity == "error"] == []


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("llamacpp-1.0-tuned", []),
        ("llamacpp-9222-vulkan-all", []),
        ("llamacpp-7700-cuda-auto", []),
        ("llamacpp-7700-cuda-fit", ["the GPU was too small", "flash attention was turned off"]),
        ("llamacpp-7700-cuda-hidden", ["no GPU backend loaded"]),
        ("llamacpp-7700-cuda-oom", ["the device ran out of memory", "the engine thought that this would not fit"]),
        ("llamacpp-9222-vulkan-oom", ["the device ran out of memory", "the engine thought that this would not fit"]),
        ("llamacpp-1.0-v-cache", ["a quantised V cache needs flash attention"]),
    ],
)
def test_a_real_log_gives_just_its_known_findings(name, causes):
    findings = scan(engine_of(name), EngineLog.read(FIXTURES / f"{name}.log").lines)

    assert len(findings) == len(causes)
    assert all(finding.cause.startswith(cause) for finding, cause in zip(findings, causes, strict=True))


def test_a_kill_with_nothing_in_the_log_points_at_memory():
    diagnosis = diagnose(engine_of("llamacpp"), EngineLog.of(["saving prompt"]), exit_code=-9)

    assert (diagnosis.line, diagnosis.memory) == (None, True)


@pytest.mark.parametrize(
    ("lines", "code", "cause"),
    [
        (["Segmentation fault (core dumped)"], None, "segmentation fault"),
        (["llm.service: Main process exited, code=dumped, status=11/SEGV"], None, "segmentation fault"),
        (["cudaMalloc\xa0failed"], 1, "ran out of memory"),
        (["saving prompt"], -11, "segmentation fault"),
        (["cudaMalloc failed: out of memory", "llm-1 exited with code 139"], 139, "ran out of memory"),
        (["Main process exited, code=killed, status=9/KILL", "Failed with result 'oom-kill'."], None, "by the kernel"),
        (["frob_load: failed to open an optional plug-in"], -9, "killed from outside"),
        (["ggml.c:12: GGML_ASSERT(frob > 0) failed"], -9, "own checks failed"),
        (["srv    operator(): operator(): cleaning up before exit..."], 137, "told to stop"),
        (["E srv    send_error: task id = 1, error: the request exceeds the available context size"], -11, "segment"),
    ],
)
def test_an_end_that_the_system_reports_is_named_unless_the_engine_gave_a_reason(lines, code, cause):
    assert cause in diagnose(engine_of("llamacpp"), EngineLog.of(lines), code).cause


def test_a_container_that_docker_cannot_start_is_no_verdict_on_the_engine_even_where_the_reason_is_known():
    lane = Lane(name="x", engine="vllm", model="m", build={"launcher": {"start": "run {port} {args}", "stop": "true"}})
    server = SimpleNamespace(role="candidate", launch=SimpleNamespace(lane=lane, redactor=Redactor(())))
    finding = diagnose(engine_of("vllm"), EngineLog.of(["docker: could not select device driver"]), 125)

    assert "Container Toolkit" in ManagedServer._launch_error(server, Diagnosis("", finding, 125), False).remedy
    assert ManagedServer._launch_error(server, Diagnosis("", finding, 1), False) is None


def test_one_failure_told_in_several_lines_is_one_finding_counted_once():
    lines = ["E ggml_aligned_malloc: insufficient memory", "E alloc_tensor_range: failed to allocate CPU buffer"]

    assert [finding.count for finding in scan(engine_of("llamacpp"), EngineLog.of(lines).lines)] == [1]


def test_a_remedy_names_the_engines_flag_and_the_lanes_knob():
    finding = diagnose(engine_of("llamacpp"), EngineLog.read(FIXTURES / "llamacpp-9222-v-cache.log"))

    assert finding.remedy == "set --flash-attn on; or keep the cache at f16 (in a lane file: flash_attention)"


@pytest.mark.parametrize("kept", [113, 160, 215])
def test_a_crash_that_loses_the_last_lines_is_explained_by_the_error_in_the_fitting_pass(kept):
    lines = EngineLog.read(FIXTURES / "llamacpp-9222-v-cache.log").lines[:kept]

    finding = diagnose(engine_of("llamacpp"), EngineLog(lines), exit_code=-11)

    assert (finding.cause, finding.line.number) == ("a quantised V cache needs flash attention", 112)


def test_a_long_log_keeps_both_ends_and_true_numbers():
    log = EngineLog.of(f"\x1b[31mline {number}\x1b[0m\r\n" for number in range(1, 100_001))

    assert len(log.lines) == 40_000
    assert [line.quote for line in (log.lines[0], log.lines[-1])] == [
        "log line 1: line 1",
        "log line 100000: line 100000",
    ]
