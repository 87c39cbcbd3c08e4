"""The settings that a running server shows from outside."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from lanewright.client import Client
from lanewright.engines.evidence import Capacity, Evidence
from lanewright.engines.log import EngineLog
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.progress import Progress
from tests.support.captured import NOT_PROVEN, engine_of, evidence_of


def pages_of(name):
    facts = evidence_of(name).facts
    pages = {path: json.dumps(facts[path]) for path in ("/props", "/v1/models") if path in facts}
    if labels := ",".join(f'{label}="{value}"' for label, value in facts.get("cache_config", {}).items()):
        pages |= {"/metrics": f"vllm:cache_config_info{{{labels}}} 1.0\n", "/version": '{"version": "0.32.0"}'}
    if loaded := facts.get("/api/ps"):
        pages["/api/ps"] = json.dumps({"models": [loaded | {"name": ""}]})
    return pages


async def settings_of(engine, pages, otherwise=404):
    methods = []

    async def answer(request):
        methods.append("GET" if request.path == "/api/show" else request.method)  # Ollama reads by POST
        return web.Response(text=pages.get(request.path, ""), status=200 if request.path in pages else otherwise)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with Server(app) as server:
        client = Client(str(server.make_url("")))
        settings = await engine.settings(client)
        await client.close()
    assert set(methods) <= {"GET"}
    return settings


async def test_llamacpp_shows_its_context_build_model_and_sampling():
    settings = await settings_of(ENGINES["llama.cpp"], pages_of("llamacpp-1.0-tuned"))

    expected = {"max_context": 4096, "max_sequences": 2, "build": "b0-unknown", "model_file": "small.gguf"}
    assert settings.items() >= (expected | {"modalities": "text", "temperature": 0.8, "top_k": 40}).items()
    assert len(settings["chat_template_digest"]) == 12


async def test_two_boots_of_llamacpp_differ_only_in_what_was_set():
    first, second = [
        await settings_of(ENGINES["llama.cpp"], pages_of(f"llamacpp-9222-{name}")) for name in ("plain", "ignored")
    ]

    assert {name for name in first if first[name] != second[name]} <= {
        "max_context",
        "max_sequences",
        "chat_template_digest",
    }
    assert first["max_context"] != second["max_context"]


async def test_vllm_shows_its_context_build_and_cache():
    assert await settings_of(ENGINES["vllm"], pages_of("vllm-0.32-tuned")) == {
        "max_context": 4096,
        "build": "0.32.0",
        "kv_cache_dtype": "fp8_e4m3",
        "prefix_caching": True,
        "block_size": 128,
        "memory_utilization": 0.3,
        "kv_cache_bytes": 1 << 30,
    }


@pytest.mark.parametrize("name", NOT_PROVEN)
async def test_settings_are_flat_and_hold_no_path_or_template(name):
    settings = await settings_of(engine_of(name), pages_of(name))

    assert name == "ollama-0.9" or settings["max_context"] > 0  # then, only its log showed the context
    assert all(isinstance(value, str | int | float) for value in settings.values())
    assert not any(mark in str(value) for value in settings.values() for mark in "/{<")


@pytest.mark.parametrize("engine", [*ENGINES.values(), OPENAI], ids=lambda engine: engine.name)
@pytest.mark.parametrize(("page", "otherwise"), [(None, 404), (None, 401), ("<html>", 404), ("[1]", 404), ("7", 404)])
async def test_a_route_that_is_missing_refused_or_garbled_gives_no_entry(engine, page, otherwise):
    pages = dict.fromkeys(("/props", "/v1/models", "/version", "/metrics"), page) if page else {}

    assert await settings_of(engine, pages, otherwise) == {}


async def test_the_generic_engine_claims_nothing():
    assert OPENAI.name not in ENGINES
    assert (OPENAI.tokenize, OPENAI.score, OPENAI.knobs) == (None, None, {})
    assert await OPENAI.gather(None, {}, (), Progress()) == {}
    assert OPENAI.capacity(Evidence({}, EngineLog.of(["n_ctx = 4096"]))) == Capacity()
    assert not any(vars(OPENAI.metrics).values())
