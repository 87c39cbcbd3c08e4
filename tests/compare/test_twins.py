"""Twins die in many ways, and none outlives its canary."""

import os
import re
import signal

import pytest

from tests.support.workbench import is_running, named, wait_until, write_script


def test_a_boot_failure_quotes_the_error_and_not_the_last_line(bench):
    run = bench.canary(bench.scripted_lane(), "env.FAULT=crashes")

    boot = named(run["checks"])["boot"]
    assert (run["verdict"], boot["verdict"]) == ("fail", "fail")
    assert boot["evidence"] == "log line 2: 0.00.001.001 E load: the tensor table is inconsistent"
    assert {proof["status"] for proof in run["proofs"]} == {"unknown"}


def test_a_death_while_serving_fails_with_its_cause(bench):
    health = named(bench.canary(bench.scripted_lane(), "env.FAULT=dies")["checks"])["health"]

    assert health["verdict"] == "fail"
    assert "died while serving" in health["summary"]
    assert "failed to allocate" in health["evidence"]


@pytest.mark.parametrize(
    ("fault", "deadline", "check"), [("hangs", "request_timeout", "health"), ("never-ready", "boot_timeout", "boot")]
)
def test_an_engine_that_stops_answering_fails_at_its_deadline(bench, fault, deadline, check):
    lane = bench.scripted_lane(twin={deadline: 6})

    assert named(bench.canary(lane, f"env.FAULT={fault}")["checks"])[check]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("schedule", "baseline", "candidate", "verdicts"),
    [
        ("together", "", "overflow-dies", ("fail", "skipped")),
        ("together", "overflow-dies", "overflow-dies", ("pass", "skipped")),
        ("turns", "overflow-dies", "", ("pass", "pass")),
    ],
)
def test_a_request_that_kills_the_baseline_too_is_a_warning(bench, schedule, baseline, candidate, verdicts):
    run = bench.canary(bench.scripted_lane(baseline, twin={"schedule": schedule}), f"env.FAULT={candidate}")

    assert (run["verdict"], named(run["checks"])["overflow"]["verdict"]) == verdicts
    warned = [text for text in run["warnings"] if text.startswith("the baseline fails overflow: the engine died")]
    assert len(warned) == bool(baseline)


def test_a_broken_baseline_is_no_verdict(bench):
    done = bench.run("canary", bench.scripted_lane("crashes"))

    assert done.returncode == 2
    assert "tensor table is inconsistent" in done.stderr
    run = bench.json("runs", "last", "--log", "baseline")
    assert (run["state"], run["verdict"]) == ("error", None)
    assert run["log"].endswith("goodbye\n")


def turn_order(bench, run):
    samples = bench.json("runs", run["id"], "--samples")["samples"]
    return "".join(sample["side"][0] for sample in samples if sample["probe"] == "typical_turn")


def test_twins_that_fit_are_interleaved(bench):
    run = bench.canary(bench.scripted_lane())

    assert run["schedule"] == "together"
    assert turn_order(bench, run).startswith("bccb" * 4)
    assert bench.lines("events") == ["engine up"] * 2 + ["engine down"] * 2


def test_twins_that_take_turns_never_overlap_and_stay_balanced(bench):
    run = bench.canary(bench.scripted_lane(twin={"schedule": "turns"}))

    assert (run["verdict"], run["schedule"]) == ("pass", "turns")
    assert re.fullmatch("b{8}c{16,}b{8,}", turn_order(bench, run))
    assert run["logs"] == ["baseline-1", "baseline-2", "candidate-1", "candidate-2"]
    assert bench.lines("events") == ["engine up", "engine down"] * 4


@pytest.mark.parametrize("fault", ["needs-room", "squeezes"])
def test_a_candidate_that_is_short_of_memory_beside_the_baseline_gets_the_device_to_itself(bench, fault):
    run = bench.canary(bench.scripted_lane("gpu"), f"env.FAULT=gpu,{fault}")

    assert (run["verdict"], run["schedule"]) == ("pass", "turns")
    assert "candidate-crowded" in run["logs"]
    assert "100.00 MiB" in bench.json("runs", "last", "--log", "candidate")["log"]


def test_a_candidate_that_spills_to_the_cpu_even_alone_fails(bench):
    placement = named(bench.canary(bench.scripted_lane("gpu"), "env.FAULT=gpu,spills")["checks"])["placement"]

    assert (placement["verdict"], placement["summary"]) == ("fail", "the engine moved weights to the CPU to make room")


def test_a_twin_that_comes_back_smaller_is_not_measured(bench):
    done = bench.run("canary", bench.scripted_lane("gpu,shrinks", twin={"schedule": "turns"}))

    assert done.returncode == 2
    assert "another context or placement" in done.stderr


WINDOW = {"stop": 'echo production stopped >> "$EVENTS"', "start": 'echo production started >> "$EVENTS"'}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_every_twin_then_restarts_production_and_keeps_the_samples(bench, number):
    lane = bench.scripted_lane("forks,stalls", env={"LINGER": "0.3"}, twin={"production": WINDOW})
    process = bench.start("canary", lane)
    wait_until(lambda: bench.json("runs", "last", "--samples").get("samples"))
    assert bench.json("runs", "last")["state"] == "running"

    os.killpg(process.pid, number)
    _, err = process.communicate()
    if number == signal.SIGKILL:
        wait_until(lambda: not bench.survivors())

    assert "Traceback" not in err
    assert process.returncode == (-number if number == signal.SIGKILL else 130)
    assert len(bench.lines("pids")) == 4
    assert not any(is_running(int(pid)) for pid in bench.lines("pids"))
    twins = ["engine up"] * 2 + ["engine down"] * 2
    assert bench.lines("events") == ["production stopped", *twins, "production started"]
    run = bench.json("runs", "last", "--samples")
    assert (run["state"], run["verdict"], run["gate"]["slowdown"]) == ("interrupted", None, 9)
    assert run["samples"]
    assert run["logs"] == ["baseline-1", "candidate-1"]


