import json
import shlex
from dataclasses import replace

import pytest

from lanewright.config.load import load_lane
from lanewright.engines.flags import Option, SupportedFlags, options
from lanewright.errors import LanewrightError
from lanewright.models.resolve import Model
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import expected_launch, prepare_launch
from lanewright.servers.profile import Weights
from tests.support.workbench import write_gguf, write_script


@pytest.fixture
def launch(bench):
    def render(engine, *changes, model="owner/repo", **fields):
        path = bench.folder / bench.lane(engine=engine, model=model, **fields)
        return expected_launch(load_lane(path, changes))[0]

    return render


@pytest.mark.parametrize(("kind", "cached"), [("llama", True), ("xlm-roberta", False)])
def test_prefix_caching_is_not_implied_for_an_encoder(launch, tmp_path, kind, cached):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    (tmp_path / "model.safetensors").touch()

    assert ("--enable-prefix-caching" in launch("vllm", model=str(tmp_path)).argv(0)) == cached


@pytest.mark.parametrize(
    ("engine", "changes", "expected"),
    [
        ("llama.cpp", "max_context=1024", "--ctx-size 1024 --parallel 1 --cache-prompt"),
        ("llama.cpp", "max_context=1024 max_sequences=4", "--ctx-size 4096 --parallel 4"),
        ("llama.cpp", "max_context=1024 'args=-np 2'", "--ctx-size 2048 --cache-prompt"),
        ("llama.cpp", "max_context=1024 max_sequences=4 args=-kvu", "--ctx-size 1024 --parallel 4"),
        ("llama.cpp", "max_context=1024 max_sequences=auto", "--ctx-size 1024 --cache-prompt"),
        ("llama.cpp", "prefix_caching=false", "--no-cache-prompt"),
        ("llama.cpp", "flash_attention=no", "--flash-attn off"),
        ("llama.cpp", "flash_attention=yes build.version=6191", "8080 --flash-attn --alias"),
        ("llama.cpp", "kv_cache_dtype=q4_0", "--cache-type-k q4_0 --cache-type-v q4_0"),
        ("llama.cpp", "gpu_layers=all tensor_split=3,1.5", "--n-gpu-layers 999 --tensor-split 3,1.5"),
        ("llama.cpp", "speculation=ngram speculative_tokens=24", "--spec-draft-n-max 24 --spec-ngram-simple-size-m 24"),
        ("llama.cpp", "speculation=ngram speculative_tokens=4 build.version=8646", "-size-m 4 --spec-ngram-size-n 4"),
        ("llama.cpp", "speculation=none speculative_tokens=4", "--spec-type none --alias"),
        ("llama.cpp", "chat_template=llama3", "--no-jinja --chat-template llama3"),
        ("llama.cpp", "lora=/a,/b", "--lora /a,/b"),
        ("llama.cpp", "speculation=mtp build.version=v1.0.0", "--spec-type draft-mtp"),
        ("llama.cpp", "lora=/a,/b build.version=6191", "--lora /a --lora /b"),
        ("llama.cpp", "threads=2 'args=-t 2'", "--threads 2"),
        ("vllm", "", "serve owner/repo --host 127.0.0.1 --port 8080 --enable-prefix-caching"),
        ("vllm", "build.executable=/v/bin/python3", "-m vllm.entrypoints.openai.api_server --model owner/repo"),
        ("vllm", "prefix_caching=false sleep_mode=false", "--no-enable-prefix-caching --no-enable-sleep-mode"),
        ("vllm", "kv_cache_bytes=2GiB", "--kv-cache-memory-bytes 2147483648"),
        ("vllm", "graph_capture_sizes=4,8", "--cudagraph-capture-sizes 4 8"),
        ("llama.cpp", "adapters=/a,/b", "--lora-scaled /a:0,/b:0 --cache-ram 0"),
        ("llama.cpp", "adapters=/a,/b build.version=6191", "--lora-scaled /a 0 --lora-scaled /b 0"),
        ("vllm", "adapters.Voice=/a", "--enable-lora --lora-modules Voice=/a"),
        ("vllm", "args=--no_enable_prefix_caching", "8080 --served-model-name"),
    ],
)
def test_knobs_are_spelt_for_the_build(launch, engine, changes, expected):
    assert expected in " ".join(launch(engine, *shlex.split(changes)).argv(8080))


def test_the_speculation_knobs_share_one_flag(launch):
    argv = launch("vllm", "speculation=ngram", "lookup_window=4").argv(8080)

    assert argv.count("--speculative-config") == 1
    config = json.loads(argv[argv.index("--speculative-config") + 1])
    assert config == {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 4}


