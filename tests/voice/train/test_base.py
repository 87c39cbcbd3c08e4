"""What is refused as a base before torch is imported."""

import json

import pytest

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.train.run import _base
from tests.support.adapters import write_tiny_model


@pytest.mark.parametrize(
    ("file", "holds", "words"),
    [
        ("model.safetensors.index.json", {"weight_map": {"a": "model.safetensors", "b": "b.bin"}}, "'b.bin'.*pickle"),
        ("config.json", {"transformers_weights": "adapter_model.bin"}, "pickle"),
        ("adapter_config.json", {}, "holds an adapter"),
    ],
)
def test_a_base_that_points_to_a_pickle_is_refused(tmp_path, file, holds, words):
    model = write_tiny_model(tmp_path / "model")
    (model / "model.safetensors.index.json").write_text('{"weight_map": {"a": "model.safetensors"}}')
    assert _base(str(model), Progress())[0] == model
    (model / file).write_text(json.dumps(holds))

    with pytest.raises(LanewrightError, match=words):
        _base(str(model), Progress())


def test_a_truncated_base_gets_a_plain_message(tmp_path):
    weights = write_tiny_model(tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])

    with pytest.raises(LanewrightError, match="cut short"):
        _base(str(weights.parent), Progress())
