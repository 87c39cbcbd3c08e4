"""Production on the CPU build of vLLM that `make test-vllm` installs."""

import json
import re

import openai
import pytest

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.processes.local import OwnedProcess
from lanewright.servers.processes.ports import free_port
from tests.production import layouts
from tests.production.conftest import rig as rig
from tests.real.test_vllm import ON_A_CPU, PYTHON
from tests.support.adapters import SMALL_SHAPES, write_adapter
from tests.support.workbench import SMALL_MODEL, named, wait_until

pytestmark = pytest.mark.vllm


def lane(rig, model, knobs, *args, **fields):
    fields |= {"build": {"executable": str(PYTHON)}, "env": ON_A_CPU, "args": ["--enforce-eager", *args]}
    return rig.folder / rig.bench.lane("chat.yaml", engine="vllm", model=model, knobs=knobs, **fields)


def test_a_served_lane_keeps_its_cache_fields_and_its_pool_is_the_planned_one(rig):
    file = lane(rig, SMALL_MODEL, {"max_context": 512, "scheduling_policy": "priority"}, serve={"aliases": ["gpt-4o"]})
    planned = rig.json("plan", file)["lanes"][0]["caches"][0]["pool_tokens"]
    rig.serve()
    messages = [{"role": "user", "content": "Count the boats. " * 40}]

    with openai.OpenAI(base_url=f"http://127.0.0.1:{rig.port}/v1", api_key="none") as client:

        def cached(**fields):
            reply = client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=1, extra_body=fields)
            return reply.usage.prompt_tokens_details.cached_tokens

        assert [cached(cache_salt=salt, priority=-1) for salt in ("mine", "mine", "yours")] == [0, 128, 0]
        with pytest.raises(openai.BadRequestError, match="priority"):  # so the engine does see it
            cached(priority="first")

    assert planned == pytest.approx(rig.json("plan")["lanes"][0]["measured"]["pool_tokens"], rel=0.02)
    assert rig.request("/collective_rpc", {"method": "reload_weights"})[0] == 404
    rig.port = rig.status()["process"]["port"]  # the engine's own
    assert [rig.request(path)[0] for path in ("/v1/models", "/server_info")] == [401, 404]
    assert rig.json("drift")["verdict"] == "pass"


def test_adapters_are_proven_by_their_effect_and_only_the_first_needs_a_restart(rig):
    lane(rig, SMALL_MODEL, {"max_context": 512})
    sizes = {"first": 0.05, "second": 0.1, "zero": 0}
    folders = {name: write_adapter(rig.folder / name, SMALL_SHAPES, 30, size) for name, size in sizes.items()}
    rig.serve()

    first, second, zero = (
        rig.json("adapter", "load", folder, "--lane", "chat", "--override", "a trial", code=int(name == "zero"))
        for name, folder in folders.items()
    )

    assert [named(each["proofs"], "knob")["adapters"]["status"] for each in (first, second)] == ["proven"] * 2
    assert (first["restarted"], second["restarted"]) == (True, False)
    assert "adapters is inert" in zero["cause"]
    rig.json("adapter", "unload", "first", "--lane", "chat")
    asked = [{"model": f"chat:{name}", "prompt": "The tide", "max_tokens": 1} for name in folders]
    assert [rig.request("/v1/completions", body)[0] for body in asked] == [404, 200, 404]
    assert rig.json("drift")["verdict"] == "pass"


@pytest.mark.parametrize("layout", [layouts.SLIDING, layouts.HYBRID], ids=["sliding", "hybrid"])
def test_the_planned_pool_is_the_one_that_vllm_makes(rig, layout):
    model = rig.folder / "tiny"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(layout))
    (model / "model.safetensors").write_bytes(b"unread")
    file = lane(rig, "./tiny", {"max_context": 8192}, "--load-format", "dummy", "--skip-tokenizer-init")
    engine = OwnedProcess(prepare_launch(load_lane(file), Progress()).command(free_port()), rig.folder / "log")
    try:
        wait_until(lambda: not engine.alive or "KV cache size" in engine.log.read_text(), 600)
    finally:
        engine.stop()

    logged = re.search(r"KV cache size: ([\d,]+) tokens", engine.log.read_text())
    assert logged, engine.log.read_text()[-3000:]
    planned = rig.json("plan", file)["lanes"][0]["caches"][0]["pool_tokens"]
    print(f"planned {planned:,} tokens, logged {logged[1]}")
    assert planned == pytest.approx(int(logged[1].replace(",", "")), rel=0.02)
