"""Production on a real llama.cpp."""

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
from tests.production.rig import everything_stored
from tests.support.workbench import SMALL_MODEL, SMALL_WORKLOAD, named, verdicts, wait_until

pytestmark = pytest.mark.slow

# A shared test machine's noise must not decide a verdict.
LANE = f"""\
name: chat   # what clients ask for
engine: llama.cpp
model: {SMALL_MODEL}
build:
  version: 8646
knobs:
  max_context: 512
  max_sequences: 2
twin: {{device: cpu}}
gate: {{depth: 128, slowdown: 9, recall_drop: 0.5, turn: {{new_tokens: 8, output_tokens: 4}}}}
"""
TOKENS = 12
# The model has no tokens for filling in the middle, so three others stand in.
FIM_TOKENS = ",".join(f"tokenizer.ggml.fim_{part}_token_id=int:{n}" for n, part in enumerate(("pre", "suf", "mid"), 3))


def small_lane(rig, name, **fields):
    lane = {"engine": "llama.cpp", "model": SMALL_MODEL, "knobs": {"max_context": 512}, "twin": {"device": "cpu"}}
    return rig.folder / rig.bench.lane(f"{name}.yaml", name=name, **lane | fields)


def tokens_in(stream):
    return json.loads(stream.split("data: ")[-2])["usage"]["completion_tokens"]


def test_a_lane_is_promoted_and_rolled_back_under_streaming_load(rig):
    file = rig.folder / "chat.yaml"
    file.write_text(LANE)
    (rig.folder / "w.jsonl").write_text(SMALL_WORKLOAD)
    rig.bench.options = ["--workload", "w.jsonl"]  # and not --quick
    run = rig.bench.canary("chat.yaml", "max_batch_tokens=256")
    assert run["verdict"] == "pass"
    assert {verdicts(run)[name] for name in ("full_context", "workload_speed", "workload_fidelity")} == {"pass"}
    assert {verdicts(run)[name] for name in ("answers", "json_schema", "overflow", "pressure", "recall")} == {"pass"}
    assert named(run["checks"])["fidelity"]["estimate"] < 1e-4, "the probes fit in one batch on either side"
    rig.serve()
    seen = [rig.engines()]

    # Greedy, since this build can end a sampled reply early despite ignore_eos.
    with rig.load("chat", "chat", max_tokens=TOKENS, temperature=0) as streams:
        wait_until(lambda: streams)
        promoted = rig.json("promote", run["id"])
        seen.append(rig.engines())
        assert file.read_text() == LANE.replace("twin:", "  max_batch_tokens: 256\ntwin:")
        assert rig.json("drift")["verdict"] == "pass"
        wait_until(lambda: streams[-1][1] == 2)
        rig.json("rollback", "chat")
        seen.append(rig.engines())
        count = len(streams)
        wait_until(lambda: len(streams) > count + 1)

    assert [["--batch-size" in engine for engine in engines] for engines in seen] == [[False], [True], [False]]
    assert re.search(r"n_batch += 256", named(promoted["proofs"], "knob")["max_batch_tokens"]["evidence"])
    assert re.fullmatch("1[12]*2[12]*1", "".join(str(revision) for _, revision, _ in streams))
    assert {tokens_in(text) for *_, text in streams} == {TOKENS}
    assert file.read_text() == LANE


def test_a_parked_run_is_canaried_again_on_a_new_build(rig):
    file = rig.folder / "chat.yaml"
    file.write_text(LANE)
    run = rig.bench.canary("chat.yaml", "kv_cache_dtype=q8_0", "flash_attention=off")
    rig.json("park", "last", "--reason", "this build quantises V only with flash attention", "--until", "build")
    assert rig.json("parked", "--canary") == {"parked": []}

    file.write_text(LANE.replace("8646", "9222"))
    [entry] = rig.json("parked", "--canary", code=1)["parked"]

    again = rig.json("runs", entry["retries"][0]["run"])
    assert "llama.cpp 9222" in entry["due"][0]
    assert ["8646" in run["candidate"]["build"]["label"], "9222" in again["candidate"]["build"]["label"]] == [
        True,
        True,
    ]
    assert (again["changes"], again["plan"]) == (run["changes"], run["plan"])
    assert rig.json("parked")["parked"][0]["due"] == []


def test_two_lanes_swap_twenty_times_and_lose_nothing(rig):
    rig.serve(*(small_lane(rig, name, serve={"group": "cpu", "min_awake": 0}) for name in "ab"))
    most = 0

    def swaps():
        nonlocal most
        most = max(most, len(rig.engines()))
        order = [model for model, *_ in streams]
        return sum(map(str.__ne__, order, order[1:]))

    with rig.load("a", "b", max_tokens=2, temperature=0) as streams:
        wait_until(lambda: swaps() >= 20, 600)

    assert most == 1
    assert all(f'"model":"{model}"' in text and tokens_in(text) == 2 for model, _, text in streams)
    assert rig.json("drift")["verdict"] == "pass"
    for lane in rig.json("plan")["lanes"]:
        assert lane["resident_bytes"]["RAM"] > lane["weights_bytes"]
        assert lane["caches"][0]["pool_bytes"] == pytest.approx(lane["measured"]["pool_bytes"], rel=0.02)


