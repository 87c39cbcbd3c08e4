import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.models.facts import gguf_facts
from lanewright.models.resolve import locate, resolve_model
from lanewright.models.selection import gguf_files, safetensors_files
from lanewright.progress import Progress
from tests.support.workbench import write_gguf

REPO = ["m-BF16.gguf", "m-F16.gguf", "m-Q4_K.gguf", "m-Q4_K_M.gguf", "mmproj-F16.gguf", "README.md"]
SPLIT = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]


def resolve(name, folder):
    return resolve_model(locate(name, "gguf", folder), {}, Progress())


@pytest.mark.parametrize(
    ("quant", "chosen"),
    [(None, ["m-Q4_K_M.gguf"]), ("q4_k", ["m-Q4_K.gguf"]), ("F16", ["m-F16.gguf"]), ("Q8_0", SPLIT)],
)
def test_a_quant_picks_its_own_files(quant, chosen):
    assert gguf_files(REPO + SPLIT, quant, "owner/repo") == chosen


def test_a_missing_quant_lists_those_there_are():
    with pytest.raises(LanewrightError, match=r"has no Q2_K GGUF.*m-Q4_K_M"):
        gguf_files(REPO, "Q2_K", "owner/repo")


def test_an_embedding_models_pooling_comes_with_it_and_after_the_files_that_name_its_folder():
    names = ["1_Pooling/config.json", "config.json", "model.safetensors", "onnx/config.json"]

    assert safetensors_files(names, "owner/repo") == ["config.json", "model.safetensors", "1_Pooling/config.json"]


@pytest.mark.parametrize(
    ("module", "mode", "message"), [("Dense", "mean_tokens", "Dense module"), ("Normalize", "max_tokens", "max_tokens")]
)
def test_a_bert_that_would_give_other_vectors_is_not_converted(tmp_path, module, mode, message):
    sizes = ("num_hidden_layers", "max_position_embeddings", "hidden_size", "intermediate_size", "num_attention_heads")
    config = {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12, "type_vocab_size": 2}
    modules = [{"type": "models.Pooling", "path": "1_Pooling"}, {"type": f"models.{module}", "path": "2"}]
    (tmp_path / "config.json").write_text(json.dumps(config | dict.fromkeys(sizes, 2)))
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    (tmp_path / "model.safetensors").touch()

    with pytest.raises(LanewrightError, match=message):
        resolve(".", tmp_path)


def test_a_split_model_is_whole_or_refused(tmp_path):
    first, second = (write_gguf(tmp_path / f"m-0000{part}-of-00002.gguf") for part in (1, 2))
    model = resolve(second.name, tmp_path)
    assert model.argument == str(first)

    write_gguf(second, context=1)
    assert resolve(first.name, tmp_path).digest != model.digest

    second.unlink()
    with pytest.raises(LanewrightError, match="every part"):
        resolve(first.name, tmp_path)


def test_the_digest_is_the_files_even_if_its_date_was_kept(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    resolve(path.name, tmp_path)
    stamp = path.stat()
    os.utime(write_gguf(path, context=1), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    assert resolve(path.name, tmp_path).digest == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def test_a_header_cut_anywhere_is_a_plain_error(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", context=77)
    whole = path.read_bytes()
    assert gguf_facts(path).context == 77

    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(LanewrightError):
            gguf_facts(path)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"model_type": "gpt2"}, "and Llama-architecture"), ({"model_type": "llama", "rope_scaling": 4}, "one model")],
)
def test_another_architecture_or_a_damaged_config_is_not_converted(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").touch()

    with pytest.raises(LanewrightError, match=message):
        resolve(".", tmp_path)
    assert not list(paths.cache().rglob("*.gguf"))


def test_a_config_that_is_far_too_large_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("lanewright.models.facts.MAX_JSON_BYTES", 9)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    (tmp_path / "model.safetensors").touch()

    with pytest.raises(LanewrightError, match=r"config\.json: the file is larger than"):
        resolve(".", tmp_path)


def test_a_download_too_large_for_the_disk_is_refused(tmp_path):
    with pytest.raises(LanewrightError, match="too full for a model"):
        paths.require_space(tmp_path, 1 << 60, "a model")


class Hub(BaseHTTPRequestHandler):
    """One repository with one GGUF. It breaks off each download after `server.allowance` bytes."""

    def do_GET(self):
        hub = self.server
        if "/owner/repo" not in self.path:
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if self.path.startswith("/api/"):
            listing = {"id": "owner/repo", "sha": "a" * 40, "siblings": [{"rfilename": name} for name in REPO]}
            return self.reply(200, json.dumps(listing).encode(), {})
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        headers = {"ETag": f'"{hub.digest}"', "X-Repo-Commit": "a" * 40}
        return self.reply(206 if start else 200, hub.content[start:], headers, hub.allowance)

    do_HEAD = do_GET

    def reply(self, status, body, headers, allowance=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:allowance])
            self.server.sent += len(body[:allowance]) if allowance else 0

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.content = write_gguf(tmp_path / "served").read_bytes() + bytes(8000)
    server.digest, server.allowance, server.sent = hashlib.sha256(server.content).hexdigest(), 1 << 20, 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_a_broken_download_goes_on_in_the_next_command_and_then_needs_no_network(bench, hub):
    lane = bench.scripted_lane(model="owner/repo:Q4_K_M")
    hub.allowance = 1000
    broken = bench.run("canary", lane)
    assert broken.returncode == 2
    assert "goes on where it stopped" in broken.stderr

    assert bench.canary(lane)["baseline"]["model"]["digest"] == f"sha256:{hub.digest}"
    assert hub.sent == len(hub.content)

    hub.shutdown()
    hub.server_close()
    assert bench.canary(lane)["verdict"] == "pass"
    offline = bench.run("canary", lane, "--set", "model=owner/repo:F16")
    assert offline.returncode == 2
    assert "--set model: cannot reach the model hub" in offline.stderr


def test_a_damaged_download_is_not_kept(bench, hub):
    hub.digest = "0" * 64
    done = bench.run("canary", bench.scripted_lane(model="owner/repo"))

    assert "arrived damaged" in done.stderr
    assert not [*paths.cache().rglob("*.gguf"), *paths.cache().rglob("*.partial")]


def test_a_model_that_the_hub_lacks_names_its_line(bench, hub):
    done = bench.run("canary", bench.scripted_lane(model="owner/other"))

    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("lane.yaml:9: the hub does not give out owner/other")
