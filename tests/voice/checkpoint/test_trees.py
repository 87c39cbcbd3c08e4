import json
import pickle
from contextlib import suppress

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.voice.checkpoint.checks import IgnoreList
from lanewright.voice.checkpoint.diff import diff_lines
from tests.voice.checkpoint.trees import SCHEMES, TEMPLATE, diff, finding, flagged, moe, quantised, write_tree

ROUTERS = ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate"]
VISION = {f"model.visual.blocks.{n}.attn.qkv.weight": ("BF16", (8, 8)) for n in range(2)}


@pytest.fixture
def base(tmp_path):
    return write_tree(tmp_path / "a")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantised_routers_are_named_and_quantised_experts_are_not(scheme, base, tmp_path):
    config = {"quant_method": scheme, "ignore": ["lm_head", "re:.*mlp.gate$"]}
    sound = write_tree(tmp_path / "b", quantised(moe(), scheme, "_proj"), 3, quantization_config=config)
    broken = write_tree(tmp_path / "c", quantised(moe(), scheme, "layers"), 3, quantization_config={"bits": 4})

    assert flagged(diff(base, sound)) == ("pass", set())
    assert flagged(diff(base, broken)) == ("fail", {("error", "quantised-router")})
    assert sorted(finding(diff(base, broken), "quantised-router")["names"]) == ROUTERS
    assert diff(sound, broken)["ignore"] == {"added": [], "removed": ["lm_head", "re:.*mlp.gate$"]}


@pytest.mark.parametrize(
    "router", ["block_sparse_moe.gate", "feed_forward.router", "mlp.gate.wg", "router.proj", "mlp.shared_expert_gate"]
)
def test_routers_are_known_by_each_familys_name(router, tmp_path):
    a = write_tree(tmp_path / "a", moe(router=router))
    b = write_tree(tmp_path / "b", quantised(moe(router=router), "fp8", "layers"))

    assert finding(diff(a, b), "quantised-router")["names"] == [f"model.layers.{n}.{router}" for n in (0, 1)]


def test_the_command_prints_the_routers_the_families_and_the_config(bench, base):
    write_tree(bench.folder / "b", quantised(moe(), "fp8", "layers"), quantization_config={"quant_method": "fp8"})

    result = bench.run("checkpoint", "diff", "a", "b")

    assert result.returncode == 1
    assert result.stdout.startswith("FAIL") and ", ".join(ROUTERS) in result.stdout
    assert "4 BF16 [32×32] → 4 F8_E4M3 [32×32]" in result.stdout
    assert 'quantization_config.quant_method  none → "fp8"' in result.stdout


@pytest.mark.parametrize(
    ("which", "ignore", "expected"),
    [
        ("_proj", ["lm_head"], ("pass", {("warning", "router-not-ignored")})),
        ("_proj", ["*.mlp.gate"], ("pass", set())),
        ("_proj", [*ROUTERS, "model.layers.0.self_attn.q_proj"], ("fail", {("error", "ignore-list")})),
        ("_proj", ["re:(.*)*x$", "re:["], ("pass", {("warning", "ignore-list")})),
    ],
    ids=["router left out", "glob", "listed but packed", "patterns that cannot be tried"],
)
def test_the_ignore_list_is_held_against_the_tensors(which, ignore, expected, base, tmp_path):
    config = {"quant_method": "compressed-tensors", "ignore": ignore}
    b = write_tree(tmp_path / "b", quantised(moe(), "compressed-tensors", which), quantization_config=config)

    assert flagged(diff(base, b)) == expected


@pytest.mark.parametrize(
    ("part", "kept", "kind"),
    [
        (VISION, 0, "lost-vision-tower"),
        (VISION, 1, "lost-vision-tower"),
        ({"vision_tower.encoder.weight": ("BF16", (8,))}, 0, "lost-vision-tower"),
        ({"mtp.layers.0.fc.weight": ("BF16", (8,))}, 0, "lost-draft-head"),
        ({"model.layers.2.self_attn.q_proj.weight": ("BF16", (8,))}, 0, "lost-draft-head"),
        ({"model.norm.weight": ("BF16", (8,))}, 0, "missing-tensors"),
    ],
)
def test_a_lost_part_is_flagged(part, kept, kind, tmp_path):
    a = write_tree(tmp_path / "a", moe() | part)
    b = write_tree(tmp_path / "b", moe() | dict(list(part.items())[:kept]))

    assert flagged(diff(a, b)) == ("fail", {("error", kind)})
    assert flagged(diff(a, a)) == ("pass", set())


