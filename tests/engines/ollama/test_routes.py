"""Ollama's routes, from a stand-in that answers as 0.24 does, and `promote --emit` for its variables."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from ruamel.yaml import YAML

from lanewright.checks.audit import StatedContextCheck
from lanewright.checks.plan import Plan
from lanewright.client import GarbledError, RefusedError
from lanewright.progress import Progress
from lanewright.servers.profile import inspect
from lanewright.servers.url import connected, endpoint_at
from lanewright.workloads.workload import Workload
from tests.engines.ollama.test_models import lane_of, users_store
from tests.production.conftest import rig as rig
from tests.support.servers import setup

PIECE = {"response": " a", "done": False, "logprobs": [{"logprob": 0, "top_logprobs": [{"token": " a", "logprob": 0}]}]}


@asynccontextmanager
async def ollama(context=512, model=None, loaded=("b:latest",)):
    """Yields a connected server, and the bodies that it was sent."""
    sent, loaded = [], list(loaded)

    async def answer(request):
        sent.append(body := await request.json() if request.method == "POST" else {})
        if request.path == "/api/generate":
            loaded.append(body["model"])
            count = min(context, len(body["prompt"].split()))
            last = {"response": " boat", "done": True, "done_reason": "length", "prompt_eval_count": count}
            endings = {"die": [{"error": "the runner stopped"}], "break": []}
            lines = [PIECE, *endings.get(body["prompt"], [last | {"eval_count": 2, "prompt_eval_cached_count": 1}])]
            return web.Response(text="\n".join(map(json.dumps, lines)), content_type="application/x-ndjson")
        pages = {
            "/v1/models": {"data": [{"id": name, "owned_by": "library"} for name in ("a:latest", "b:latest")]},
            "/api/version": {"version": "0.24.0"},
            "/api/ps": {"models": [{"name": name, "context_length": context} for name in loaded]},
            "/api/show": {"parameters": 'temperature   0.3\nstop      "<e>"'},
            "/v1/chat/completions": {"choices": [{}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}},
        }
        return web.json_response(pages.get(request.path), status=200 if request.path in pages else 404)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with (
        Server(app) as site,
        connected(endpoint_at(str(site.make_url("")), None, model, None, 60), Progress()) as it,
    ):
        yield it, sent


async def test_a_url_is_recognised_and_its_loaded_model_is_asked_unless_another_is_named():
    async with ollama() as (server, _):
        profile = await inspect(server)
    async with ollama(model="a") as (other, _):
        assert (other.client.model, other.context) == ("a:latest", 512), "it shows a context only once it is loaded"

    assert (profile.engine, profile.weights.name, profile.capacity.context) == ("ollama", "b:latest", 512)
    assert (profile.settings["build"], profile.settings["parameters.stop"]) == ("0.24.0", "<e>")


async def test_a_prompt_goes_raw_to_its_own_route_and_a_chat_gets_the_models_own_sampling():
    async with ollama() as (server, sent):
        reply = await server.client.complete("Name a", 2, stream=True, logprobs=5, stop="x", ignore_eos=True)
        prompt = sent[-1]
        await server.client.chat([], 1, temperature=None)
        with pytest.raises(RefusedError, match="the runner stopped"):
            await server.client.complete("die", 2, stream=True)
        with pytest.raises(GarbledError, match="broke off"):
            await server.client.complete("break", 2, stream=True)

    assert (prompt["raw"], prompt["top_logprobs"]) == (True, 5)
    assert prompt["options"] == {"temperature": 0, "repeat_penalty": 1, "num_predict": 2, "stop": ["x"]}
    assert (reply.text, reply.tokens[0].top, reply.cached_tokens, len(reply.arrivals)) == (" a boat", {" a": 1}, 1, 2)
    assert [(body["temperature"], body["top_p"]) for body in sent if "messages" in body] == [(0.3, 0.9)]


@pytest.mark.parametrize(("context", "verdict"), [(512, "fail"), (262_144, "skipped")])
async def test_an_audit_shows_the_silent_cut_unless_a_whole_context_would_be_heavy(context, verdict, monkeypatch):
    monkeypatch.setattr("lanewright.checks.ladder._prefill", lambda prompt: prompt.tokens / 1000)
    check = StatedContextCheck(600)
    async with ollama(context) as (server, _):
        profile, sample = await inspect(server), await check.measure(server, Workload())

    *_, found = check.judge_alone([sample], setup(candidate=profile))
    assert (found.name, found.verdict) == ("context", verdict)
    assert verdict == "skipped" or "OLLAMA_CONTEXT_LENGTH" in found.remedy


def test_a_change_is_emitted_as_variables_and_a_parameter_as_a_line_for_the_modelfile(rig):
    users_store(rig.folder)
    lane_of(rig.bench, knobs={"max_sequences": 2, "max_context": 512})
    (compose := rig.folder / "compose.yaml").write_text("services:\n  llm: {image: ollama/ollama}\n  web: {image: x}")
    run = rig.run("flash_attention=on", "max_sequences=", "threads=4", lane="lane", plan=Plan())

    command, patch = (
        rig.json("promote", run, "--emit", "command"),
        rig.json("promote", run, "--emit", "compose", "--onto", compose),
    )

    assert command["text"].startswith("OLLAMA_MODELS=store OLLAMA_CONTEXT_LENGTH=512 OLLAMA_FLASH_ATTENTION=1 /")
    assert command["text"].endswith("/ollama serve\n")
    environment = {"OLLAMA_NUM_PARALLEL": None, "OLLAMA_FLASH_ATTENTION": "1"}
    assert YAML(typ="safe").load(patch["text"]) == {"services": {"llm": {"environment": environment}}}
    assert any("`PARAMETER num_thread 4`" in warning for warning in patch["warnings"])
