"""deploy/Dockerfile, built on a stand-in for its base image and run as deploy/base/operator.yaml runs it."""

import json
import shutil
import subprocess

import pytest

from tests.docker import images
from tests.support.workbench import ROOT, write_gguf, write_script

pytestmark = pytest.mark.docker

RESTRICTED = "--read-only --tmpfs /tmp --cap-drop ALL --security-opt no-new-privileges --network none".split()


@pytest.fixture(scope="module")
def own_image(docker):
    with images.lanewright() as name:
        yield name


def run(*words):
    return subprocess.run(["docker", "run", "--rm", *RESTRICTED, *words], capture_output=True, text=True)


def test_it_is_not_root(own_image):
    assert run("--entrypoint", "id", own_image, "-u").stdout == "65532\n"


def test_by_default_it_starts_the_operator_which_says_that_there_is_no_cluster(own_image):
    done = run(own_image)

    assert done.returncode == 2, done.stderr
    assert "cannot use this kubeconfig" in done.stderr
    assert "Traceback" not in done.stderr


def test_it_runs_a_canary_stores_it_and_draws_its_report(own_image, tmp_path):
    lanes = tmp_path / "lanes"
    write_script(lanes / "server", 'exec python -S /lanes/scripted_engine.py "$@"')
    for script in (ROOT / "tests" / "support").glob("scripted_*.py"):
        shutil.copy(script, lanes)
    write_gguf(lanes / "model.gguf")
    lane = {"name": "chat", "engine": "llama.cpp", "model": "model.gguf", "build": {"executable": "./server"}}
    (lanes / "chat.yaml").write_text(json.dumps(lane | {"gate": {"depth": 256, "slowdown": 9}}))
    subprocess.run(["chmod", "-R", "a+rX", lanes], check=True)
    script = (
        "lanewright canary /lanes/chat.yaml --quick --set threads=3"
        " && lanewright report last --out /tmp/report.html && grep -c '<svg' /tmp/report.html"
    )

    done = run("--volume", f"{lanes}:/lanes:ro", "--entrypoint", "sh", own_image, "-c", script)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "PASS" in done.stdout
    assert "Traceback" not in done.stderr
