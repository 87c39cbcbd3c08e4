import pytest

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


def test_falling_back_to_another_variant_is_said(monkeypatch):
    class Listener(Progress):
        def warn(self, text):
            warnings.append(text)

    warnings = []
    package = {"build": "cpu_mkl_0", "sha256": "ab"}
    monkeypatch.setattr(conda, "install_package", lambda name, version, build, *_: None if build == "cuda" else package)

    assert "for Vulkan" in conda.install(9222, [conda.CUDA, conda.VULKAN], Listener()).label
    assert warnings == ["conda-forge has no CUDA build of llama.cpp 9222 for this machine"]
