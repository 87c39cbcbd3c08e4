"""Loading and unloading on a served lane, on a scripted engine."""

import json
import os
import signal

import pytest

from lanewright.engines.registry import ENGINES
from tests.production.conftest import rig as rig
from tests.support.adapters import write_adapter, write_tiny_gguf, write_tiny_model
from tests.support.workbench import wait_until


@pytest.fixture
def load(rig):
    for seed, name in enumerate(("moor", "parlour", "zero")):
        write_adapter(rig.folder / name, seed=seed)
    return lambda name, *more, code=0: rig.json(
        "adapter", "load", rig.folder / name, "--lane", "chat", "--override", "a [trial]", *more, code=code
    )


def listed(rig):
    return [model["id"] for model in rig.request("/v1/models")[1]["data"]]


def vllm_lane(rig, **fields):
    write_tiny_model(rig.folder / "model")
    launcher = {"start": "./server --port {port} {args}", "stop": "true {port}"}
    rig.bench.lane("chat.yaml", engine="vllm", model="./model", build={"launcher": launcher}, **fields)


def test_on_llama_cpp_an_adapter_is_swapped_in_and_outlasts_its_engine(rig, load):
    write_tiny_gguf(rig.folder / "model.gguf")
    before = rig.lane().read_text()
    words = ["adapter", "load", rig.folder / "moor", "--lane", "chat"]
    assert "`serve` is not running" in rig.refused(*words)
    rig.serve()
    assert "has not been gated" in rig.refused(*words)
    assert "needs a reason" in rig.refused(*words, "--override", " ")
    assert "cannot be an adapter's name" in rig.refused(*words, "--name", "../x")

    with rig.load("chat") as streams:
        loaded, inert = load("moor"), load("zero", code=1)
    assert not any("moor" in text for _, _, text in streams)

    assert (loaded["restarted"], loaded["base_moved"], loaded["proofs"][0]["status"]) == (True, 0, "proven")
    assert loaded["file_digest"] in loaded["proofs"][0]["evidence"]
    assert (inert["outcome"], inert["proofs"][0]["status"], inert["revision"]) == ("failed", "inert", 2)
    assert (listed(rig), rig.ask("chat:moor"), rig.ask("chat")) == (["chat", "chat:moor"], "moor", "t1")
    for model in listed(rig):
        assert rig.request("/v1/messages", {"model": model})[1]["error"]["code"] == "route_not_supported"
    card = (rig.folder / "moor" / "CARD.md").read_text()
    assert "**Shipped without passing the gate** on chat" in card and r"a \[trial\]" in card
    assert "Shipped" not in (rig.folder / "zero" / "CARD.md").read_text()
    assert (load("moor")["outcome"], rig.json("drift")["verdict"]) == ("unchanged", "pass")

    (rig.folder / "moor" / "adapter_model.safetensors").unlink()
    os.kill(rig.status()["process"]["pid"], signal.SIGKILL)
    wait_until(lambda: rig.status()["restarts"])
    assert rig.ask("chat:moor") == "moor"

    assert "did you mean 'moor'" in rig.refused("adapter", "unload", "mor", "--lane", "chat")
    rig.json("adapter", "unload", "chat:moor", "--lane", rig.folder / "chat.yaml")
    assert (rig.request("/v1/completions", {"model": "chat:moor"})[0], (rig.folder / "chat.yaml").read_text()) == (
        404,
        before,
    )
    rig.json("rollback", "chat")
    assert rig.ask("chat:moor") == "moor"


def test_on_vllm_only_the_first_load_needs_a_new_engine(rig, load):
    vllm_lane(rig)
    rig.serve()

    assert load("moor")["restarted"]
    boots = rig.events()
    loaded, inert = load("parlour"), load("zero", code=1)
    unloaded = rig.json("adapter", "unload", "moor", "--lane", "chat")

    assert [each["restarted"] for each in (loaded, inert, unloaded)] == [False] * 3
    assert (loaded["proofs"][0]["status"], inert["proofs"][0]["status"]) == ("proven", "inert")
    assert loaded["digest"] == loaded["file_digest"] and loaded["digest"] in loaded["proofs"][0]["evidence"]
    assert listed(rig) == ["chat", "parlour", "chat:parlour"]
    assert list(json.loads((rig.folder / "chat.yaml").read_text())["knobs"][ENGINES["vllm"].lora.knob]) == ["parlour"]
    assert rig.history()[-3:] == [("load", "done", 3), ("load", "failed", 3), ("unload", "done", 4)]
    assert rig.json("drift")["verdict"] == "pass"
    rig.kill()
    rig.serve()
    assert (rig.ask("chat:parlour"), rig.ask("chat"), rig.events()) == ("parlour", "t1", boots)
    assert load("parlour", "--name", "moor")["restarted"]  # its cache may still know that name


def test_export_takes_a_recorded_reason_without_a_pass_and_overwrites_nothing(rig):
    write_tiny_gguf(rig.folder / "model.gguf")
    words = ["adapter", "export", write_adapter(rig.folder / "moor"), "--lane", rig.lane(), "--out", rig.folder / "out"]

    assert "has not been gated" in rig.refused(*words)
    assert "needs a reason" in rig.refused(*words, "--override", " ")
    assert not (rig.folder / "out").exists()
    assert rig.json(*words, "--override", "a trial")["path"] == str(rig.folder / "out" / "moor.gguf")
    assert "exists already" in rig.refused(*words, "--override", "again")

    card = (rig.folder / "moor" / "CARD.md").read_text()
    assert "**Shipped without passing the gate** as a file for chat" in card and "a trial" in card
    assert "## Loaded" not in card and "again" not in card
    assert "override: a trial" in rig.call("history", "chat")[1]


@pytest.mark.parametrize(("fault", "restarted"), [("bleeds clings", False), ("bleeds no-lora-routes", True)])
def test_an_adapter_that_moves_the_base_model_is_taken_out_again(rig, load, fault, restarted):
    vllm_lane(rig, args=["--enable-lora"], env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"})
    rig.faults(fault)
    rig.serve()

    failed = load("moor", code=1)

    assert (failed["restarted"], failed["revision"], listed(rig)) == (restarted, 1, ["chat"])
    assert "the base model's output moved by 0.298" in failed["cause"]
    if "clings" in fault:  # an engine that will not give it up is replaced
        wait_until(lambda: rig.events().count("chat 1 up") == 2)
