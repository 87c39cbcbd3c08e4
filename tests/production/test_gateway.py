"""The gateway, in front of servers whose every byte the test decides."""

import asyncio
import json
import logging
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fast_server import application
from lanewright.errors import LanewrightError
from lanewright.production import address
from lanewright.production.gateway import proxy
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.body import MAX_FIELDS, model_of, with_fields
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.proxy import PATHS
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.routes import Route, Routes, Upstream
from lanewright.production.key_file import read_keys
from lanewright.servers.processes.ports import free_port
from tests.production.rig import until

KEY = {"Authorization": "Bearer gateway-key"}
CHAT = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer gateway-key\r\n"


async def echo(request):
    seen = {"path": request.path_qs, "body": await request.text(), "headers": dict(request.headers)}
    return web.json_response(seen, headers={"Set-Cookie": "engine=1"})


@asynccontextmanager
async def gateway(handler=echo, engine=None, access=None, **limits):
    if engine is None:
        engine = web.Application(client_max_size=1 << 30)
        engine.router.add_route("*", "/{path:.*}", handler)
    async with TestServer(engine) as server:
        upstream = Upstream(str(server.make_url("")), "fast", "engine-key", revision=7)
        route = Route("chat", ["gpt-4o"], ["old-chat"], queue_size=2, queue_timeout=60, adapters=["pirate"])
        route.open(upstream)
        other = Route("other", state="asleep")
        made = Gateway(Routes([route, other]), access or Access(("gateway-key",)), Limits(**limits))
        bound = address.bind("127.0.0.1", 0)
        url, port = address.url_of(bound), bound.getsockname()[1]
        await made.listen(bound)
        try:
            async with aiohttp.ClientSession(url) as http:
                yield SimpleNamespace(url=url, port=port, http=http, route=route, other=other, upstream=upstream)
        finally:
            await made.close()


