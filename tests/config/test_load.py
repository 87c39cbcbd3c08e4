import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.servers.launch.prepare import expected_launch

HEAD = "name: chat\nengine: llama.cpp\nmodel: owner/repo\n"
CLEAN = HEAD + "knobs:\n  max_context: 4096\n  prefix_caching: true\n  kv_cache_dtype: q8_0\nargs: [--temp, 0.10]\n"
reusing_tmp_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, *changes):
        path = (tmp_path / "chat.yaml").relative_to(tmp_path)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_lane(path, changes)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        f"# café\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "---\n# café\n\n" + CLEAN.replace("\n", "   # why\n\n"),
        *(CLEAN.replace("true", word) for word in ("True", "yes", "on", "ON", '"true"')),
        CLEAN.replace("q8_0", "Q8_0").replace("llama.cpp", "Llama.CPP").replace("knobs", "Knobs"),
        CLEAN.replace("[--temp, 0.10]", "--temp 0.10"),
        CLEAN.replace("  max_context: 4096\n", "  <<: {max_context: 4096, prefix_caching: false}\n"),
        CLEAN.replace(": ", ":\xa0").replace("  ", "\xa0\xa0"),
        CLEAN + "env:\ngate:\nversion: 1\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(load, saved):
    lane = load(saved)

    assert (lane.name, lane.engine, lane.args) == ("chat", "llama.cpp", ("--temp", "0.10"))
    assert lane.knobs == {"max_context": 4096, "prefix_caching": True, "kv_cache_dtype": "q8_0"}


