"""A real Ollama in an image laid out like ollama/ollama, with its store in a volume."""

import subprocess
import uuid
from pathlib import Path

import pytest

from lanewright.engines import conda
from lanewright.engines.ollama import builds
from lanewright.progress import Progress
from tests.docker import images
from tests.docker.deployment import output
from tests.real.test_ollama import LANE, gguf_of
from tests.support.workbench import SMALL_MODEL, named

pytestmark = [pytest.mark.docker, pytest.mark.long]

CREATE = "ollama serve & until ollama list; do sleep 0.2; done; echo FROM /m.gguf > Modelfile; ollama create smol"


@pytest.fixture
def image():
    program = Path(conda.install(builds.PINNED, [builds.CPU], Progress()).command[0])
    prefix = program.parents[1]
    files = images.system_files() | {"/bin/ollama": program} | images.tree(prefix / "lib" / "ollama", "/lib/ollama")
    for library in images.libraries_of(program, *prefix.glob("lib/ollama/*.so")):
        files.setdefault(f"/lib/{library.name}" if prefix in library.parents else str(library), library.resolve())
    settings = [f"ENV PATH={images.SYSTEM_PATH} OLLAMA_HOST=0.0.0.0:11434", 'ENTRYPOINT ["/bin/ollama"]']
    return images.image(f"lanewright-test/ollama:{builds.PINNED}", files, settings)


@pytest.fixture
def volume(image, tmp_path):
    name = f"lanewright-test-{uuid.uuid4().hex[:12]}"
    mounts = ["-v", f"{name}:/root/.ollama", "-v", f"{gguf_of(SMALL_MODEL, tmp_path)}:/m.gguf:ro"]
    try:
        run = ["docker", "run", "--rm", "--network", "none", *mounts, "--entrypoint", "sh", image, "-c", CREATE]
        subprocess.run(run, check=True, capture_output=True, timeout=600)
        yield name
    finally:
        subprocess.run(["docker", "volume", "rm", "--force", name], capture_output=True)


@pytest.mark.parametrize("model", ["smol", SMALL_MODEL])
def test_a_twin_in_a_container_proves_its_knobs_and_leaves_the_volume_alone(bench, image, volume, model):
    mount = f"{volume}:/root/.ollama"
    lane = bench.lane(**LANE | {"model": model, "build": {"container": {"image": image, "mounts": [mount]}}})

    def listing():
        ls = ["--entrypoint", "ls", image, "-lcRA", "--full-time", "/root/.ollama"]
        lines = output("docker", "run", "--rm", "-v", mount, *ls).splitlines()
        return [line for line in lines if not line.startswith("total")]  # blocks are allotted some time after a write

    before = listing()
    run = bench.canary(lane, "flash_attention=true", "kv_cache_dtype=q8_0", options=["--only", "settings"])

    assert {proof["status"] for proof in run["proofs"]} == {"proven"}
    assert "K (q8_0)" in named(run["proofs"], "knob")["kv_cache_dtype"]["evidence"]
    assert (run["verdict"], listing()) == ("pass", before)