async def error_of(response):
    error = (await response.json())["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status, error["code"]


async def raw(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request)
    head, _, body = (await reader.readuntil(b"}}")).partition(b"\r\n\r\n")
    writer.close()
    return int(head.split()[1]), json.loads(body)["error"]["code"]


async def start_events(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b'data: {"choices": [{"delta": {"content": "first"}}]}\n\n')
    return response


async def test_the_official_client_lists_chats_streams_and_reads_each_refusal():
    async with gateway(engine=application()) as it:
        client = openai.AsyncOpenAI(base_url=f"{it.url}/v1", api_key="gateway-key", max_retries=0)

        assert [model.id async for model in client.models.list()] == ["chat", "gpt-4o", "other", "pirate"]
        assert (await client.models.retrieve("gpt-4o")).root == "chat"
        assert (await client.chat.completions.create(**CHAT, max_tokens=2)).choices[0].message.content == " word word"
        stream = await client.chat.completions.create(**CHAT | {"model": "gpt-4o"}, max_tokens=3, stream=True)
        assert [chunk.choices[0].delta.content async for chunk in stream if chunk.choices] == [" word"] * 3
        with pytest.raises(openai.BadRequestError, match="old-chat is retired; its successor is chat"):
            await client.chat.completions.create(**CHAT | {"model": "old-chat"})
        with pytest.raises(openai.NotFoundError, match="there is no model 'nope'"):
            await client.chat.completions.create(**CHAT | {"model": "nope"})
        with pytest.raises(openai.NotFoundError):  # the engine's own answer for a route that it lacks
            await client.embeddings.create(model="chat", input="Hi")
        with pytest.raises(openai.AuthenticationError):
            await client.with_options(api_key="wrong").models.list()
        await client.close()


async def test_each_listed_route_gets_the_body_as_it_came_with_the_engines_name_and_key():
    rest = '"cache_salt":"s\\u00e9l","priority":-3,"seed":123456789012345678901234567890,"temperature":0.10}'
    async with gateway() as it:
        for path in PATHS:
            headers = {"x-api-key": "gateway-key", "Cookie": "mine=1", "anthropic-version": "2023-06-01"}
            response = await it.http.post(f"{path}?a=1", data='{"model":"gpt-4o",' + rest, headers=headers)
            seen = await response.json()

            assert (seen["path"], seen["body"]) == (path, '{"model":"fast",' + rest)
            assert seen["headers"]["Authorization"] == "Bearer engine-key"
            assert seen["headers"]["Anthropic-Version"] == "2023-06-01"
            assert "gateway-key" not in str(seen) and "Cookie" not in seen["headers"]
            assert ("Set-Cookie" in response.headers, response.headers["X-Lanewright-Revision"]) == (False, "7")
        adapter = await it.http.post("/v1/completions", data='\ufeff{"model": "pirate"}', headers=KEY)
        assert (await adapter.json())["body"] == '{"model": "pirate"}'


async def test_no_other_route_reaches_the_engine_or_the_supervisor():
    paths = "/collective_rpc /sleep /v1/load_lora_adapter /slots/0 /promote /control /v1/completions/../../sleep"
    async with gateway() as it:
        for path in (prefix + path for path in [*paths.split(), "/props"] for prefix in ("", "/upstream/chat")):
            request = POST.replace(b"/v1/completions", path.encode()) + b"Content-Length: 2\r\n\r\n{}"
            assert await raw(it.port, request) == (405 if path.endswith("/props") else 404, "unknown_route")
        assert await error_of(await it.http.get("/v1/completions", headers=KEY)) == (405, "unknown_route")


async def test_bytes_come_as_they_are_sent_and_a_client_that_leaves_ends_the_engines_request():
    arrived, left = asyncio.Event(), asyncio.Event()

    async def endless(request):
        try:
            arrived.set()
            if (await request.json()).get("stream"):
                await start_events(request)
            await asyncio.Event().wait()
        finally:
            left.set()

    async with gateway(endless) as it:
        response = await it.http.post("/v1/chat/completions", json=CHAT | {"stream": True}, headers=KEY)
        assert b"first" in await response.content.readline()
        metrics = await (await it.http.get("/metrics", headers=KEY)).text()
        assert 'lanewright_requests_in_flight{lane="chat"} 1.0' in metrics
        response.close()
        await until(lambda: left.is_set() and not (it.upstream.in_flight or it.route.in_flight))

        left.clear()
        arrived.clear()
        asking = asyncio.ensure_future(it.http.post("/v1/chat/completions", json=CHAT, headers=KEY))
        await until(arrived.is_set)
        asking.cancel()
        await until(lambda: not it.upstream.in_flight)
        await until(left.is_set)


async def test_a_client_that_stops_reading_holds_the_engine_back_and_is_then_dropped():
    sent, dropped = [], asyncio.Event()

    async def flood(request):
        response = await start_events(request)
        try:
            while len(sent) < 4096:
                await response.write(b"x" * 65536)
                sent.append(1)
        finally:
            dropped.set()

    async with gateway(flood, stall_seconds=0.3) as it:
        with socket.create_connection(("127.0.0.1", it.port)) as client:
            client.sendall(POST + b'Content-Length: 16\r\n\r\n{"model":"chat"}')
            await until(dropped.is_set)

        assert 0 < len(sent) < 1024  # of 256 MiB, only what the sockets' buffers hold


async def test_an_engine_that_dies_in_mid_reply_is_an_error_and_never_a_short_answer():
    async def dying(request):
        response = await start_events(request) if (await request.json()).get("stream") else web.Response()
        await asyncio.sleep(0.05)
        request.transport.abort()
        return response

    async with gateway(dying) as it:
        async with openai.AsyncOpenAI(base_url=f"{it.url}/v1", api_key="gateway-key", max_retries=0) as client:
            with pytest.raises(openai.APIError, match="the engine of chat ended"):
                async for _ in await client.chat.completions.create(**CHAT, stream=True):
                    pass
        assert await error_of(await it.http.post("/v1/completions", json=CHAT, headers=KEY)) == (502, "engine_failed")


async def test_a_stream_that_is_framed_wrongly_ends_with_an_error_and_frees_its_engine():
    begun = asyncio.Event()

    async def garbling(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nRetry-After: \x01\r\n")
        request.transport.write(b"Transfer-Encoding: chunked\r\n\r\n3\r\n1\n\n\r\n")
        await begun.wait()
        request.transport.write(b"3\r\ntoo long\r\n")
        await asyncio.Event().wait()

    async with gateway(garbling) as it, asyncio.timeout(20):
        response = await it.http.post("/v1/completions", json=CHAT, headers=KEY)
        assert await response.content.readline() == b"1\n"
        begun.set()

        await until(lambda: not it.upstream.in_flight)
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


def test_a_text_that_was_cut_inside_an_emoji_is_refused_for_that():
    with pytest.raises(RefusalError, match="half of a surrogate pair"):
        model_of(json.dumps({"prompt": "🙂 \ud83d"}).encode())
    with pytest.raises(RefusalError, match="truncated"):
        model_of(json.dumps({"prompt": "🙂"}).encode()[:-1])


async def test_connections_to_the_engine_are_reused_only_while_its_replies_are_quick(monkeypatch):
    async def peer(request):
        return web.json_response(request.transport.get_extra_info("peername"))

    monkeypatch.setattr(proxy, "_IDLE_SECONDS", 60)
    for quick, connections in ((60, 2), (0, 4)):
        monkeypatch.setattr(proxy, "_QUICK_SECONDS", quick)
        async with gateway(peer) as it:
            peers = {await (await it.http.post("/tokenize", json=CHAT, headers=KEY)).text() for _ in range(4)}
        assert len(peers) == connections


async def test_a_request_that_never_reached_a_dead_engine_goes_to_the_next():
    async with gateway() as it:
        dead = Upstream(f"http://127.0.0.1:{free_port()}", "fast", used=0)
        it.route.open(dead)
        asking = asyncio.ensure_future(it.http.post("/v1/completions", json=CHAT, headers=KEY))
        await until(lambda: dead.used)
        it.route.open(it.upstream)

        assert (await asking).status == 200


async def test_the_queue_is_bounded_in_length_and_time_and_forgets_those_who_leave():
    async with gateway() as it:
        it.route.hold("swapping")
        leaves, stays = (asyncio.ensure_future(it.http.post("/tokenize", json=CHAT, headers=KEY)) for _ in range(2))
        await until(lambda: len(it.route.waiting) == 2)
        full = await it.http.post("/tokenize", json=CHAT, headers=KEY)
        assert (await error_of(full), full.headers["Retry-After"]) == ((429, "queue_full"), "1")
        leaves.cancel()
        await until(lambda: len(it.route.waiting) == 1)
        it.route.queue_timeout = 0.01
        assert await error_of(await it.http.post("/tokenize", json=CHAT, headers=KEY)) == (503, "queue_timeout")

        it.route.open(it.upstream)
        assert (await stays).status == 200
        await until(lambda: it.upstream.in_flight == 0)


async def test_a_request_that_leaves_just_as_its_turn_comes_is_not_left_in_flight():
    route, upstream = Route("chat"), Upstream("", "")
    waiter = asyncio.create_task(route.acquire())
    await asyncio.sleep(0)

    route.open(upstream)
    waiter.cancel()
    await asyncio.wait([waiter])

    assert upstream.in_flight == 0


async def test_bad_requests_get_errors_in_openais_shape_and_reach_no_log(caplog):
    caplog.set_level(logging.DEBUG, "aiohttp.server")
    bodies = {
        b'{"model": "chat", "prompt": "my secret': (400, "invalid_json"),
        b"": (400, "invalid_json"),
        b'{"model": "\xff"}': (400, "invalid_json"),
        b'{"model": "chat", "a": ' + b"[" * 50_000 + b"]" * 50_000 + b"}": (400, "invalid_json"),
        b"[1]": (400, "invalid_request"),
        b'{"model": 3}': (400, "invalid_request"),
        b"{}": (400, "model_required"),
        b" " * 200_001: (413, "request_too_large"),
    }
    endings = {
        b"Content-Length: 999999999999\r\n\r\n": (413, "request_too_large"),
        b"Transfer-Encoding: chunked\r\n\r\n40000\r\n" + b" " * 0x40000: (413, "request_too_large"),
        b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}": (415, "unsupported_encoding"),
        b"X-Key my secret\r\n\r\n": (400, "invalid_http"),
    }
    async with gateway(body_bytes=200_000) as it:
        for body, expected in bodies.items():
            assert await error_of(await it.http.post("/v1/completions", data=body, headers=KEY)) == expected
        for ending, expected in endings.items():
            assert await raw(it.port, POST + ending) == expected

    assert "secret" not in caplog.text


async def test_slow_clients_and_too_many_are_turned_away():
    async with gateway(header_seconds=0.2, body_seconds=0.2) as it:
        for request in (b"", POST, POST + b"Content-Length: 9\r\n\r\n{"):
            assert await raw(it.port, request) == (408, "request_timeout")
    async with gateway(connections=1, held_bytes=100) as it:
        it.route.hold("swapping")
        held = asyncio.ensure_future(it.http.post("/tokenize", json=CHAT, headers=KEY))
        await until(lambda: it.route.waiting)
        assert await raw(it.port, b"") == (503, "too_many_connections")
        it.route.open(it.upstream)
        await (await held).read()
        for size, status in ((50, 200), (50, 200), (90, 429)):
            assert (await it.http.post("/tokenize", data='{"model":"chat"}' + " " * size, headers=KEY)).status == status


async def test_a_page_from_another_site_or_under_a_rebound_name_is_refused():
    access = Access((), frozenset({"gpu-box"}), frozenset({"https://chat.example"}))
    async with gateway(access=access) as it:

        async def post(**headers):
            return await it.http.post("/v1/completions", json=CHAT, headers=headers)

        for host in ("localhost:1", "[::1]:8080", "GPU-box:8080", "192.0.2.7"):
            assert (await post(Host=host)).status == 200
        assert (await post(Origin=it.url)).status == 200
        rebound = await post(Host="rebound.example", Origin="http://rebound.example")
        assert await error_of(rebound) == (403, "host_not_allowed")
        for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
            assert await error_of(await post(Origin=origin)) == (403, "origin_not_allowed")
        asking = {"Origin": "https://chat.example", "Access-Control-Request-Headers": "authorization"}
        allowed = (await it.http.options("/v1/completions", headers=asking)).headers
        assert allowed["Access-Control-Allow-Origin"] == "https://chat.example"
        assert allowed["Access-Control-Allow-Headers"] == "authorization"


def test_an_address_beyond_loopback_needs_a_key_or_an_opt_out():
    with pytest.raises(LanewrightError, match="--no-api-key"):
        address.access_at("0.0.0.0", (), False, (), ())
    assert address.access_at("0.0.0.0", (), True, (), ()).hosts == frozenset()
    assert address.access_at("0.0.0.0", ("key",), False, (), ()).hosts is None
    assert address.access_at("::1", (), False, (), ()) == Access()


def test_allowed_names_are_spelt_as_a_browser_sends_them():
    access = address.access_at("127.0.0.1", (), False, ["LLM.example.:8080"], ["https://App.example:443/"])

    assert (access.hosts, access.origins) == ({"llm.example"}, {"https://app.example"})


def test_a_key_file_is_read_as_people_save_it(tmp_path):
    (tmp_path / "keys").write_text("\ufeff# old, then new\r\none \r\n\r\ntwo")

    assert read_keys(tmp_path / "keys") == ("one", "two")


async def test_health_needs_no_key_but_names_no_lane_without_one_and_metrics_count():
    async with gateway() as it:
        assert await (await it.http.get("/health")).json() == {"status": "ok", "lanes": None}
        it.other.refuse("failed", "no")
        page = await (await it.http.get("/health", headers=KEY)).json()
        assert page == {"status": "degraded", "lanes": {"chat": "ready", "other": "failed"}}
        for model in ("chat", "gpt-4o", "other", "a name that a client made up"):
            await it.http.post("/v1/completions", json={"model": model}, headers=KEY)
        assert (await it.http.get("/metrics")).status == 401

        text = await (await it.http.get("/metrics", headers=KEY)).text()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
        assert values["lanewright_requests_total", "chat", "/v1/completions", "200"] == 2
        assert values["lanewright_requests_total", "other", "/v1/completions", "503"] == 1
        assert values["lanewright_request_seconds_count", "chat"] == 2
        assert (values["lanewright_lane_revision", "chat"], values["lanewright_lane_ready", "other"]) == (7, 0)
        assert "made up" not in text
        it.route.refuse("failed", "no")
        assert (await it.http.get("/health")).status == 503


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.just("model"), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=50)
@given(st.dictionaries(st.text(), JSON, max_size=3), st.text(), st.booleans())
def test_renaming_the_model_changes_nothing_else(fields, name, escaped):
    body = json.dumps(fields | {"model": "asked"}, ensure_ascii=escaped).encode()

    assert model_of(body) == "asked"
    assert json.loads(with_fields(body, {"model": name})) == fields | {"model": name}


