"""A lane's model becomes a store of the engine's own. Nothing is started."""

import hashlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.engines.ollama.importing import knobs_of_parameters
from lanewright.engines.ollama.modelfile import Modelfile, parse_modelfile
from lanewright.engines.ollama.store import parse_name, read_model
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import check_lane, expected_launch, prepare_launch
from tests.support.workbench import write_gguf, write_script

LAYER = "application/vnd.ollama.image."
V1, V2 = "manifests/registry.ollama.ai/library/smol/1b", "manifests-v2/ollama.com/library/smol/1b"


def blob(store, raw, kind=""):
    digest = hashlib.sha256(raw).hexdigest()
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    (store / "blobs" / f"sha256-{digest}").write_bytes(raw)
    return {"mediaType": LAYER + kind, "digest": f"sha256:{digest}", "size": len(raw)}


def users_store(folder, place=V1):
    store, weights = folder / "store", write_gguf(folder / "m.gguf").read_bytes()
    layers = {"model": weights, "template": b"T", "system": b"S", "params": b'{"stop": ["<e>"], "num_thread": 8}'}
    config = blob(store, b'{"model_family": "llama"}')
    manifest = {"config": config, "layers": [blob(store, raw, kind) for kind, raw in layers.items()]}
    if place == V2:
        not_pulled = {"digest": f"sha256:{'0' * 64}", "format": "gguf"}
        manifest = {"manifests": [not_pulled, blob(store, json.dumps(manifest).encode()) | {"format": "gguf"}]}
    (store / place).parent.mkdir(parents=True)
    (store / place).write_text(json.dumps(manifest))
    return store


def lane_of(bench, *changes, **fields):
    write_script(bench.folder / "ollama", "exit 1")
    usual = {"model": "smol:1b", "env": {"OLLAMA_MODELS": "store"}, "build": {"executable": "./ollama"}}
    return load_lane(bench.folder / bench.lane(engine="ollama", **usual | fields), changes)


def staged(launch, name):
    store = Path(launch.env["OLLAMA_MODELS"])
    model = read_model(store, parse_name(name))
    return model, {layer.kind: layer.source for layer in model.layers}


@pytest.mark.parametrize("place", [V1, V2])
def test_a_name_is_linked_from_the_users_store_which_does_not_change(bench, place):
    store = users_store(bench.folder, place)
    before = {path: path.stat().st_ctime_ns for path in (store, *store.rglob("*"))}

    launches = [prepare_launch(lane_of(bench, f"threads={n}", model="SMOL:1b"), Progress()) for n in (1, 2)]

    model, files = staged(launches[0], "smol:1b")
    assert model.parameters == {"stop": ["<e>"], "num_thread": 1}
    assert staged(launches[1], "smol:1b")[0].parameters["num_thread"] == 2
    assert files["model"].readlink().parent == store / "blobs"
    assert launches[0].model.digest == launches[1].model.digest, "a knob is no change of model"
    assert launches[0].model.facts.context == 8192
    assert {path: path.stat().st_ctime_ns for path in (store, *store.rglob("*"))} == before


def test_a_modelfile_changes_the_model_that_it_starts_from(bench):
    users_store(bench.folder)
    text = (
        'from smol:1b\r\n\r\nSYSTEM """Be\r\nbrief."""\r\nPARAMETER top_k 3\r\nPARAMETER stop "a b"\r\nMESSAGE user Hi'
    )
    (bench.folder / "Modelfile").write_text(text, encoding="utf-16")

    launch = prepare_launch(lane_of(bench, "parameters.top_k=5", model="Modelfile"), Progress())

    model, files = staged(launch, "chat")
    assert (files["system"].read_text(), files["template"].read_text()) == ("Be\nbrief.", "T")
    assert json.loads(files["messages"].read_text()) == [{"role": "user", "content": "Hi"}]
    assert model.parameters == {"stop": ["a b"], "num_thread": 8, "top_k": 5}
    assert launch.model.digest != prepare_launch(lane_of(bench), Progress()).model.digest


def test_a_gguf_gets_what_ollama_would_choose_unless_its_modelfile_has_its_own(bench, monkeypatch):
    chosen = Modelfile(parameters={"stop": ["<e>"]}, texts={"template": "chosen", "parser": "p"})
    monkeypatch.setattr("lanewright.engines.ollama.staging.chosen_by_ollama", lambda *_: chosen)
    gguf = write_gguf(bench.folder / "m.gguf")
    gguf.write_bytes(gguf.read_bytes() + bytes(32))
    (bench.folder / "Modelfile").write_text("FROM ./m.gguf\nTEMPLATE own")

    found = [staged(prepare_launch(lane_of(bench, model=name), Progress()), "chat") for name in ("m.gguf", "Modelfile")]

    assert [files["template"].read_text() for _, files in found] == ["chosen", "own"]
    for model, files in found:
        assert (model.config["parser"], model.config["model_family"]) == ("p", "llama")
        assert (model.parameters, files["model"].readlink()) == ({"stop": ["<e>"]}, gguf)


