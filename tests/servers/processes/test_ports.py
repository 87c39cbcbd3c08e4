import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from lanewright.errors import LanewrightError
from lanewright.servers.processes import ports
from lanewright.servers.processes.ports import free_port

ASK_FOR = """
import sys
from lanewright.servers.processes import ports
ports.PORTS = [int(sys.argv[1])]
ports.free_port()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hand out other ranges")
def test_the_kernel_gives_an_engines_port_to_nobody_else():
    with ExitStack() as held:
        given = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(200)]
    assert min(free_port() for _ in range(20)) > max(given)


def test_another_process_is_not_given_a_port_whose_engine_is_still_loading():
    other = subprocess.run([sys.executable, "-c", ASK_FOR, str(free_port())], capture_output=True, text=True)
    assert "is free for an engine" in other.stderr


def test_an_engine_can_listen_on_its_port_with_no_socket_options():
    with socket.socket() as engine:
        engine.bind(("127.0.0.1", port := free_port()))
        engine.listen()
        with socket.create_connection(("127.0.0.1", port)) as client:
            assert client.getpeername()[1] == port


def test_a_port_that_is_listened_on_is_not_given(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(ports, "PORTS", [server.getsockname()[1]])
        with pytest.raises(LanewrightError, match="is free for an engine"):
            free_port()


def test_a_long_lived_process_lets_old_claims_go():
    before = psutil.Process().num_fds()
    for _ in range(4 * ports.MOST_CLAIMS):
        free_port()
    assert psutil.Process().num_fds() <= before + ports.MOST_CLAIMS