def test_quantised_weights_that_the_config_does_not_mention(base, tmp_path):
    b = write_tree(tmp_path / "b", quantised(moe(), "fp8", "_proj"))

    assert flagged(diff(base, b)) == ("pass", {("warning", "config")})


def test_a_baseline_of_another_class_cannot_give_a_pass(base, tmp_path):
    wrapped, seeing = moe(prefix="model.language_model."), ["TinyMoeForConditionalGeneration"]
    full = write_tree(tmp_path / "full", wrapped | VISION, architectures=seeing, vision_config={"depth": 2})
    blind = write_tree(tmp_path / "blind", wrapped, architectures=seeing, vision_config={"depth": 2})
    warnings = {("warning", "architecture"), ("warning", "prefix")}

    assert flagged(diff(base, full)) == ("inconclusive", {*warnings, ("info", "new-tensors")})
    assert (
        flagged(diff(full, base)) == flagged(diff(base, blind)) == ("fail", {*warnings, ("error", "lost-vision-tower")})
    )


def test_shapes_and_fused_experts(base, tmp_path):
    fused = {name: each for name, each in moe().items() if "experts" not in name}
    fused |= {f"model.layers.{n}.mlp.experts.gate_up_proj": ("BF16", (2, 64, 32)) for n in (0, 1)}

    assert flagged(diff(base, write_tree(tmp_path / "b", fused))) == ("pass", {("info", "experts")})
    assert flagged(diff(base, write_tree(tmp_path / "c", moe(width=16)))) == ("fail", {("error", "shape")})


@pytest.mark.parametrize("index", [True, False], ids=["index", "names only"])
def test_a_missing_shard_is_flagged_and_not_as_a_lost_part(index, tmp_path):
    a, b = (write_tree(tmp_path / name, quantised(moe(), "gptq", "_proj") | VISION, 3) for name in "ab")
    (b / "model-00002-of-00003.safetensors").unlink()
    if not index:
        (b / "model.safetensors.index.json").unlink()

    errors = [each for each in diff(a, b)["findings"] if each["severity"] == "error"]
    assert [(each["kind"], each["names"]) for each in errors] == [
        ("missing-shards", ["model-00002-of-00003.safetensors"])
    ]
    assert diff(b, a)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"tokenizer": {"truncation": {"max_length": 512}}}, ("fail", {("error", "tokenizer-truncation")})),
        ({"tokenizer": {"model": {"vocab": {"b": 0, "a": 1, "ab": 2}}}}, ("pass", {("warning", "tokenizer")})),
        ({"tokenizer": {"model": {"vocab": {"ab": 2, "b": 1, "a": 0}, "merges": [["a", "b"]]}}}, ("pass", set())),
        ({"tokenizer": {"model": {}}}, ("fail", {("error", "tokenizer")})),
        ({"template": None}, ("fail", {("error", "template")})),
        ({"template": TEMPLATE.replace("content", "role")}, ("pass", {("warning", "template")})),
        ({"max_position_embeddings": 512, "limit": float("inf")}, ("pass", {("warning", "config")})),
    ],
    ids=["truncation", "vocabulary", "saved again", "no tokenizer", "no template", "template", "context"],
)
def test_tokenizer_template_and_config(change, expected, tmp_path):
    a = write_tree(tmp_path / "a", max_position_embeddings=4096)

    document = diff(a, write_tree(tmp_path / "b", **{"max_position_embeddings": 4096} | change))

    assert flagged(document) == expected
    assert json.dumps(document, allow_nan=False) and list(diff_lines(document))
    assert ("-{{ m.content }}" in document["template"]) == ("template" in change)