def test_knobs_are_rendered_as_variables_and_the_shells_own_are_left_out(bench, monkeypatch):
    users_store(bench.folder)
    monkeypatch.setenv("OLLAMA_NUM_PARALLEL", "9")
    launch, warnings = expected_launch(lane_of(bench, "flash_attention=on", "max_context=512", "threads=1"))

    command = launch.command(61000)

    assert (list(command.argv), warnings) == ([str(bench.folder / "ollama"), "serve"], [])
    wanted = {"OLLAMA_HOST": "127.0.0.1:61000", "OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_CONTEXT_LENGTH": "512"}
    assert wanted.items() <= command.env.items()
    assert "OLLAMA_NUM_PARALLEL" not in command.env
    assert command.env["HOME"] != os.environ["HOME"]


def test_in_docker_the_address_is_a_variable_and_the_volume_is_not_the_twins_store(bench):
    container = {"image": "ollama/ollama:0.33.0", "mounts": ["ollama:/root/.ollama"], "gpus": "all"}
    launch, warnings = expected_launch(lane_of(bench, "max_sequences=4", env={}, build={"container": container}))

    command = launch.command(61000)

    assert (list(command.argv[-2:]), warnings) == (["ollama/ollama:0.33.0", "serve"], [])
    assert {"127.0.0.1:61000:61000", "--env=OLLAMA_HOST", "--env=OLLAMA_NUM_PARALLEL"} <= set(command.argv)
    assert (command.env["OLLAMA_HOST"], command.env["OLLAMA_MODELS"]) == ("0.0.0.0:61000", "/lanewright/models")
    assert sum(":/lanewright/models/" in word and word.endswith(":ro") for word in command.argv) == 2


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"model": "smol:7b"}, r"there is no model smol:7b in .*store; `ollama pull smol:7b`"),
        ({"model": "gone.gguf"}, "there is no model at"),
        ({"args": ["--ctx-size", "1"]}, "ollama takes no flags"),
        ({"env": {"OLLAMA_MODELS": "store", "OLLAMA_HOST": "0.0.0.0"}}, "each twin gets a free port"),
        ({"env": {"OLLAMA_MODELS": "store", "OLLAMA_NUM_PARALLEL": "2"}}, "is the knob max_sequences"),
        ({"knobs": {"parameters": {"num_cxt": 1}}}, "no parameter 'num_cxt'"),
        ({"knobs": {"parameters": {"num_thread": 1}}}, "a knob of its own, threads"),
        ({"twin": {"host": "box"}}, "only on this machine"),
    ],
)
def test_what_cannot_run_is_refused_with_a_remedy(bench, fields, said):
    users_store(bench.folder)

    with pytest.raises(LanewrightError, match=said):
        check_lane(lane_of(bench, **fields))


@pytest.mark.parametrize("manifest", ["", "[]", '{"layers": [{"digest": "../x"}]}', '{"layers": [], "config": 1}'])
def test_a_damaged_manifest_is_named(bench, manifest):
    (users_store(bench.folder) / V1).write_text(manifest)

    with pytest.raises(LanewrightError, match=r"the manifest of smol:1b in .* is damaged"):
        check_lane(lane_of(bench))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("FROM a\nPARAMETER num_ctx 4k", "M:2: the parameter num_ctx takes a whole number"),
        ('FROM a\n\nSYSTEM """open\nmore', "M:3: this quote is never closed"),
        ("FROM a\nRUN b", "M:2: this is not an instruction"),
        ("FROM a\nPARAMETER stop", "M:2: PARAMETER lacks its value"),
        ("FROM a\nMESSAGE robot Hi", "M:2: 'robot' is not a role"),
        ("# FROM a", "M: this Modelfile has no FROM"),
    ],
)
def test_a_bad_modelfile_is_refused_at_its_line(text, said):
    with pytest.raises(LanewrightError, match=said):
        parse_modelfile(text, "M")


@given(st.text(st.sampled_from('ab "\n#{}')).filter(lambda text: '""' not in text and not text.endswith('"')))
def test_any_text_in_triple_quotes_is_kept(text):
    assert parse_modelfile(f'FROM a\nTEMPLATE """{text}"""\nSYSTEM s', "M").texts == {"template": text, "system": "s"}


def test_variables_and_parameters_become_knobs_where_a_knob_can_say_them():
    env = {"OLLAMA_FLASH_ATTENTION": "1", "OLLAMA_KV_CACHE_TYPE": "q5_1", "OLLAMA_NUM_PARALLEL": '"4"'}
    knobs, rest = ENGINES["ollama"].take_variables(env)

    assert (knobs, rest) == ({"max_sequences": 4, "flash_attention": True}, {"OLLAMA_KV_CACHE_TYPE": "q5_1"})
    parameters = {"num_thread": 4, "num_ctx": 8192}
    assert knobs_of_parameters(parameters) == {"threads": 4, "parameters": {"num_ctx": 8192}}
