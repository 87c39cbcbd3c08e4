import os
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

from tests.docker import images
from tests.docker.deployment import output
from tests.docker.sshd import running_sshd
from tests.support.tools import tool
from tests.support.workbench import SMALL_MODEL

OWN_PREFIXES = ("lanewright", "test_")  # the second starts the names of the tests' Compose projects
KEPT_BETWEEN_RUNS = {("network", "lanewright"), ("volume", "lanewright-cache")}


def docker_objects():
    """Return the kind and name of each container, network and volume that a test could have made."""
    listings = {"container": ["--all", "--format={{.Names}}"], "network": ["--format={{.Name}}"], "volume": ["--quiet"]}
    named = {
        (kind, name) for kind, options in listings.items() for name in output("docker", kind, "ls", *options).split()
    }
    return {(kind, name) for kind, name in named if name.startswith(OWN_PREFIXES)}


@pytest.fixture(scope="session")
def docker():
    """Fail, with the reason, unless a Docker engine answers. Leave the engine as it was found, but for images."""
    done = subprocess.run("docker version", shell=True, capture_output=True, text=True)
    assert done.returncode == 0, f"these tests need a Docker engine: {done.stderr}"
    before = docker_objects()
    yield
    for kind, name in (KEPT_BETWEEN_RUNS & docker_objects()) - before:
        output("docker", kind, "rm", name)
    assert docker_objects() - before == set()


@pytest.fixture(scope="session")
def llamacpp_image(docker):
    return images.llamacpp()


@pytest.fixture(scope="session")
def vllm_image(docker):
    return images.vllm()


@pytest.fixture(scope="session")
def hub_cache():
    """The folder to mount at /root/.cache/huggingface/hub, which holds the small model."""
    huggingface_hub.snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    return Path(huggingface_hub.constants.HF_HUB_CACHE)


@pytest.fixture(scope="session")
def compose_config(docker, tmp_path_factory):
    """A DOCKER_CONFIG folder with Compose as a plugin, or None if `docker compose` works without one."""
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return None
    folder = tmp_path_factory.mktemp("docker-config")
    (folder / "cli-plugins").mkdir()
    (folder / "cli-plugins" / "docker-compose").symlink_to(tool("docker-compose"))
    return folder


@pytest.fixture
def compose(compose_config, monkeypatch):
    """Make `docker compose` work in this test and in its child processes."""
    if compose_config:
        monkeypatch.setenv("DOCKER_CONFIG", str(compose_config))


@pytest.fixture(scope="session")
def ssh_server(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("ssh")) as server:
        yield server


@pytest.fixture
def ssh_host(ssh_server, monkeypatch):
    """A name for which plain `ssh NAME COMMAND` works in this test and in its child processes."""
    monkeypatch.setenv("PATH", f"{ssh_server.bin}{os.pathsep}{os.environ['PATH']}")
    return ssh_server.alias