@pytest.mark.parametrize(
    ("build", "is_private"),
    [
        ({}, True),
        ({"container": {"image": "vllm"}}, True),
        ({"container": {"image": "vllm", "network": "shared"}}, False),
        ({"launcher": {"start": "docker run --env={env_names} -p {port}:{port} vllm {args}", "stop": "true"}}, False),
        ({"launcher": {"start": "ssh -L {port}:127.0.0.1:{port} box vllm serve {args}", "stop": "true"}}, True),
        ({"launcher": {"start": "ssh box vllm serve {args} --host 0.0.0.0 --port {port}", "stop": "true"}}, False),
    ],
)
def test_dev_mode_is_on_only_for_a_proof_that_needs_it_where_no_one_else_can_reach_it(launch, build, is_private):
    def has_dev_mode(knob, value, to_prove):
        found = replace(launch("vllm", f"{knob}={value}", build=build), to_prove=[knob] * to_prove)
        return "VLLM_SERVER_DEV_MODE" in found.env

    assert has_dev_mode("attention_backend", "FLASHINFER", to_prove=True) == is_private
    assert not has_dev_mode("attention_backend", "FLASHINFER", to_prove=False)
    assert not has_dev_mode("max_sequences", 4, to_prove=True)


def test_a_twin_does_not_inherit_settings_from_the_shell(launch, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "64")
    env = launch("llama.cpp", "env.LLAMA_ARG_THREADS=2").command(8080).env

    assert [name for name in env if name.startswith("LLAMA_ARG_")] == ["LLAMA_ARG_THREADS"]


@pytest.mark.parametrize(
    ("engine", "changes", "words"),
    [
        ("llama.cpp", "max_context=1024 'args=-c 512'", "-c in args contradicts the knob max_context"),
        ("llama.cpp", "kv_cache_dtype=q8_0 'args=--cache_type_v f16'", "contradicts"),
        ("llama.cpp", "prefix_caching=true args=--no-cache-prompt", "contradicts"),
        ("vllm", "max_context=1024 args=--max_model_len=512", "contradicts"),
        ("vllm", "speculation=none args=--speculative-config.method=ngram", "contradicts"),
        ("vllm", """graph_capture_sizes=4 'args=-cc {\\"cudagraph_capture_sizes\\":[8]}'""", "contradicts"),
        ("vllm", "'args=--host 0.0.0.0'", "loopback"),
        ("llama.cpp", "'args=-m other.gguf'", "name the model"),
        ("llama.cpp", "speculative_tokens=4", "means nothing without speculation"),
        ("llama.cpp", "idle_sleep_seconds=5 build.version=6191", "needs --sleep-idle-seconds"),
        ("llama.cpp", "prefix_caching=false build.version=6191", "needs --no-cache-prompt"),
        ("llama.cpp", "speculation=mtp build.version=8646", "needs --spec-type draft-mtp"),
        ("vllm", "mamba_cache_mode=align build.version=0.35.0", "needs --mamba-cache-mode"),
    ],
)
def test_what_cannot_take_effect_is_refused(launch, engine, changes, words):
    with pytest.raises(LanewrightError, match=words):
        launch(engine, *shlex.split(changes))


