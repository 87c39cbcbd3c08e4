import functools
import gc
import os
import signal

import pytest
import typer.testing
from hypothesis import settings

from tests.support.workbench import Workbench, write_script

REAL = ("llamacpp", "slow", "vllm", "gpu", "train", "kubernetes", "docker")
# `make test-slow` runs these in place of `make test`. In the files, that is each test that uses `bench`.
LENGTHY_FILES = {f"compare/test_{name}.py" for name in ("cost", "depth", "extras", "matrix", "snapshots", "twins")}
LENGTHY_TESTS = {
    "test_a_broken_download_goes_on_in_the_next_command_and_then_needs_no_network",
    "test_a_killed_supervisor_adopts_its_engine_and_replaces_one_that_no_longer_fits",
    "test_a_series",
    "test_a_sound_server_passes_an_audit_and_can_be_swept",
    "test_memory_does_not_grow_with_the_log",
    "test_on_vllm_only_the_first_load_needs_a_new_engine",
    "test_the_benchmark_runs",
    "test_the_gate_keeps_its_error_rates_over_repeated_looks",
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

# CliRunner would build the parser of every command for each call, which takes longer than most commands do.
typer.testing._get_command = functools.cache(typer.testing._get_command)

# Under nohup or `&`, children would inherit the ignoring of these. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_itemcollected(item):
    in_lengthy_file = f"{item.path.parent.name}/{item.path.name}" in LENGTHY_FILES and "bench" in item.fixturenames
    if in_lengthy_file or item.originalname in LENGTHY_TESTS:
        item.add_marker("lengthy")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search all the imported modules and collected tests


def is_real(request):
    return any(request.node.get_closest_marker(name) for name in REAL)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """A home for each test. Only tests of real engines share the download cache and see the real GPUs."""
    monkeypatch.setenv("LANEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LANEWRIGHT_DEBUG", "1")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "PYTHONDONTWRITEBYTECODE"):  # the last would slow every command
        monkeypatch.delenv(name, raising=False)
    if not is_real(request):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy starts threads that spin
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
        write_script(tmp_path / "bin" / "nvidia-smi", "exit 9")


@pytest.fixture
def bench(request, tmp_path):
    workbench = Workbench(tmp_path, forks=not is_real(request))
    yield workbench
    for process in workbench.started:
        if process.poll() is None:
            process.terminate()
            process.communicate()
    assert [process.info["cmdline"] for process in workbench.survivors()] == []
