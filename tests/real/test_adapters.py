"""A few steps of the whole path, from a book to a proven adapter on a real llama.cpp; and training's own promises."""

import json
import math
import shutil

import pytest

from lanewright.engines.distribution import distance
from lanewright.models.resolve import locate, resolve_model
from lanewright.progress import Progress
from lanewright.workloads.prose import paragraphs
from tests.production.conftest import rig as rig
from tests.promises.release import check_fields
from tests.support.adapters import SMALL_SHAPES, write_adapter
from tests.support.workbench import ROOT, SMALL_MODEL, named

pytestmark = pytest.mark.train


@pytest.fixture(scope="module")
def small_model():
    return ROOT / resolve_model(locate(SMALL_MODEL, "safetensors", ROOT), {}, Progress()).argument


@pytest.fixture
def pairs(rig):
    """The words of the command, up to who writes the beats. The book is the probes' own prose."""
    texts = ["".join(words).strip() for words in paragraphs()]
    chapters = (f"Chapter {number + 1}\n\n" + "\n\n".join(texts[number::4]) for number in range(4))
    (rig.folder / "book.txt").write_text("\n\n".join(chapters))
    rig.json("corpus", "build", rig.folder / "book.txt", "--out", rig.folder / "corpus", "--hold-out", 0.25)
    rig.json("adapter", "rename", rig.folder / "corpus", "--out", rig.folder / "renamed")
    sizes = ["--min-words", 12, "--max-words", 30, "--context-share", 0]
    return ["adapter", "pairs", rig.folder / "renamed", "--out", rig.folder / "pairs", *sizes]


def test_from_a_book_to_a_proven_adapter_whose_gguf_computes_what_peft_does(rig, pairs, small_model):
    import peft
    import torch
    import transformers

    knobs = {"max_context": 512, "threads": 1}
    lane = rig.folder / rig.bench.lane(
        "chat.yaml", engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, twin={"device": "cpu"}
    )
    voice, zero = rig.folder / "voice", write_adapter(rig.folder / "zero", SMALL_SHAPES, layers=30, size=0)

    made = rig.json(*pairs, "--lane", lane, "--examples", 3, "--held-out-examples", 2)
    trained = rig.json(
        "adapter", "train", made["path"], "--base", lane, "--out", voice, "--batch", 1, "--save-every", 3
    )
    options = ["--lane", lane, "--pairs", made["path"], "--max-tokens", 30]
    gated, zeroed = rig.json("adapter", "gate", voice, zero, *options, code=3)["runs"]

    assert made["labelled_by"]["label"] == "model-labelled"
    before, after = (each["held_out_loss"] for each in trained["evaluations"])
    assert (after < before, len(trained["modules"])) == (True, 7 * 30)
    assert (gated["proofs"][0]["status"], zeroed["proofs"][0]["status"], zeroed["verdict"]) == (
        "proven",
        "inert",
        "fail",
    )
    assert all(each["baseline"]["text"] and each["candidate"]["text"] for each in gated["side_by_side"])

    exported = rig.json("adapter", "export", zero, "--lane", lane, "--out", rig.folder, "--override", "a trial")["path"]
    canary = rig.json("canary", lane, "--quick", "--set", f"adapters={exported}", code=1)
    assert named(canary["proofs"], "knob")["adapters"]["status"] == "inert"

    rig.serve()
    assert "is inconclusive" in rig.refused("adapter", "load", voice, "--lane", "chat")
    loaded = rig.json("adapter", "load", voice, "--lane", "chat", "--override", "a trial of three steps")
    assert (named(loaded["proofs"], "knob")["adapters"]["status"], loaded["base_moved"]) == ("proven", 0)
    assert "a trial of three steps" in (voice / "step-000003" / "CARD.md").read_text()

    # Strong, and on q and k alone, so that rows in the wrong order would show.
    shapes = {name: shape for name, shape in SMALL_SHAPES.items() if "attn" in name}
    strong = write_adapter(rig.folder / "strong", shapes, layers=30, size=0.7)
    rig.json("adapter", "load", strong, "--lane", "chat", "--override", "to compare with peft")
    model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained(small_model, dtype="float32"), strong
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(small_model)

    def served(name, text):
        reply = rig.request(
            "/v1/completions", {"model": name, "prompt": text, "max_tokens": 1, "logprobs": 20, "temperature": 0}
        )[1]
        return {
            each["id"]: math.exp(each["logprob"])
            for each in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        }

    off, moved = 0, 0
    texts = ["".join(words[:25]) for words in paragraphs()[:3]]
    clean = [served("chat", text) for text in texts]
    for text, base in zip(texts, clean, strict=True):
        with torch.no_grad():
            top = model(**tokenizer(text, return_tensors="pt")).logits[0, -1].softmax(-1).topk(20)
        expected = dict(zip(top.indices.tolist(), top.values.tolist(), strict=True))
        off, moved = off + distance(expected, served("chat:strong", text)), moved + distance(expected, base)
    assert off < moved / 4

    # What an adapter computed must reach the base model neither from its slot nor from the host's cache.
    for text in (texts[2], texts[1]):
        reply = rig.request("/v1/completions", {"model": "chat", "prompt": text, "max_tokens": 1})[1]
        assert reply["timings"]["prompt_n"] > reply["usage"]["prompt_tokens"] - 5


