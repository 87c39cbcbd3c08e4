import tracemalloc

import gguf
import numpy as np
import pytest

from lanewright.models.gguf_metadata import read_header
from lanewright.voice.checkpoint import scan
from tests.voice.checkpoint.trees import diff, finding, flagged, write_gguf, write_tree


@pytest.mark.parametrize(
    ("dtype", "nan", "infinity", "largest"),
    [
        *(
            (f"F{bits}", *(np.array([v], f"<f{bits // 8}").tobytes() for v in (np.nan, -np.inf, 65504)))
            for bits in (16, 32, 64)
        ),
        ("BF16", b"\xc0\x7f", b"\x80\xff", b"\x7f\x7f"),
        ("F8_E5M2", b"\xfe", b"\x7c", b"\x7b"),
        ("F8_E4M3", b"\xff", None, b"\x7e"),
    ],
    ids=["F16", "F32", "F64", "BF16", "E5M2", "E4M3"],
)
def test_nan_and_infinity_are_found_in_each_type_only_when_asked(dtype, nan, infinity, largest, tmp_path):
    values = {"nan": nan * 3, "large": largest} | ({"infinite": infinity} if infinity else {})
    tree = write_tree(tmp_path / "a", dict.fromkeys(values, (dtype, (4, 4))), values=values)

    document = diff(tree, tree, scan=True)

    assert [each["names"] for each in document["findings"]] == [["nan"], ["infinite"]][: len(values) - 1]
    assert "nan (3)" in finding(document, "nan")["cause"] and document["verdict"] == "fail"
    assert flagged(diff(tree, tree)) == ("pass", set())


def test_the_last_value_of_a_large_tensor_is_reached_in_bounded_memory(tmp_path):
    tree = write_tree(tmp_path / "a", {"w": ("BF16", (1, 32_000_001))}, values={"w": b"\xc0\x7f"})
    tracemalloc.start()

    document = diff(tree, tree, scan=True)

    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (finding(document, "nan")["names"], document["scanned_bytes"]) == (["w"], 64_000_002)
    assert peak < 8e6


@pytest.mark.parametrize("dtype", scan.SCALE_OFFSETS)
def test_the_scales_of_a_block_are_where_the_gguf_package_finds_nan(dtype):
    kind = gguf.GGMLQuantizationType[dtype]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.zeros((size // 2, size), np.uint8)
    blocks.view("<f2")[np.diag_indices(size // 2)] = np.nan

    spoilt = np.isnan(gguf.dequantize(blocks, kind)).any(axis=1)

    assert tuple(2 * np.flatnonzero(spoilt)) == scan.SCALE_OFFSETS[dtype]


def test_nan_in_a_quantised_gguf_is_found(tmp_path):
    path = write_gguf(tmp_path / "a.gguf", {"exps": "Q8_0"})
    assert flagged(diff(path, path, scan=True)) == ("pass", set())
    tensor = read_header(path).tensors[2]
    with path.open("r+b") as stream:
        stream.seek(tensor.offset + 34)
        stream.write(np.float16("nan").tobytes())

    assert finding(diff(path, path, scan=True), "nan")["names"] == ["blk.0.ffn_gate_exps.weight"]


def test_a_type_that_cannot_be_scanned_is_not_a_pass(tmp_path):
    tree = write_tree(tmp_path / "a", {"w": ("F8_E3M4", (4,))})

    assert flagged(diff(tree, tree, scan=True)) == ("inconclusive", {("warning", "not-scanned")})
