import pytest

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.serving.engines.llamacpp import conda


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
    monkeypatch.setattr(conda, "install_package", without_cuda)
    listener = Listener()

    assert "for Vulkan" in conda.install("9222", [conda.CUDA, conda.VULKAN], listener).label
    assert listener.warnings == ["conda-forge has no CUDA build of llama.cpp 9222 for this machine"]


def test_an_installed_fallback_needs_no_network(monkeypatch):
    choices, listener = [conda.CUDA, conda.VULKAN], Listener()
    monkeypatch.setattr(conda, "install_package", without_cuda)
    conda.install("9222", choices, Progress())
    monkeypatch.setattr(conda, "install_package", offline)

    assert "for Vulkan" in conda.install("9222", choices, listener).label
    assert listener.warnings == ["no CUDA build, so one that is installed is used: no network"]
    with pytest.raises(LanewrightError, match="no network"):
        conda.install("8646", choices, listener)
