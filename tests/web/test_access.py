"""Who may use the Observatory of a gateway that has no key, and one that stands alone."""

import os
import signal
import socket
import stat
from contextlib import asynccontextmanager

import aiohttp
import pytest

from lanewright import paths
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.routes import Routes
from lanewright.web.app import mount
from tests.web.watching import Observatory


@asynccontextmanager
async def keyless_gateway(access=None, host="127.0.0.1"):
    """Yields a function that gives the statuses of an inference route and of the Observatory's data."""
    mount(gateway := Gateway(Routes([]), access or Access()))
    with socket.create_server((host, 0)) as bound:
        await gateway.listen(bound)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{bound.getsockname()[1]}") as session:

            async def status(path, headers):
                async with session.get(path, headers=headers) as response:
                    return response.status

            async def statuses(headers=None):
                return await status("/v1/models", headers), await status("/observatory/api/runs", headers)

            yield statuses
        await gateway.close()


async def test_on_loopback_its_owner_needs_no_key_and_another_user_does(monkeypatch):
    async with keyless_gateway() as statuses:
        assert await statuses() == (200, 200)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # so this client is not the server's user
        assert await statuses() == (200, 401)


@pytest.mark.parametrize(
    ("access", "host", "headers"),
    [
        (Access(), "0.0.0.0", {}),
        (Access(hosts=frozenset({"llm.example"})), "127.0.0.1", {}),
        (Access(origins=frozenset({"https://chat.example"})), "127.0.0.1", {}),
        (Access(), "127.0.0.1", {"X-Forwarded-For": "203.0.113.7"}),
    ],
)
async def test_sharing_inference_does_not_share_the_observatory(access, host, headers):
    async with keyless_gateway(access, host) as statuses:
        assert await statuses(headers) == (200, 401)


def test_standing_alone_it_takes_its_own_key_and_not_the_gateways(bench):
    site = Observatory(bench, env=os.environ | {"LANEWRIGHT_API_KEY": "for-inference"})
    site.api("runs", status=401)
    assert "--show-key" in site.api("runs", status=401, Authorization="Bearer for-inference")

    key = bench.run("observatory", "--show-key").stdout.strip()
    file = paths.home() / "production" / "observatory-key"

    assert site.api("runs", Authorization=f"Bearer {key}") == {"runs": []}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.unlink()
    site.api("runs", status=401, Authorization=f"Bearer {key}")
    site.api("runs", status=401, Authorization="Bearer ")


def test_its_key_file_is_followed_and_sighup_does_not_stop_it(bench):
    (file := bench.folder / "keys").write_text("first\n")
    site = Observatory(bench, "--api-key-file", "keys")

    file.write_text("second\n")
    site.process.send_signal(signal.SIGHUP)

    site.api("runs", status=401, Authorization="Bearer first")
    assert site.api("runs", Authorization="Bearer second") == {"runs": []}
    assert site.process.poll() is None