def test_a_template_that_moved_to_its_own_file_is_the_same(base, tmp_path):
    b = write_tree(tmp_path / "b", template=None)
    (b / "chat_template.jinja").write_bytes(b"\xef\xbb\xbf" + f"{TEMPLATE}\n".replace("\n", "\r\n").encode())

    assert flagged(diff(base, b)) == ("pass", set())


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts the bytes read")
def test_two_trees_of_100_gb_are_compared_without_reading_their_weights(tmp_path):
    tensors = moe(layers=16, experts=16, width=8192)
    a = write_tree(tmp_path / "a", tensors, 20, num_hidden_layers=16)
    b = write_tree(tmp_path / "b", quantised(tensors, "fp8", r"\.7\.mlp\.gate\."), 25, num_hidden_layers=16)
    before = psutil.Process().io_counters().read_chars

    document = diff(a, b)

    assert psutil.Process().io_counters().read_chars - before < 1e6
    assert min(document["baseline"]["size_bytes"], document["candidate"]["size_bytes"]) > 100e9
    assert finding(document, "quantised-router")["names"] == ["model.layers.7.mlp.gate"]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: cut(b / "model.safetensors", -1), r"model\.safetensors is not a whole .* cut short"),
        (lambda b: cut(b / "model.safetensors", 50), "cut short"),
        (lambda b: cut(b / "model.safetensors", 0), "cut short"),
        (lambda b: cut(b / "config.json", 20), r"config\.json: this JSON is cut short"),
        (lambda b: (b / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda b: (b / "model.safetensors").rename(b / "model.bin").write_bytes(pickle.dumps(Trap())), "pickled"),
        (lambda b: (b / "model.safetensors").unlink(), "no safetensors or GGUF"),
        (lambda b: (b / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../a/x"}}'), "out of its"),
        (lambda b: (b / "config.json").write_text('{"a":' * 50 + "1" + "}" * 50), "nested more than 32"),
        (lambda b: (b / "tokenizer.json").write_text('{"model": 3}'), "not laid out as"),
    ],
    ids=["weights", "header", "empty", "config", "pointer", "pickle", "none", "index", "nesting", "tokenizer"],
)
def test_a_damaged_checkpoint_gets_a_plain_message(damage, message, base, tmp_path):
    damage(write_tree(tmp_path / "b"))

    with pytest.raises(LanewrightError, match=message):
        diff(base, tmp_path / "b")


@pytest.mark.parametrize("dtype", ["Q4_0", "F" + "9" * 5000], ids=["a GGUF's", "endless"])
def test_a_type_that_safetensors_lacks_is_not_scanned(dtype, tmp_path):
    header = json.dumps({"x": {"dtype": dtype, "shape": [2], "data_offsets": [0, 4]}}).encode()
    (file := tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))

    assert [each["kind"] for each in diff(file, file, scan=True)["findings"]] == ["not-scanned"]


@pytest.mark.filterwarnings("error")
def test_patterns_that_python_refuses_in_any_way_are_left_untried():
    refused = ["re:(", "re:a{99999999999999999999}", "re:(?a)(?u)"]

    assert IgnoreList([*refused, "re:[[a]"], None).untried == refused


def test_a_header_past_the_limit_is_not_read(base, tmp_path):
    with (write_tree(tmp_path / "b") / "model.safetensors").open("wb") as stream:
        stream.write((10**9).to_bytes(8, "little"))
        stream.truncate(2 * 10**9)

    with pytest.raises(LanewrightError, match="longer than 100 MB"):
        diff(base, tmp_path / "b")


@settings(max_examples=60)
@given(st.integers(0, 400), st.sampled_from([b"-", b"9", b"[", b'"', b"\xff", b".5", b"null"]))
def test_a_damaged_header_is_compared_or_refused_and_never_a_crash(tmp_path_factory, at, junk):
    file = write_tree(tmp_path_factory.mktemp("fuzz") / "b") / "model.safetensors"
    raw = file.read_bytes()
    file.write_bytes(raw[:at] + junk + raw[at + len(junk) :])

    with suppress(LanewrightError):
        assert list(diff_lines(diff(file, file, scan=True)))