def test_a_body_of_too_many_fields_is_refused_before_the_rest_is_read():
    fields = {f"field {number}": number for number in range(MAX_FIELDS)}
    body = json.dumps(fields).encode()

    assert json.loads(with_fields(body, {"model": "a"})) == fields | {"model": "a"}
    with pytest.raises(RefusalError, match="at most 1,000 fields"):
        with_fields(body[:-1] + b', "more": 1, and no JSON after it', {"model": "a"})


@given(st.binary(max_size=12))
def test_any_bytes_are_read_or_refused(noise):
    try:
        body = b'{"model": "a", "' + noise + b'": 1}'
        assert model_of(body) == json.loads(with_fields(body, {"model": "a"}))["model"]
    except RefusalError as refusal:
        assert refusal.status == 400


async def test_the_fields_that_pick_an_adapter_or_none_replace_the_clients_own():
    async with gateway() as it:
        it.route.picks = ["moor", "gone"]
        it.upstream.picking, it.upstream.picking_none = {"moor": {"lora": [1]}}, {"lora": [0]}

        async def ask(model):
            return await it.http.post("/v1/completions", json={"model": model, "lora": []}, headers=KEY)

        for model, scales in (("chat:moor", [1]), ("chat", [0]), ("gpt-4o", [0])):
            assert json.loads((await (await ask(model)).json())["body"]) == {"model": "fast", "lora": scales}
        assert await error_of(await ask("chat:gone")) == (404, "model_not_found")
