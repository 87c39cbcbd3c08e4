"""The other tests of this folder mean something only if these stand in well for the real things."""

import json
import subprocess

import pytest

from lanewright.servers.processes.ports import free_port
from tests.support.workbench import is_healthy, wait_until

pytestmark = pytest.mark.docker


def output(*command):
    return subprocess.check_output(command, text=True)


def test_llamacpp_answers_on_its_default_port_through_compose(llamacpp_image, compose, tmp_path):
    port, file = free_port(), tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": {"llm": {"image": llamacpp_image, "ports": [f"127.0.0.1:{port}:8080"]}}}))

    try:
        output("docker", "compose", "--file", file, "up", "--detach")
        wait_until(lambda: is_healthy(port))
        output("docker", "compose", "--file", file, "exec", "-T", "llm", "curl", "-sf", "http://localhost:8080/health")
    finally:
        output("docker", "compose", "--file", file, "down")


def test_plain_ssh_reaches_the_private_server_and_docker_behind_it(ssh_host, ssh_server, llamacpp_image):
    connection = output("ssh", ssh_host, "printenv SSH_CONNECTION")
    folder = output("ssh", ssh_host, f"docker run --rm --entrypoint bash {llamacpp_image} -c pwd")

    assert connection.split()[2:] == ["127.0.0.1", str(ssh_server.port)]
    assert folder == "/app\n"
