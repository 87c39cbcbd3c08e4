"""What the clients of llama.cpp and llama-swap ask of the gateway."""

import json
import socket
from types import SimpleNamespace

import psutil
import pytest

from lanewright.errors import LanewrightError
from lanewright.production import address
from lanewright.production.gateway.props import public_props
from lanewright.production.gateway.proxy import PATHS
from tests.production.rig import order, serving, supervising, until
from tests.production.test_gateway import KEY, error_of, gateway
from tests.support.workbench import ROOT


async def test_a_model_in_the_url_outranks_the_body_on_each_route():
    async with gateway() as it:
        it.route.adapters = ["pirates/v1/old"]
        for path in PATHS:
            for name, called in {"gpt-4o": "fast", "pirates/v1/old": "pirates/v1/old"}.items():
                seen = await (await it.http.post(f"/upstream/{name}{path}", json={"model": "x"}, headers=KEY)).json()
                assert (seen["path"], json.loads(seen["body"])) == (path, {"model": called})
        assert (await it.http.post("/upstream/chat/infill", json={})).status == 401
        assert await error_of(await it.http.post("/upstream/no/infill", json={}, headers=KEY)) == (
            404,
            "model_not_found",
        )
        listed = await (await it.http.get("/upstream/gpt-4o/v1/models", headers=KEY)).json()
        assert [card["id"] for card in listed["data"]] == ["gpt-4o"]
        it.other.state = "failed"
        health = [await it.http.get(f"/upstream/{name}/health", headers=KEY) for name in ("chat", "other")]
        assert [response.status for response in health] == [200, 503]
        assert "upstream" not in await (await it.http.get("/metrics", headers=KEY)).text()


async def test_among_several_lanes_none_is_guessed():
    async with gateway() as it:
        asked = [it.http.post("/infill", json=body, headers=KEY) for body in ({}, {"model": ""})]
        for response in [await each for each in (*asked, it.http.get("/props?model=", headers=KEY))]:
            assert await error_of(response) == (400, "model_required")
            assert "/upstream/NAME" in await response.text()


async def test_props_show_no_path_and_nothing_that_is_not_listed_and_wake_no_lane():
    page = json.loads((ROOT / "tests/fixtures/llamacpp-9222-adapters.json").read_text())["facts"]["/props"]
    page["default_generation_settings"]["params"] |= {"grammar_file": "/srv/private"}
    page |= {"model_path": "/srv/private", "connect_code": "private", "ui_settings": {"apiKey": "private"}}
    async with gateway() as it:
        it.other.props = public_props(page, 1024)
        shown = await (await it.http.get("/props?model=other&autoload=true", headers=KEY)).json()
        cards = (await (await it.http.get("/models", headers=KEY)).json())["data"]
        assert (await it.http.get("/props?model=other")).status == 401

    assert "private" not in json.dumps(shown)
    assert (shown["model_path"], shown["is_sleeping"], shown["chat_template"]) == ("other", True, page["chat_template"])
    assert shown["default_generation_settings"]["params"]["top_k"] == 40
    unknown, _, known, _ = cards
    assert (known["context_length"], known["max_model_len"], known["meta"]["n_ctx"]) == (1024, 1024, 1024)
    assert (known["status"], unknown["status"]) == ({"value": "unloaded"}, {"value": "loaded"})
    assert not unknown.keys() & {"context_length", "max_model_len", "meta"}


async def test_the_context_is_the_loaded_one_through_a_promotion_and_a_restart(rig):
    async def contexts(supervisor):
        props = await supervisor.client.get(f"{supervisor.url}/props", cast_to=object)
        return props["default_generation_settings"]["n_ctx"], (
            await supervisor.client.models.retrieve("chat")
        ).max_model_len

    file = rig.lane()
    async with serving(file) as supervisor:
        assert await contexts(supervisor) == (2048, 2048), "the lane leaves it to the engine"
        assert (await supervisor.client.completions.create(model="", prompt="Hi")).usage.prompt_tokens == 1
        await order(supervisor, "promote", run=rig.run("max_context=512"))
        assert await contexts(supervisor) == (512, 512)
        await order(supervisor, "stop")
    async with supervising(file) as supervisor:
        route = supervisor.lanes["chat"].route
        await until(lambda: route.props)
        assert (route.upstream, route.props["default_generation_settings"]["n_ctx"]) == (None, 512)


def test_dockers_bridge_is_bound_too_and_its_name_is_allowed(monkeypatch):
    def opened(keys=(), keyless=False, hosts=()):
        sockets, access = address.open_sockets("127.0.0.1", 0, keys, keyless, hosts, (), True)
        assert [bound.getsockname()[0] for bound in sockets] == ["127.0.0.1", "127.0.0.2"]
        for bound in sockets:
            bound.close()
        return access.hosts

    bridge = SimpleNamespace(family=socket.AF_INET, address="127.0.0.2")
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"docker0": [bridge]})
    assert opened(("key",), hosts=["llm.example"]) == {"llm.example", "host.docker.internal"}
    assert opened(keyless=True) == {"host.docker.internal"}
    monkeypatch.setattr(psutil, "net_if_addrs", dict)
    with pytest.raises(LanewrightError, match="start Docker first"):
        opened(("key",))
