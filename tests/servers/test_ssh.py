"""Commands for another host. A real sshd is in tests/docker."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.servers.launch.prepare import expected_launch

MANUAL = "ssh -L {port}:127.0.0.1:{port} {host} env {env} vllm serve {args} --port {port}"


def command_of(bench, start):
    fields = {"build": {"launcher": {"start": start, "stop": "true"}}, "twin": {"host": "box"}}
    file = bench.lane(engine="vllm", model="a/b", env={"HF_TOKEN": "open-sesame", "A": "b"}, **fields)
    return expected_launch(load_lane(bench.folder / file))[0].command(7)


@pytest.mark.parametrize(
    "start",
    [
        MANUAL,
        "ssh -tt -p 22 {host} 'env {env} vllm serve {args} --port {port}'",
        "ssh {host} docker run --env={env} -p {port}:{port} vllm {args}",
        "ssh {host} sudo docker run --env={env_names} -p {port}:{port} vllm {args}",
    ],
)
def test_a_secret_goes_through_the_connection_and_not_on_a_command_line(bench, start):
    command = command_of(bench, start)

    assert "sesame" not in " ".join(command.argv)
    assert "export HF_TOKEN=open-sesame" in command.stdin
    assert "ExitOnForwardFailure=yes" in command.argv and "-tt" not in command.argv


def test_a_secret_that_could_only_go_on_a_command_line_is_refused(bench):
    with pytest.raises(LanewrightError, match="would put HF_TOKEN on a command line"):
        command_of(bench, "kubectl exec llm -- env {env} vllm serve {args} --port {port}")


def test_vllm_is_kept_to_the_loopback_that_the_tunnel_leads_to(bench):
    assert "--host 127.0.0.1" in command_of(bench, MANUAL).argv[-1]


@settings(max_examples=15)
@given(st.text("a \n'\"\\$`;é", max_size=8))
def test_any_value_and_any_word_arrive_as_they_were(value):
    from lanewright.servers.launch import ssh

    show = [sys.executable, "-SIc", "import os, sys; print(ascii([os.environ['A'], sys.argv[1]])); sys.exit(7)", value]
    with subprocess.Popen(ssh.supervised(show), shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as remote:
        remote.stdin.write(ssh.exports({"A": value}).encode())
        remote.stdin.flush()

        assert remote.stdout.readline().decode() == ascii([value, value]) + "\n"
        assert remote.wait() == 7