def assert_it_serves_llamacpps_own_clients(rig, key):
    edit = {"model": "", "input_prefix": "def quokka(", "input_suffix": "):\n", "input_extra": [], "n_predict": 2}
    assert rig.request("/infill", edit, key)[1]["error"]["code"] == "model_required"
    filled = rig.request("/upstream/chat/infill", edit, key)[1]
    assert filled["tokens_predicted"] and "<repo_name>def quokka(<reponame>):" in filled["prompt"]
    body = {"model": "gpt-4o", "prompt": "A quokka is", "n_predict": 3, "temperature": 0}
    whole = rig.request("/completion", body, key)[1]
    with rig.open("/completion", body | {"stream": True}, key) as stream:
        events = [json.loads(line[6:]) for line in stream if line.startswith(b"data: ")]
    assert (whole["tokens_predicted"], "".join(event["content"] for event in events)) == (3, whole["content"])
    props = rig.request("/props?model=chat", None, key)[1]
    assert props["default_generation_settings"]["n_ctx"] == 512 and "im_start" in props["chat_template"]
    assert ".gguf" not in json.dumps([props, whole])
    assert {card["context_length"] for card in rig.request("/v1/models", None, key)[1]["data"]} == {512}


def test_the_official_client_reaches_each_route_and_no_prompt_is_kept(rig):
    (rig.folder / "keys").write_text("the-gateways-key\n")
    vectors = small_lane(rig, "vectors", args=["--embeddings", "--pooling", "mean"])
    chat = small_lane(rig, "chat", serve={"aliases": ["gpt-4o"]}, args=["--override-kv", FIM_TOKENS])
    rig.serve(chat, vectors, "--api-key-file", "keys")
    messages, key = [{"role": "user", "content": "Describe a quokka."}], {"x-api-key": "the-gateways-key"}

    with openai.OpenAI(base_url=f"http://127.0.0.1:{rig.port}/v1", api_key="the-gateways-key") as client:
        _, again = (client.chat.completions.create(model="gpt-4o", messages=messages, max_tokens=4) for _ in range(2))
        chunks = list(client.chat.completions.create(model="chat", messages=messages, max_tokens=4, stream=True))
        response = client.responses.create(model="chat", input="Describe a quokka.", max_output_tokens=4)
        vector = client.embeddings.create(model="vectors", input="a quokka").data[0].embedding
    message = rig.request("/v1/messages", {"model": "chat", "messages": messages, "max_tokens": 4}, key)[1]

    assert again.usage.prompt_tokens_details.cached_tokens >= again.usage.prompt_tokens - 1
    assert (len(chunks) > 2, bool(response.output_text), len(vector)) == (True, True, 576)
    assert message["content"][0]["text"]
    assert rig.request("/tokenize", {"model": "chat", "content": "a quokka"}, key)[1]["tokens"]
    assert rig.request("/slots", None, key)[0] == 404
    assert_it_serves_llamacpps_own_clients(rig, key)
    imported = rig.json("import", "--pid", rig.status()["process"]["pid"])["lane"]
    assert (imported["knobs"]["max_context"], imported["env"]["LLAMA_API_KEY"]) == (512, "${LLAMA_API_KEY}")
    rig.port = rig.status()["process"]["port"]  # the engine's own
    assert rig.request("/v1/completions", {"prompt": "Hi", "max_tokens": 1})[0] == 401
    rig.end()
    assert not re.search(b"quokka|gateways-key", everything_stored() + rig.log().encode())


@pytest.mark.parametrize(
    ("layout", "knobs", "args"),
    [
        (None, {"max_context": 1000, "max_sequences": 3, "kv_cache_dtype": "q8_0"}, []),
        (layouts.sliding, {"max_context": 4096, "max_sequences": 2}, []),
        (layouts.sliding, {}, []),
        (layouts.sliding, {"max_context": 4096, "kv_cache_dtype": "q4_0"}, ["--swa-full"]),
        (layouts.hybrid, {"max_context": 2048, "max_sequences": 3}, []),
    ],
    ids=["grouped-query", "sliding", "sliding and unified", "sliding in full", "hybrid"],
)
def test_the_planned_cache_is_the_one_that_llamacpp_makes(rig, layout, knobs, args):
    model = str(layout(rig.folder / "tiny.gguf")) if layout else SMALL_MODEL
    file = small_lane(rig, "chat", model=model, knobs=knobs, args=args)
    engine = OwnedProcess(prepare_launch(load_lane(file), Progress()).command(free_port()), rig.folder / "log")
    try:
        wait_until(lambda: not engine.alive or "warming up" in engine.log.read_text())
    finally:
        engine.stop()

    load = engine.log.read_text().rpartition("loaded meta data")[2]
    assert "warming up" in load, load  # an engine that crashed loses the end of its log
    logged = re.findall(r"(?:llama_kv_cache|llama_memory_recurrent): size = +([\d.]+) MiB", load)
    planned = rig.json("plan", file)["lanes"][0]["caches"][0]["pool_bytes"] / 2**20
    print(f"planned {planned:.2f} MiB, logged {logged}")
    assert planned == pytest.approx(sum(map(float, logged)), rel=0.02), load