def test_a_file_that_is_not_text_is_named(load):
    with pytest.raises(LanewrightError, match=r"chat\.yaml: this is not UTF-8.*save the file as UTF-8"):
        load(bytes(range(256)))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (HEAD + "knobs:\n  prefix_cacheing: true\n", 5, "unknown knob 'prefix_cacheing' for llama.cpp; did you mean"),
        (HEAD + "knobs:\n  ctx-size: 1\n", 5, "did you mean 'max_context'?"),
        (HEAD + "knobs:\n  slots: 2\n", 5, "did you mean 'max_sequences'?"),
        (HEAD + "knobs:\n  sleep_mode: true\n", 5, "belongs to vllm"),
        (HEAD + "knobs:\n  threads: 1\n  threads: 2\n", 6, "given twice (first at chat.yaml:5)"),
        (HEAD + "knobs:\n  threads: true\n", 5, "a whole number"),
        (HEAD + "knobs:\n  threads: 1.5\n", 5, "a whole number"),
        (HEAD + "knobs:\n  max_context: -1\n", 5, "greater than or equal to 1"),
        (HEAD + "knobs:\n  prefix_caching: maybe\n", 5, "true or false"),
        (HEAD + "knobs:\n  kv_cache_dtype: fp8\n", 5, "'q8_0'"),
        (HEAD + "knobs:\n  tensor_split:\n  - 1\n  - x\n", 7, "a number"),
        (HEAD + "knobs: [a]\n", 4, "`key: value` lines"),
        (HEAD + "max_context: 1\n", 4, "indent it under `knobs:`"),
        (HEAD + "gate:\n  turn:\n    new_token: 1\n", 6, "did you mean 'new_tokens'?"),
        (HEAD + "gate:\n  distance: .nan\n", 5, "a number"),
        (HEAD + "version: 2\n", 4, "upgrade Lanewright"),
        (HEAD + "env:\n  A: ${SURELY_NOT_SET}\n", 5, "is not set"),
        (HEAD + "twin:\n  host: box\n", 5, "say what runs there"),
        (HEAD + "build:\n  launcher: {start: run, stop: halt}\n", 5, "lacks {port} and {args}"),
        (HEAD + "knobs:\n\tthreads: 1\n", 5, "indent with spaces"),
        (HEAD + "---\n" + HEAD, 4, "one lane in each file"),
        (HEAD + "args: !!python/object/apply:os.getcwd []\n", 4, "tags are not read"),
        (HEAD + "args: &a [*a]\n", 4, "aliases"),
        (HEAD + "args: " + "[" * 5000, 4, "nested"),
        (HEAD.replace("llama.cpp", "vlm"), 2, "did you mean 'vllm'?"),
        (HEAD.replace("model", "modle"), 3, "did you mean 'model'?"),
        ("name: chat\nengine: vllm\n", 1, "'model' is missing"),
        (f"```yaml\n{HEAD}```", 1, "Markdown"),
        ("", 1, "empty"),
        ("# nothing\n", 1, "empty"),
        ("- a\n", 1, "not a lane file"),
        (BOMB, 1, "aliases"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_bad_input_names_the_line_and_a_remedy(load, content, line, words):
    with pytest.raises(LanewrightError) as caught:
        load(content)

    assert caught.value.where == f"chat.yaml:{line}"
    assert words in str(caught.value)


def test_a_missing_or_huge_file_is_refused(load, tmp_path):
    with pytest.raises(LanewrightError, match=r"gone\.yaml: cannot read"):
        load_lane(tmp_path / "gone.yaml")
    with pytest.raises(LanewrightError, match="larger than 128 KiB"):
        load("#" * 200_000)


@pytest.mark.parametrize("line", ['A_KEY: "hunter22', "A_KEY: [hunter22]", "A_KEY: *hunter22", "A_KEY: !hunter22 x"])
def test_an_error_does_not_quote_a_secret(load, line):
    with pytest.raises(LanewrightError) as caught:
        load(f"{HEAD}env:\n  {line}\n")

    assert "hunter22" not in str(caught.value)


def test_set_changes_adds_and_unsets(load):
    changes = ["max_context=", "tensor_split=3,1", "gpu_layers=all", "args=-a 'b c'", "env.a=[1", "build.version=8646"]
    lane = load(CLEAN, *changes, "speculation=off", "lora=[x, y]")

    assert lane.knobs == {
        "prefix_caching": True,
        "kv_cache_dtype": "q8_0",
        "tensor_split": [3, 1],
        "gpu_layers": 999,
        "speculation": "none",
        "lora": ["x", "y"],
    }
    assert (lane.args, lane.env, lane.build.version) == (("-a", "b c"), {"a": "[1"}, "8646")


@pytest.mark.parametrize("change", ["threads", "thread=", "gate.distance=1", "threads=0", "lora=[a", "build.versoin="])
def test_a_bad_set_is_named(load, change):
    with pytest.raises(LanewrightError) as caught:
        load(CLEAN, change)

    assert caught.value.where == f"--set {change.partition('=')[0]}"


@reusing_tmp_path
@given(st.integers(0, len(CLEAN)), st.integers(0, 8), st.text("-:[]{}&*!|>'\"%@`#?,<\\ \n\tax1\0\x85é", max_size=8))
def test_any_damage_gives_a_lane_or_a_plain_error(load, start, length, junk):
    with contextlib.suppress(LanewrightError):
        assert load(CLEAN[:start] + junk + CLEAN[start + length :]).engine == "llama.cpp"


KEYS = sorted({*Lane.model_fields, *ENGINES["vllm"].knobs, *ENGINES["llama.cpp"].knobs, "device", "executable", "turn"})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6) | st.sampled_from(["~x", "a/b", "."]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=4,
)


@reusing_tmp_path
@given(st.sampled_from(list(ENGINES)), st.booleans(), st.sampled_from(KEYS), VALUES)
def test_any_value_renders_or_gives_a_plain_error(load, engine, as_knob, key, value):
    fields = {"name": "x", "engine": engine, "model": "a/b"} | ({"knobs": {key: value}} if as_knob else {key: value})
    with contextlib.suppress(LanewrightError):
        launch = expected_launch(load(json.dumps(fields)))[0]
        assert ("8080" if ENGINES[engine].takes_flags else "serve") in launch.argv(8080)