def test_production_is_started_even_if_stopping_it_failed(bench):
    done = bench.run("canary", bench.scripted_lane(twin={"production": WINDOW | {"stop": "echo no such unit; exit 5"}}))

    assert done.returncode == 2
    assert "exit code 5: no such unit" in done.stderr
    assert bench.lines("events") == ["production started"]


def test_production_that_does_not_come_back_is_an_error_but_the_verdict_is_kept(bench):
    done = bench.run("canary", bench.scripted_lane(twin={"production": WINDOW | {"start": "false"}}))

    assert done.returncode == 2
    assert "PRODUCTION MAY BE DOWN" in done.stderr
    assert bench.json("runs", "last")["verdict"] == "pass"


def test_two_canaries_at_once_queue_for_the_device_and_both_are_recorded(bench):
    lane = bench.scripted_lane()
    for process in [bench.start("canary", lane), bench.start("canary", lane)]:
        process.communicate()
        assert process.returncode == 0

    assert [run["verdict"] for run in bench.json("runs")["runs"]] == ["pass", "pass"]
    assert bench.lines("events") == (["engine up"] * 2 + ["engine down"] * 2) * 2


def test_a_launcher_is_stopped_by_its_own_command(bench):
    launcher = {"start": "./server --port {port} --model {model} {args}", "stop": "echo {port} >> stopped"}
    run = bench.canary(bench.scripted_lane(build={"launcher": launcher}), "threads=3")

    assert run["verdict"] == "pass"
    assert len(bench.lines("stopped")) >= 2
    assert all(port.isdecimal() for port in bench.lines("stopped"))


def test_a_launcher_that_detaches_is_refused_and_cleaned_up(bench):
    launcher = {"start": "sh -c './server --port {port} {args} &'", "stop": "true"}
    done = bench.run("canary", bench.scripted_lane(build={"launcher": launcher}))

    assert done.returncode == 2
    assert "foreground" in done.stderr


def test_a_launchers_own_failure_is_no_verdict_on_the_candidate(bench):
    start = "build.launcher.start=sh -c 'echo connection lost; exit 255' {port} {args}"
    changes = ["--set", "build.executable=", "--set", start, "--set", "build.launcher.stop=false"]
    done = bench.run("canary", bench.scripted_lane(), *changes)

    assert done.returncode == 2
    assert "connection lost" in done.stderr
    assert "its engine may still run" in done.stderr


def test_a_docker_that_is_down_is_no_verdict_on_the_candidate(bench):
    change = ["--set", "env.FAULT=crashes", "--set", "env.SAY=Cannot connect to the Docker daemon at its socket"]

    done = bench.run("canary", bench.scripted_lane(), *change)

    assert (done.returncode, "Docker is not running" in done.stderr) == (2, True)


def test_a_gpu_that_cannot_be_read_is_not_taken_for_free(bench):
    write_script(bench.folder / "bin" / "nvidia-smi", "exit 18")

    assert "whether the GPU is in use is unknown" in bench.run("canary", bench.scripted_lane()).stderr
    assert bench.lines("events") == []


def fake_gpu(bench, *, base_mib, engine_mib=0):
    """An nvidia-smi whose card also fills with each scripted engine that is up, and with production."""
    write_script(
        bench.folder / "bin" / "nvidia-smi",
        f"""
        cd {bench.folder}; touch events
        up=$(( $(grep -c 'engine up' events) - $(grep -c 'engine down' events) ))
        base={base_mib}; grep -q 'production stopped' events && base=0
        case "$1" in
          --query-gpu=*) echo "0, Test Card, $(( base + up * {engine_mib} )), 24000, GPU-aaaa" ;;
          *) [ $base -gt 1000 ] && echo "GPU-aaaa, 4242, $base, VLLM::EngineCore" ;;
        esac
        exit 0
        """,
    )


def test_a_gpu_in_use_is_refused_before_anything_boots(bench):
    fake_gpu(bench, base_mib=20000)
    done = bench.run("canary", bench.scripted_lane("gpu"))

    assert done.returncode == 2
    assert "in use by VLLM::EngineCore (pid 4242)" in done.stderr
    assert bench.lines("events") == []


@pytest.mark.parametrize("twin", [{"production": WINDOW}, {"share_device": True}])
def test_a_gpu_in_use_can_be_freed_or_shared(bench, twin):
    fake_gpu(bench, base_mib=20000)

    assert bench.canary(bench.scripted_lane("gpu", twin=twin))["verdict"] == "pass"


@pytest.mark.parametrize(("engine_mib", "schedule"), [(2000, "together"), (14000, "turns")])
def test_whether_both_twins_fit_is_measured(bench, engine_mib, schedule):
    fake_gpu(bench, base_mib=300, engine_mib=engine_mib)
    run = bench.canary(bench.scripted_lane("gpu", twin={"device": "0"}))

    assert run["schedule"] == schedule
    assert "'CUDA_VISIBLE_DEVICES': '0'" in bench.json("runs", "last", "--log", "candidate")["log"]
