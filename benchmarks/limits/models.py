"""The headers of GGUF and safetensors files, and the JSON beside them."""

import json
import struct
from itertools import repeat
from pathlib import Path

import lanewright.voice.checkpoint.diff  # noqa: F401 - so that no trial pays for importing it
from benchmarks.limits.capped import Trial, command, limit
from benchmarks.limits.inputs import DEEP, HUGE, each, filled, nested, sparse, written
from lanewright.models import facts, gguf_metadata, safetensors
from lanewright.voice.checkpoint import sidecars

_BYTE, _STRING, _ARRAY = 0, 8, 9
_WEIGHTS = "m/model.safetensors"
_gguf_diff, _diff = command("checkpoint diff m.gguf m.gguf"), command("checkpoint diff m base")


def _text(text):
    return struct.pack("<Q", len(text)) + text


def _gguf(entries, rest=b"", tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, entries) + rest


def _one(kind, value):
    return _gguf(1, _text(b"key") + struct.pack("<I", kind) + value)


def _entries(count):
    return _gguf(count, b"".join(_text(b"key.%d" % n) + struct.pack("<IB", _BYTE, 1) for n in range(count)))


def _words(count):
    return _one(_ARRAY, struct.pack("<IQ", _STRING, count) + _text(b"word") * count)


def _long_header(size):
    start = len(_one(_ARRAY, bytes(12)))
    sparse("m.gguf", _one(_ARRAY, struct.pack("<IQ", _BYTE, size - start)))(size)


def _tensor(number):
    name = f"model.layers.{number // 3000}.mlp.experts.{number % 3000}.up_proj.weight"
    return f'"{name}":{{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}},'


def _header(text):
    return struct.pack("<Q", len(text)) + text.encode() + bytes(4)


def _tree(_):
    for folder in ("m", "base"):
        written(f"{folder}/model.safetensors", lambda _: _header(f"{{{_tensor(0)[:-1]}}}"))(0)


def _in_tree(name, content):
    return lambda size: (_tree(size), written(name, content)(size))


def _tokenizer(size):
    return filled(size, each(lambda n: f'\n      "piece{n}": {n},'), '{"model": {"vocab": {', '"": 0}}}')


def _facts(_):
    facts.config_facts(Path("m/config.json"))


def _brackets(count):
    return f'{{"a": [{"[]," * (count - 2)}0]}}'


def _deep_config(depth):
    config = 1
    for _ in range(depth):
        config = {"a": config}
    return json.dumps(config)


_tensors = _in_tree(_WEIGHTS, lambda size: _header(filled(size, each(_tensor), "{", '"__metadata__":{}}')))
_empty_lists = _in_tree(_WEIGHTS, lambda n: _header(filled(n, repeat("[]," * 1000), '{"__metadata__":[', "0]}")))
_huge_config = sparse("m/config.json", "{", _tree)

TRIALS = [
    *limit("gguf/header", gguf_metadata.MAX_HEADER_BYTES, _long_header, _gguf_diff, "100 MB", grows=True),
    *limit("gguf/entries", gguf_metadata.MAX_ENTRIES, written("m.gguf", _entries), _gguf_diff, "100,000", grows=True),
    *limit("gguf/items", gguf_metadata.MAX_ITEMS, written("m.gguf", _words), _gguf_diff, "4,000,000", grows=True),
    Trial("gguf/claims-text", sparse("m.gguf", _one(_STRING, struct.pack("<Q", HUGE))), _gguf_diff, HUGE, "100 MB"),
    Trial("gguf/claims-tensors", written("m.gguf", lambda n: _gguf(0, tensors=n)), _gguf_diff, HUGE, "100,000"),
    Trial(
        "gguf/deep",
        written("m.gguf", lambda n: _one(_ARRAY, struct.pack("<IQ", _ARRAY, 1) * n)),
        _gguf_diff,
        DEEP,
        "damaged",
    ),
    *limit("safetensors/header", safetensors.MAX_HEADER_BYTES, _tensors, _diff, "100 MB", grows=True),
    Trial("safetensors/empty-lists", _empty_lists, _diff, safetensors.MAX_HEADER_BYTES, "4,000,000"),
    Trial("safetensors/claims-header", sparse(_WEIGHTS, struct.pack("<Q", HUGE // 2), _tree), _diff, HUGE, "100 MB"),
    Trial("safetensors/deep", _in_tree(_WEIGHTS, lambda n: _header(nested(n))), _diff, DEEP, "not a whole"),
    *limit(
        "config/bytes", facts.MAX_JSON_BYTES, _in_tree("m/tokenizer.json", _tokenizer), _diff, "128 MiB", grows=True
    ),
    *limit("config/depth", sidecars.MAX_DEPTH, _in_tree("m/config.json", _deep_config), _diff, "32 deep"),
    *limit("config/brackets", facts.MAX_BRACKETS, _in_tree("m/config.json", _brackets), _facts, "4,000,000"),
    Trial("config/empty-lists", _in_tree("m/tokenizer.json", _brackets), _diff, facts.MAX_JSON_BYTES // 4, "4,000,000"),
    Trial("config/sparse", _huge_config, _diff, HUGE, "128 MiB"),
    Trial("config/sparse-for-a-lane", _huge_config, _facts, HUGE, "128 MiB"),
]