@pytest.mark.parametrize(
    ("engine", "risky", "mended", "words"),
    [
        ("llama.cpp", "kv_cache_dtype=q8_0 flash_attention=off", "flash_attention=on", "needs flash attention"),
        ("llama.cpp", "'args=-ctv q8_0 -fa off'", "args=-ctk q8_0 -fa off", "needs flash attention"),
        ("llama.cpp", "kv_cache_dtype=q8_0 build.version=6191", "flash_attention=on", "needs flash attention"),
        ("llama.cpp", "model=m.gguf max_context=4097", "max_context=4096", "beyond the model's 4096"),
        ("vllm", "model=dense max_context=4097", "max_context=4096", "beyond the model's 4096"),
        ("vllm", "speculation=ngram speculative_tokens=5 graph_capture_sizes=1,2,4", "speculative_tokens=3", "= 6"),
        ("vllm", "mamba_cache_mode=align prefix_caching=off", "prefix_caching=on", "needs prefix_caching"),
        ("vllm", "mamba_cache_mode=align model=dense", "model=hybrid", "dense model"),
    ],
)
def test_known_hazards_are_warned_of(launch, tmp_path, engine, risky, mended, words):
    write_gguf(tmp_path / "m.gguf", context=4096)
    for name, layers in (("dense", "full_attention"), ("hybrid", "linear_attention")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").touch()
        config = {"text_config": {"max_position_embeddings": 4096, "layer_types": [layers]}}
        (tmp_path / name / "config.json").write_text(json.dumps(config))

    [warning] = launch(engine, *shlex.split(risky)).known_issues()
    assert words in warning
    assert launch(engine, *shlex.split(risky), mended).known_issues() == []


@pytest.mark.parametrize(
    "start", ["ssh {host} vllm serve {model} --port {port} {args}", "sh -c 'vllm serve {model} --port {port} {args}'"]
)
def test_words_stay_words_through_a_launchers_shell(launch, start):
    fields = {"build": {"launcher": {"start": start, "stop": "true"}}, "twin": {"host": "box"}}
    argv = launch("vllm", model="/my models/a", args=["--x", "$(date); {port}"], **fields).argv(7)

    remote = shlex.split(shlex.split(argv[-1])[-1] if argv[0] == "ssh" else argv[-1])
    assert remote[:5] == ["vllm", "serve", "/my models/a", "--port", "7"]
    assert remote[remote.index("--x") + 1] == "$(date); {port}"


def test_a_container_gets_the_model_as_one_word(launch, tmp_path):
    model = write_gguf(tmp_path / "my model.gguf")
    launcher = {"start": "docker run -v {model}:/m.gguf -p {port}:8080 image -m /m.gguf {args}", "stop": "rm {port}"}
    command = launch("llama.cpp", model=model.name, build={"launcher": launcher}).command(7)

    assert command.argv[:10] == [*f"docker|run|-v|{model}:/m.gguf|-p|7:8080|image|-m|/m.gguf|--cache-prompt".split("|")]
    assert command.stop == "rm 7"


def test_a_docker_that_is_not_running_is_named_before_any_twin_boots(launch, tmp_path):
    down = write_script(tmp_path / "down", "echo 'Cannot connect to the Docker daemon. Is it running?'; exit 1")
    lane = launch("vllm", build={"launcher": {"start": f"{down} {{port}} {{args}}", "stop": "true"}}).lane

    with pytest.raises(LanewrightError, match=r"Docker is not running.*remove the lane's `build:`"):
        prepare_launch(lane, Progress())


@pytest.mark.parametrize(
    ("engine", "kind", "hint"), [("vllm", "q8_0", "'auto', 'fp8'"), ("llama.cpp", "fp8", "'f16', 'q8_0'")]
)
def test_the_other_engines_cache_type_gets_this_ones(launch, engine, kind, hint):
    with pytest.raises(LanewrightError, match=f"the usual ones are {hint}"):
        launch(engine, f"kv_cache_dtype={kind}")


def test_the_lane_as_a_whole_is_placed_at_its_first_setting(tmp_path):
    (tmp_path / "a.yaml").write_text("# imported\n\nname: a\nengine: vllm\nmodel: a/b\n")

    assert load_lane(tmp_path / "a.yaml").where().endswith("a.yaml:3")


def test_lora_on_vllm_points_at_adapters(launch):
    with pytest.raises(LanewrightError, match="did you mean 'adapters'"):
        launch("vllm", "lora.voice=/a")


def test_a_launcher_can_pass_the_environment_on(launch):
    def argv(start):
        fields = {"build": {"launcher": {"start": start, "stop": "true"}}, "env": {"A": "b c", "D": "e"}}
        return launch("llama.cpp", **fields).argv(7)

    assert argv("docker run --env={env_names} -p {port} {args}")[2:5] == ["--env=A", "--env=D", "-p"]
    assert shlex.split(argv("ssh box env {env} server {port} {args}")[-1])[-1].startswith("env 'A=b c' D=e server 7")
    assert argv("sh -c 'docker run --env={env_names} -p {port} {args}'")[2].startswith(
        "docker run --env=A --env=D -p 7"
    )


def test_a_model_that_a_launcher_fetches_is_the_same_by_name(launch):
    local = replace(launch("vllm"), model=Model("/cache/m", "sha256:ab"))
    launcher = {"launcher": {"start": "docker run {port} {args}", "stop": "true"}}

    def same(*launches):
        return Weights.is_same_as_declared(*map(Weights.of_lane, launches))

    assert same(local, launch("vllm", build=launcher))
    assert not same(local, launch("vllm", model="owner/other", build=launcher))
    assert not same(launch("llama.cpp"), launch("llama.cpp", "lora=/a"))


def test_options_are_split_as_the_engines_split_them():
    assert options(["--a_b=1", "-n", "-1", "--c", "x", "y", "--d"]) == [
        Option("--a-b", ("1",), 0),
        Option("-n", ("-1",), 1),
        Option("--c", ("x", "y"), 3),
        Option("--d", (), 6),
    ]


def test_help_gives_flags_and_their_choices():
    dialect = SupportedFlags.from_help(
        "--port PORT   where\n"
        "-fa,   --flash-attn [on|off|auto]   kernel\n"
        "-ts,   --tensor-split N0,N1,N2,...   shares\n"
        "--draft-max N    the argument has been removed.\n"
        "  --kv-cache-dtype {auto,fp8}\n"
        "  --size SIZE, -tp SIZE\n"
        "                        --only-mentioned here\n"
    )

    assert set(dialect.listed) == set("--port -fa --flash-attn -ts --tensor-split --kv-cache-dtype --size -tp".split())
    assert dialect.offers("--flash-attn", "off")
    assert dialect.refuses("--kv-cache-dtype", "nvfp4")
    assert not dialect.refuses("--tensor-split", "3,1")
    assert SupportedFlags.from_help("command not found") is None
