import os
import signal
import socket

import pytest

from tests.support.workbench import wait_until, write_gguf


@pytest.fixture
def lane(bench):
    write_gguf(bench.folder / "m.gguf")
    return bench.lane(engine="llama.cpp", model="m.gguf")


@pytest.fixture
def proxy(monkeypatch):
    """A loopback socket in place of the network. It refuses connections until it is told to listen."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield deaf


def test_no_network_is_a_plain_error(bench, lane, proxy):
    done = bench.run("canary", lane)

    assert done.returncode == 2
    assert "lane.yaml:1: cannot install llama.cpp 9222 from conda-forge (error sending request" in done.stderr


@pytest.mark.parametrize(
    "crash", ["import os; os.write(2, b'a panic\\n\\n'); os.abort()", "raise BaseException('a panic')"]
)
def test_a_crash_in_rattler_is_a_plain_error(bench, lane, monkeypatch, crash):
    (bench.folder / "crashing").mkdir()
    (bench.folder / "crashing" / "rattler.py").write_text(crash)
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "crashing"), prepend=os.pathsep)
    done = bench.run("canary", lane)

    assert done.returncode == 2
    assert "from conda-forge (a panic)" in done.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stalled_install_ends_with_its_canary(bench, lane, proxy, number, code):
    proxy.listen()
    proxy.settimeout(60)
    canary = bench.start("canary", lane)
    with proxy.accept()[0]:
        assert len(bench.survivors()) == 2
        canary.send_signal(number)
        canary.communicate(timeout=60)

        assert canary.returncode == code
        wait_until(lambda: not bench.survivors(), seconds=20)
