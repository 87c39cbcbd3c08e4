"""Whatever happens to a sound input, its parser gives a result or a plain error."""

import io
import json
import re
import struct
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.engines.evidence import Evidence
from lanewright.engines.flags import SupportedFlags, options
from lanewright.engines.log import EngineLog
from lanewright.engines.metrics import read_metrics
from lanewright.errors import LanewrightError
from lanewright.models import facts
from lanewright.models.gguf_metadata import gguf_metadata, read_header
from lanewright.models.outline import outline
from lanewright.models.resolve import locate
from lanewright.models.safetensors import read_tensors
from tests.support.captured import engine_of, evidence_of

quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
JUNK = st.binary(max_size=4) | st.sampled_from([b"0", b"..", b",", b"\xff" * 8, b"9" * 5000, b'"', b"{", b"[]", b"\n"])


@st.composite
def damaged(draw, whole):
    start = draw(st.integers(0, len(whole)))
    return whole[:start] + draw(JUNK) + whole[start + draw(st.integers(0, 8)) :]


def text(value):
    return struct.pack("<Q", len(value)) + value


START = b"GGUF" + struct.pack("<IQQ", 3, 1, 1) + text(b"words") + struct.pack("<I", 9)
GGUF = START + struct.pack("<IQ", 8, 2) + text(b"a") + text(b"b") + text(b"t") + struct.pack("<IQIQ", 1, 4, 0, 0)
TABLE = text(json.dumps({"t": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode())


@pytest.mark.parametrize(("whole", "read"), [(GGUF, lambda file: read_header(file).tensors), (TABLE, read_tensors)])
@quick
@given(data=st.data())
def test_a_header_never_names_bytes_that_the_file_lacks(tmp_path, whole, read, data):
    (file := tmp_path / "weights").write_bytes(whole + bytes(64))
    assert [tensor.size for tensor in read(file)] == [16]

    file.write_bytes(data.draw(damaged(whole)) + bytes(64))
    with suppress(LanewrightError):
        assert all(tensor.offset + tensor.size <= file.stat().st_size for tensor in read(file))


@pytest.mark.parametrize(
    "value", [struct.pack("<IQ", 9, 1) * 5000, struct.pack("<IQ", 8, 1) + text(b"word")[:-1]], ids=["nested", "cut"]
)
def test_metadata_that_never_ends_is_refused(value):
    with pytest.raises(LanewrightError, match="not a whole GGUF"):
        gguf_metadata(io.BytesIO(START + value), "m.gguf")


@quick
@given(damaged(b'{"num_hidden_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "sliding_window": 4}'))
def test_a_config_gives_layers_that_hold_something(tmp_path, config):
    (tmp_path / "config.json").write_bytes(config)
    (tmp_path / "model.safetensors").write_bytes(TABLE)

    with suppress(LanewrightError):
        assert all(layer.per_token > 0 for layer in outline(locate(".", "safetensors", tmp_path), {}).geometry.layers)


@pytest.mark.parametrize("name", ["llamacpp-9222-vulkan-partial", "vllm-0.32-tuned"])
@pytest.mark.parametrize("number", ["0", "1.2.3", ",", pytest.param("9" * 5000, id="endless")])
def test_a_log_with_mangled_numbers_is_read_without_a_crash(name, number):
    engine, sound = engine_of(name), evidence_of(name)
    lines = [line.text for line in sound.log.lines if re.search("size|n_ctx|n_threads|offloaded|set \\(", line.text)]
    for digits in (r"(?<= )\d+\.\d+", r"(?<=[ (])[\d,]+(?= (cells|tokens)|$)"):
        evidence = Evidence(sound.knobs, EngineLog.of(re.sub(digits, number, line) for line in lines))
        evidence = replace(evidence, capacity=engine.capacity(evidence), baseline=sound)

        assert evidence.capacity.pool is None or evidence.capacity.pool.tokens > 0
        for knob, value in sound.knobs.items():
            engine.knobs[knob].read(value, evidence)


@quick
@given(damaged(b"-c,    --ctx-size N   the size\n-fa, --flash-attn [on|off|auto]\n  --dtype {auto,half}\n"))
def test_junk_in_a_help_page_hides_no_other_flag(page):
    dialect = SupportedFlags.from_help(page.decode(errors="replace") + "\n--port PORT\n--mode {a,b}")

    assert dialect.offers("--mode", "a") and dialect.refuses("--mode", "c")


@quick
@given(st.lists(st.sampled_from(["--a", "-b", "-1", "x", "--", "", "a=b"])))
def test_every_word_from_the_first_flag_on_is_in_one_option(words):
    found = options(["--first", *words])

    assert [word for option in found for word in (option.flag, *option.values)] == ["--first", *words]


@quick
@given(damaged(b'vllm:b_total{model="m",n="1"} 2.5 17\nllamacpp:c 3\n'))
async def test_a_bad_line_of_metrics_costs_only_itself(lines):
    async def page(_):
        return f"a 1\n{lines.decode(errors='replace')}\nhuge {'9' * 400}\nz 2\n"

    metrics = await read_metrics(SimpleNamespace(text=page))

    assert (metrics.total("z"), metrics.total("huge")) == (2, None)


@pytest.mark.parametrize(
    ("more", "total"),
    [("a 1\n" * 300_000, None), ('a_bucket{le="1"} 1\n' * 300_000, 2), (f'z{{a="{"a" * 20_000}"}} 1', 2)],
    ids=["samples", "histograms", "one line"],
)
async def test_a_huge_metrics_page_is_unknown_and_a_huge_line_passed_over(more, total):
    async def page(_):
        return f"z 2\n{more}"

    assert (await read_metrics(SimpleNamespace(text=page))).total("z") == total


def test_a_models_json_of_very_many_lists_is_refused_before_it_is_parsed(tmp_path):
    text = b'{"__metadata__": [' + b"[]," * facts.MAX_BRACKETS + b"0]}"
    (config := tmp_path / "config.json").write_bytes(text)
    (weights := tmp_path / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)

    for read, path in ((facts.config_facts, config), (read_tensors, weights)):
        with pytest.raises(LanewrightError, match="more than 4,000,000 brackets"):
            read(path)
