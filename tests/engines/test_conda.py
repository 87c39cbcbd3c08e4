import pytest

from lanewright.config.load import load_lane
from lanewright.engines.llamacpp import conda
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.support.workbench import write_gguf, write_script


@pytest.mark.parametrize(
    ("system", "nvidia", "render_node", "device", "best"),
    [
        ("Darwin", False, False, "auto", "Metal"),
        ("Linux", True, True, "auto", "CUDA"),
        ("Linux", False, True, "auto", "Vulkan"),
        ("Linux", False, False, "auto", "CPU"),
        ("Linux", True, True, "cpu", "CPU"),
    ],
)
def test_the_build_suits_the_machine(monkeypatch, system, nvidia, render_node, device, best):
    monkeypatch.setattr(conda.platform, "system", lambda: system)
    monkeypatch.setattr(conda.platform, "machine", lambda: "arm64")
    monkeypatch.setattr(conda.shutil, "which", lambda _: nvidia)
    monkeypatch.setattr(conda.Path, "glob", lambda *_: [render_node])

    assert conda.variants(device)[0].name == best


class Listener(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


def without_cuda(name, version, build, *_):
    return None if build == "cuda" else {"build": "cpu_mkl_0", "sha256": "ab"}


def offline(*_):
    raise LanewrightError("no network")


def test_falling_back_to_another_variant_is_said(monkeypatch):
    monkeypatch.setattr("lanewright.engines.conda.install_package", without_cuda)
    listener = Listener()

    assert "for Vulkan" in conda.install("9222", [conda.CUDA, conda.VULKAN], listener).label
    assert listener.warnings == ["conda-forge has no CUDA build of llama.cpp 9222 for this machine"]


def test_a_version_that_does_not_exist_lists_those_that_do(monkeypatch):
    monkeypatch.setattr("lanewright.engines.conda.install_package", lambda *_: None)
    monkeypatch.setattr("lanewright.engines.conda.versions_of", lambda _: ["8646", "9222"])

    with pytest.raises(LanewrightError, match="choose from 8646, 9222, or"):
        conda.install("9999", [conda.CUDA, conda.VULKAN], Progress())


def test_an_installed_fallback_needs_no_network(monkeypatch):
    choices, listener = [conda.CUDA, conda.VULKAN], Listener()
    monkeypatch.setattr("lanewright.engines.conda.install_package", without_cuda)
    conda.install("9222", choices, Progress())
    monkeypatch.setattr("lanewright.engines.conda.install_package", offline)

    assert "for Vulkan" in conda.install("9222", choices, listener).label
    assert listener.warnings == ["no CUDA build, so one that is installed is used: no network"]
    with pytest.raises(LanewrightError, match="no network"):
        conda.install("8646", choices, listener)


def test_both_sides_get_one_build_though_the_network_comes_back(bench, monkeypatch):
    def online(name, version, build, prefix, *_):
        prefix.mkdir(exist_ok=True)
        write_script(prefix / "bin" / "llama-server", "true")
        return {"build": build, "sha256": build}

    write_gguf(bench.folder / "m.gguf")
    lane = load_lane(bench.folder / bench.lane(engine="llama.cpp", model="m.gguf"))
    monkeypatch.setattr(conda, "variants", lambda _: [conda.CUDA, conda.VULKAN])
    monkeypatch.setattr("lanewright.engines.conda.install_package", online)
    conda.install("9222", [conda.CPU], Progress())
    monkeypatch.setattr("lanewright.engines.conda.install_package", offline)
    baseline = prepare_launch(lane, Progress())
    monkeypatch.setattr("lanewright.engines.conda.install_package", online)

    assert "for Vulkan" in prepare_launch(lane, Progress(), beside=baseline).build.label
    assert "for CUDA" in prepare_launch(lane, Progress()).build.label
