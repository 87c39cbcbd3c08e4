from unittest.mock import Mock

import pytest

from lanewright.config.load import load_lane
from lanewright.engines.llamacpp import builds, conda, slow_build
from tests.support.workbench import ROOT, write_script


@pytest.fixture
def notes(bench, monkeypatch):
    """Return what preparing a lane's build twice says."""
    monkeypatch.setattr(slow_build, "_said", set())
    monkeypatch.setattr(slow_build, "_CPU_INFO", bench.folder / "cpuinfo")
    monkeypatch.setattr("lanewright.engines.conda.install_package", lambda *_: {"build": "cpu_mkl_0", "sha256": "ab"})
    monkeypatch.setenv("PATH", str(bench.folder / "bin"))

    def prepare(flags="sse3 avx avx2", variant=conda.CPU, **build):
        (bench.folder / "cpuinfo").write_text(f"flags\t: {flags}\n")
        monkeypatch.setattr(conda, "variants", lambda _: [variant])
        lane, progress = load_lane(bench.folder / bench.lane(engine="llama.cpp", model="m.gguf", build=build)), Mock()
        for _ in range(2):
            builds.prepare_build(lane, progress)
        return [call.args[0] for call in progress.note.call_args_list]

    return prepare


def test_the_slow_build_is_pointed_out_once_with_a_remedy(notes):
    [note] = notes()

    assert "does not use this CPU's AVX2" in note
    assert "compile llama.cpp" in note


def test_a_build_on_the_path_is_suggested(notes, bench):
    own = write_script(bench.folder / "bin" / "llama-server", "true")

    assert notes()[0].endswith(f"set build.executable to {own}")


@pytest.mark.parametrize("case", [{"flags": "sse3"}, {"variant": conda.CUDA}, {"version": "9999"}], ids=str)
def test_nothing_is_said_where_no_loss_is_known(notes, case):
    assert notes(**case) == []


@pytest.mark.parametrize("log", ["5649", "8646", "9222-plain"])
def test_those_builds_do_lack_avx(log):
    lines = (ROOT / "tests" / "fixtures" / f"llamacpp-{log}.log").read_text().splitlines()

    assert {("SSE3 = 1" in line, "AVX" in line) for line in lines if "system_info" in line} == {(True, False)}
