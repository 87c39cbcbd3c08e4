import functools
import gc
import os
import signal

import pytest
import typer.testing
from hypothesis import settings

from tests.support.workbench import Workbench, write_script

REAL = ("llamacpp", "slow", "vllm", "gpu", "train", "kubernetes", "docker")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

# CliRunner would build the parser of every command for each call, which takes longer than most commands do.
typer.testing._get_command = functools.cache(typer.testing._get_command)

# Under nohup or `&`, children would inherit the ignoring of these. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would search all the imported modules and collected tests


def is_real(request):
    """Return whether a test needs real engines. `slow(scripted=True)` marks one that only takes long."""
    return any(mark.name in REAL and not mark.kwargs.get("scripted") for mark in request.node.iter_markers())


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