def test_a_resumed_training_ends_as_an_unbroken_one(rig, pairs, small_model, monkeypatch):
    import transformers

    from lanewright.voice.train.loop import Trainer

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=49152, **sizes)).save_pretrained(
        rig.folder / "tiny"
    )
    for file in small_model.glob("tokenizer*"):
        shutil.copy(file, rig.folder / "tiny")
    data = rig.json(*pairs, "--raw", "--examples", 5)
    train = ["adapter", "train", data["path"], "--base", rig.folder / "tiny", "--batch", 2, "--eval-examples", 2]
    train += ["--steps", 5, "--save-every", 2, "--learning-rate", 0.01, "--out"]
    whole, step = rig.json(*train, rig.folder / "whole"), Trainer._step
    check_fields("adapter train", whole)

    def interrupted(self, batch, number):
        if number == 4:
            raise KeyboardInterrupt
        return step(self, batch, number)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", interrupted)
        rig.call(*train, rig.folder / "broken")
    assert "differs in --seed 0" in rig.refused(*train, rig.folder / "broken", "--seed", 1)
    resumed, other = rig.json(*train, rig.folder / "broken"), rig.json(*train, rig.folder / "other", "--seed", 1)

    def weights(done):
        return [(rig.folder / path / "adapter_model.safetensors").read_bytes() for path in done["checkpoints"]]

    assert (resumed["resumed_after_step"], [each["step"] for each in resumed["evaluations"]]) == (2, [0, 2, 4, 5])
    assert weights(resumed) == weights(whole) != weights(other)
    assert (resumed["corpus"]["digest"], resumed["pairs"]["digest"]) == (data["corpus"]["digest"], data["digest"])
    files = {path.suffix for path in (rig.folder / "broken").rglob("*.*")}
    assert files - {""} == {".json", ".safetensors", ".md", ".svg"}
    assert json.loads((rig.folder / "broken" / "training.json").read_text())["settings"]["learning_rate"] == 0.01


def test_padding_changes_no_loss_and_only_the_text_layers_are_adapted():
    import torch
    import transformers

    from lanewright.voice.train.examples import Example
    from lanewright.voice.train.model import summed_loss, text_modules

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 4}
    text = transformers.Qwen2MoeConfig(
        vocab_size=32,
        num_key_value_heads=4,
        num_experts=4,
        moe_intermediate_size=8,
        shared_expert_intermediate_size=8,
        **sizes,
    )
    config = transformers.LlavaConfig(vision_config=transformers.CLIPVisionConfig(**sizes), text_config=text)
    model = transformers.LlavaForConditionalGeneration(config).eval()

    assert text_modules(model) == [f"model.language_model.layers.0.self_attn.{each}_proj" for each in "qkvo"]
    examples = [Example([1, 2, 3, 4, 5, 6], 4), Example([7, 8, 9], 1)]
    alone = sum(summed_loss(model, [example], "cpu").item() for example in examples)
    assert summed_loss(model, examples, "cpu").item() == pytest.approx(alone, rel=1e-4)
    own = model(input_ids=torch.tensor([[7, 8, 9]]), labels=torch.tensor([[7, 8, 9]])).loss.item()
    assert summed_loss(model, examples[1:], "cpu").item() == pytest.approx(2 * own, rel=1e-4)
