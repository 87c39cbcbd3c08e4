"""`serve --record` and `traffic`."""

import asyncio
import json
import stat
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lanewright.client import Client
from lanewright.production import address
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.pass_through import PassThrough
from lanewright.production.gateway.proxy import PATHS
from lanewright.production.gateway.routes import Route, Upstream
from lanewright.production.recording import recorder as recorder_module
from lanewright.production.recording import traffic
from lanewright.production.recording.recorder import Recorder
from lanewright.redact import without_issued_keys
from lanewright.store.traffic import store
from lanewright.store.traffic.store import Bounds
from lanewright.workloads.recording import recorded_requests
from tests.production.rig import Warnings, everything_stored, until
from tests.production.test_gateway import echo
from tests.support.workbench import wait_until

CLIENT_KEY, ISSUED_KEY = "a-key-of-the-client", "hf_" + "aB3" * 11


@asynccontextmanager
async def recording():
    """A gateway in front of a server that echoes what it gets."""
    (engine := web.Application(client_max_size=1 << 30)).router.add_route("*", "/{path:.*}", echo)
    log = Warnings()
    recorder = Recorder(Bounds(100, 1), (), log)
    async with TestServer(engine) as server, recorder.running():
        route = Route("first", records_by_model=True)
        route.open(Upstream(str(server.make_url("")), None, gets_client_key=True))
        gateway, bound = PassThrough(route, Access(), recorder), address.bind("127.0.0.1", 0)
        url = address.url_of(bound)
        await gateway.listen(bound)
        try:
            async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {CLIENT_KEY}"}) as http:
                yield SimpleNamespace(url=url, http=http, recorder=recorder, warnings=log.warnings)
        finally:
            await gateway.close()


async def test_every_route_is_forwarded_as_it_came_and_recorded_without_keys_or_probes():
    body = {"model": "org/m", "prompt": f"env:\n{ISSUED_KEY} and {CLIENT_KEY}", "api_key": "short"}
    body |= {"tools": [{"type": "mcp", "headers": {"X-Token": "inner"}}]}
    async with recording() as it:
        for path in PATHS:
            seen = await (await it.http.post(path, json=body, headers={"X-Request-Id": "a header"})).json()
            assert (json.loads(seen["body"]), seen["headers"]["Authorization"]) == (body, f"Bearer {CLIENT_KEY}")
        await it.http.post("/completion", json={"prompt": "It names no model"})
        assert (await (await it.http.get("/props?model=m")).json())["path"] == "/props?model=m"
        assert (await it.http.post("/slots/0", json={})).status == 404
        await (probe := Client(it.url)).json("/v1/completions", {"prompt": "A probe"})
        await probe.close()

    kept = {"model": "org/m", "prompt": "env:\n*** and ***", "tools": [{"type": "mcp"}]}
    assert [(each.route, each.body) for each in recorded_requests("org/m")] == [(path, kept) for path in PATHS]
    assert [each.body for each in recorded_requests("first")] == [{"prompt": "It names no model"}]
    assert b"a header" not in everything_stored()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (store.path().parent, store.path())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "text", ["task-Runner2-of-the-nightly-build", f"data:x/eyJ{'Ab1' * 9}+cd", "sk-learn-is-a-library-name"]
)
def test_what_only_resembles_a_key_is_left(text):
    assert without_issued_keys(text.encode()) == text.encode()


async def test_a_disk_that_is_stuck_or_a_writer_that_dies_delays_no_request(monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_UNWRITTEN_BYTES", 1 << 20)
    monkeypatch.setattr(recorder_module, "_RESTART_SECONDS", 0)
    async with recording() as it:
        (stuck := psutil.Process(it.recorder._process.pid)).suspend()
        try:
            for _ in range(30):
                assert (await it.http.post("/v1/completions", json={"prompt": "x" * 100_000})).status == 200
        finally:
            stuck.kill()
        assert it.recorder.lost >= 10
        assert it.warnings == ["requests are served, but not all are recorded: the disk cannot keep up"]
        await until(lambda: it.recorder._process.pid != stuck.pid)
        await it.http.post("/v1/completions", json={"prompt": "Back"})

    assert [each.body for each in recorded_requests("first")] == [{"prompt": "Back"}]


async def test_a_store_that_cannot_be_written_fails_no_request_and_is_tried_again():
    store.path().mkdir(parents=True)
    async with recording() as it:
        assert (await it.http.post("/v1/completions", json={"prompt": "Lost"})).status == 200
        await until(lambda: it.recorder.lost == 1)
        await asyncio.to_thread(store.path().rmdir)
        await it.http.post("/v1/completions", json={"prompt": "Kept"})

    assert "cannot use the recorded traffic" in it.warnings[0]
    assert [each.body for each in recorded_requests("first")] == [{"prompt": "Kept"}]


def test_only_when_asked_it_records_and_a_kill_loses_no_request_that_was_answered(rig):
    rig.lane(aliases=["gpt-4o"])
    rig.serve()
    rig.ask()
    assert rig.json("traffic") == {"recording": False, "requests": 0, "lanes": [], "exported": None, "forgotten": None}
    rig.kill()
    rig.serve("chat.yaml", "--record")
    wait_until(traffic.is_recording)
    [writer] = [each for each in psutil.Process(rig.process.pid).children() if "writer" in " ".join(each.cmdline())]
    writer.suspend()  # as in a write that takes long
    try:
        for _ in range(20):
            rig.ask("gpt-4o")
        rig.kill()
    finally:
        writer.resume()
    wait_until(lambda: not traffic.is_recording())

    rig.serve()
    assert rig.status()["traffic"]["requests"] == rig.json("traffic", "chat")["requests"] == 20
    assert "chat: 20 requests in 20 conversations" in rig.call("traffic")[1]
    assert len(rig.call("traffic", "--export", "-")[1].splitlines()) == 20
    file = rig.folder / "out.jsonl"
    assert rig.json("traffic", "--export", file, "--forget")["forgotten"] == 20
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    assert [line["body"] for line in lines] == [{"model": "gpt-4o", "prompt": "Hello"}] * 20
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "no requests are recorded" in rig.refused("traffic", "chat", "--export", file)
    assert len(file.read_text().splitlines()) == 20


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["http://127.0.0.1:1"], "only to record"),
        (["chat.yaml", "http://127.0.0.1:1", "--record"], "only to record"),
        (["chat.yaml", "--name", "x"], "go with a URL"),
    ],
)
def test_a_url_goes_alone_and_with_record(rig, words, said):
    assert said in rig.refused("serve", *words)
