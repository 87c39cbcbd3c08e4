"""Reading an adapter, fitting it to a base, and writing it as a GGUF."""

import json
import pickle
from dataclasses import replace

import gguf
import numpy as np
import pytest

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.lora.export import base_of, check_fits, export
from lanewright.voice.lora.weights import CONFIG, WEIGHTS, open_adapter
from lanewright.voice.train.record import TrainedBase, Training
from tests.production.rig import Warnings
from tests.support.adapters import TINY_SHAPES, write_adapter, write_safetensors, write_tiny_gguf, write_tiny_model


def base_at(path):
    engine = "vllm" if path.is_dir() else "llama.cpp"
    described = {"model": {"name": path.name, "path": str(path), "digest": "sha256:0"}, "settings": {"engine": engine}}
    return base_of(described, path.parent, Progress())


def opened(folder, **options):
    return open_adapter(write_adapter(folder / "voice", **options), Progress())


@pytest.mark.parametrize(
    ("architecture", "config", "scale", "order"),
    [("llama", {}, 2, [0, 2, 1, 3, 4, 6, 5, 7]), ("qwen2", {"use_rslora": True}, 4, list(range(8)))],
)
def test_a_gguf_has_the_scale_and_llamas_order_of_rotary_rows(tmp_path, architecture, config, scale, order):
    adapter, base = opened(tmp_path, **config), base_at(write_tiny_gguf(tmp_path / "m.gguf", architecture))

    file = export(adapter, base, tmp_path, "moor")

    reader = gguf.GGUFReader(file)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    for module, name, rows in (("self_attn.k_proj", "attn_k", order), ("mlp.down_proj", "ffn_down", slice(None))):
        down, up = (half.rows(0, 99) for half in adapter.modules[f"model.layers.1.{module}"])
        change = tensors[f"blk.1.{name}.weight.lora_b"] @ tensors[f"blk.1.{name}.weight.lora_a"]
        assert np.allclose(change * reader.fields["adapter.lora.alpha"].contents() / 4, (scale * up @ down)[rows])
    assert file.name == "moor.gguf"
    assert file.read_bytes() == export(adapter, base, tmp_path, "other").read_bytes()


def test_an_architecture_whose_layout_is_not_known_is_refused(tmp_path):
    with pytest.raises(LanewrightError, match="its architecture is olmo"):
        export(opened(tmp_path), base_at(write_tiny_gguf(tmp_path / "m.gguf", "olmo")), tmp_path, "moor")


@pytest.mark.parametrize("write", [write_tiny_gguf, write_tiny_model])
@pytest.mark.parametrize(
    ("options", "words"),
    [({"layers": 3}, "has no model.layers.2"), ({"shapes": TINY_SHAPES | {"mlp.down_proj": (16, 32)}}, "16×32")],
)
def test_an_adapter_for_another_base_is_refused(tmp_path, write, options, words):
    adapter = opened(tmp_path, base_model_name_or_path="other/model", **options)

    with pytest.raises(LanewrightError, match=rf"for another base \(other/model\): .*{words}"):
        check_fits(adapter, base_at(write(tmp_path / "model")), Progress())


def test_other_weights_of_the_same_shape_are_refused_where_that_can_be_known(tmp_path):
    own, other = (base_at(write_tiny_model(tmp_path / name, fill)) for name, fill in (("own", 0), ("other", 1)))
    adapter = replace(opened(tmp_path), training=Training(1, TrainedBase("own", own.weights), None, None, None))
    log = Warnings()

    check_fits(adapter, own, log)
    with pytest.raises(LanewrightError, match="the same shapes, but other weights"):
        check_fits(adapter, other, log)
    assert log.warnings == []
    check_fits(replace(adapter, training=None), base_at(write_tiny_gguf(tmp_path / "m.gguf")), log)
    assert "nothing shows that it is its base" in log.warnings[0]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def pickled(folder):
    (folder / WEIGHTS).unlink()
    (folder / "adapter_model.bin").write_bytes(pickle.dumps(Trap()))


def configured(**fields):
    return lambda folder: (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | fields))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (pickled, "a pickle, which can run code and is never opened"),
        (lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]), "cut short"),
        (lambda folder: (folder / CONFIG).unlink(), "there is no adapter_config.json"),
        (lambda folder: (folder / CONFIG).write_text("[" * 5000), "damaged"),
        (lambda folder: (folder / "training.json").write_text('{"version": 2}'), "upgrade Lanewright"),
        (lambda folder: write_safetensors(folder / WEIGHTS, {}), "no tensors"),
        (
            lambda folder: write_safetensors(folder / WEIGHTS, {"x.lora_A.weight": np.full((4, 2), np.nan)}),
            "not finite",
        ),
        (lambda folder: write_safetensors(folder / WEIGHTS, {"lm_head.weight": np.ones((4, 2))}), "no part of"),
        (lambda folder: write_safetensors(folder / WEIGHTS, {"x.lora_A.weight": np.ones((0, 0))}), "no part of"),
        (
            lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes().replace(b"16]", b"99]")),
            "do not fit",
        ),
        (configured(lora_alpha=10**400), "not a LoRA"),
        (configured(r=8), "lacks an A and a B of rank 8"),
        (configured(use_dora=True), "uses use_dora"),
        (configured(peft_type="IA3"), "not a LoRA"),
    ],
)
def test_a_bad_adapter_gets_a_plain_message(tmp_path, spoil, words):
    spoil(write_adapter(tmp_path / "voice"))

    with pytest.raises(LanewrightError, match=words):
        open_adapter(tmp_path / "voice", Progress())


def test_a_config_saved_on_windows_reads_alike(tmp_path):
    file = write_adapter(tmp_path / "My Voice!") / CONFIG
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")

    adapter = open_adapter(file, Progress())

    assert (adapter.name, adapter.rank, adapter.alpha) == ("My-Voice", 4, 8)
