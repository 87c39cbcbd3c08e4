"""`adapter gate` as a command, on a scripted engine whose every sample the test decides."""

import json
from types import SimpleNamespace

import pytest

from lanewright.client import RefusedError
from lanewright.errors import LanewrightError
from lanewright.voice.gate import run as gate_run
from lanewright.voice.gate.generate import generate_samples
from lanewright.voice.gate.rule import GateSample
from tests.production.conftest import rig as rig
from tests.support.adapters import write_adapter, write_tiny_gguf
from tests.support.authors import moor_pairs, on_beat, passages
from tests.support.workbench import named

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def gate(rig):
    """Adapters named for the author whom they write like."""
    write_tiny_gguf(rig.folder / "model.gguf")
    pairs, lane = moor_pairs(rig.folder / "pairs", 30), rig.lane()
    arms = {
        initial: on_beat(passages(author, 30, 9))
        for initial, author in (("", "machine"), ("m", "moor"), ("p", "parlour"))
    }
    arms["p"][0] += f" {MARKUP} {pairs.train[0].text}"
    prompts = [pair.prompt for pair in pairs.prompts]
    replies = {initial: dict(zip(prompts, texts, strict=True)) for initial, texts in arms.items()}
    (rig.folder / "replies.json").write_text(json.dumps(replies))
    for seed, name in enumerate(("moor", "parlour", "zero")):
        write_adapter(rig.folder / name, seed=seed)
    return lambda *names: [
        "adapter",
        "gate",
        *(rig.folder / name for name in names),
        "--lane",
        lane,
        "--pairs",
        pairs.path,
    ]


def test_a_third_arm_changes_no_verdict_and_each_is_a_run_with_a_report(rig, gate):
    alone = rig.json(*gate("moor"))
    together = rig.json(*gate("parlour", "zero", "moor"))

    parlour, zero, moor = together["runs"]
    assert (together["verdict"], moor["verdict"], parlour["verdict"], zero["verdict"]) == (
        "pass",
        "pass",
        "fail",
        "fail",
    )
    assert (moor["checks"], moor["side_by_side"]) == (alone["checks"], alone["side_by_side"])
    assert (zero["proofs"][0]["status"], zero["side_by_side"], moor["proofs"][0]["status"]) == ("inert", [], "proven")
    assert len(rig.json("runs", moor["id"], "--samples")["samples"]) == 60
    assert "chat: adapter unset → parlour" in rig.call("runs")[1]
    assert "copied  50 words of moor/1/0" in rig.call("runs", parlour["id"])[1]
    assert "started with" in rig.call("runs", moor["id"], "--log", "twin")[1]
    for run in (zero, parlour):
        rig.json("report", run["id"], "--out", rig.folder / "report.html")
    page, text = (rig.folder / "report.html").read_text(), rig.call("report", parlour["id"], "--markdown")[1]
    assert (page.count('<div class="sides">'), MARKUP in page + text, "&lt;script&gt;" in page) == (30, False, True)
    assert "Matches with the training text" in text
    assert (
        f"**FAIL** on chat, {parlour['started'][:10]}, run `{parlour['id']}`"
        in (rig.folder / "parlour/CARD.md").read_text()
    )
    for words in (["promote", moor["id"]], ["park", moor["id"], "--reason", "x"]):
        assert "`lanewright adapter load` ships one" in rig.refused(*words)


def test_all_is_frozen_in_the_store_before_the_engine_starts(rig, gate, monkeypatch):
    async def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(gate_run, "_sample", interrupt)
    rig.call(*gate("moor", "parlour"), "--seed", 7, "--voice", 0.6)

    first, second = rig.json("runs")["runs"]
    assert (rig.events(), first["state"], first["verdict"], first["gate"]["voice"]) == ([], "interrupted", None, 0.6)
    assert set(first["frozen"]["candidate_digests"]) == {run["adapter"]["digest"] for run in (first, second)}
    assert [request["seed"] for request in first["frozen"]["requests"]] == list(range(7, 37))
    assert "no candidate could meet" in rig.refused(*gate("moor"), "--voice", 1.2)
    assert rig.call(*gate("moor"), "--voice", "nan")[0] == 2
    assert len(rig.json("runs")["runs"]) == 2


def test_only_the_last_verdict_on_the_lanes_own_model_lets_an_adapter_ship(rig, gate):
    load = ["adapter", "load", rig.folder / "moor", "--lane", "chat"]
    passed = rig.json(*gate("moor"))
    rig.serve()

    loaded = rig.json(*load, "--override", "needless")

    assert (loaded["run"], loaded["reason"], named(loaded["proofs"], "knob")["adapters"]["status"]) == (
        passed["id"],
        None,
        "proven",
    )
    rig.json("adapter", "export", rig.folder / "moor", "--lane", rig.folder / "chat.yaml", "--out", rig.folder / "out")
    assert "Shipped without" not in rig.call("adapter", "card", rig.folder / "moor")[1]
    doubted = rig.json(*gate("moor"), "--prompts", 4, code=3)
    assert f"the verdict of run {doubted['id']} is inconclusive" in rig.refused(*load, "--name", "again")
    with (rig.folder / "model.gguf").open("ab") as model:
        model.write(b"\0")
    rig.json(*gate("parlour"), "--prompts", 2, code=1)
    assert "only on another model" in rig.refused("adapter", "load", rig.folder / "parlour", "--lane", "chat")


def test_an_adapter_is_not_judged_by_the_training_text_of_another_arm(tmp_path):
    pairs = moor_pairs(tmp_path)
    record = SimpleNamespace(pairs=SimpleNamespace(path=str(tmp_path), digest=pairs.manifest.digest))
    ours, foreign = SimpleNamespace(label="ours", training=record), SimpleNamespace(label="foreign", training=None)

    assert gate_run.pairs_of([ours], None) == gate_run.pairs_of([ours, foreign], tmp_path) == pairs
    with pytest.raises(LanewrightError, match="foreign does not say what it was trained on"):
        gate_run.pairs_of([ours, foreign], None)


async def test_a_reply_that_the_engine_cannot_spell_is_a_damaged_sample_and_no_error():
    class Refusing:
        async def generate(self, request):
            raise RefusedError("/v1/chat/completions", 500, request["why"])

    samples = await generate_samples(
        Refusing(), [{"why": "Failed to parse input at pos 22: a jack-"}], {}, 1, lambda *_: None
    )

    assert samples == [GateSample("", cut_off=True)]
    with pytest.raises(RefusedError):
        await generate_samples(Refusing(), [{"why": "out of memory"}], {}, 1, lambda *_: None)
