import contextlib
import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane
from lanewright.servers.launch.prepare import expected_launch


@pytest.fixture
def launch(tmp_path):
    """Import, save, and load again, as a user would."""

    def imported(text, service=None):
        (tmp_path / "lane.yaml").write_text(import_lane(text, "start", tmp_path, service).as_yaml())
        return expected_launch(load_lane(tmp_path / "lane.yaml"))[0]

    return imported


@pytest.mark.parametrize(
    ("flags", "knobs", "args"),
    [
        ("--max_model_len=32k -tp 2", {"max_context": 32000, "tensor_parallel": 2}, ""),
        ("--max-model-len 32K --no-enable-prefix-caching", {"max_context": 32768, "prefix_caching": False}, ""),
        ("--max-model-len -1 --dtype=half", {}, "--max-model-len -1 --dtype=half"),
        ("--gpu-memory-utilization 0.90 --host 0.0.0.0 --port 1", {"memory_utilization": 0.9}, ""),
        (
            """--speculative-config '{"method": "ngram", "num_speculative_tokens": 5}'""",
            {"speculation": "ngram", "speculative_tokens": 5},
            "",
        ),
        ("--speculative-config.method mtp", {"speculation": "mtp"}, ""),
        (
            """-sc '{"method": "ngram", "odd": "$1"}'""",
            {"speculation": "ngram", "speculative_options": {"odd": "$1"}},
            "",
        ),
        ("--enable-lora --lora-modules A=/a b=/b", {"adapters": {"A": "/a", "b": "/b"}}, ""),
        ("--cudagraph-capture-sizes 1 2 --enforce-eager", {}, "--cudagraph-capture-sizes 1 2 --enforce-eager"),
        ("--served-model-name one two", {}, "--served-model-name one two"),
    ],
)
def test_vllm_flags_become_knobs_or_stay_as_written(launch, flags, knobs, args):
    lane = launch(f"vllm serve owner/repo {flags}").lane

    assert (lane.model, lane.knobs, list(lane.args)) == ("owner/repo", knobs, shlex.split(args))


@pytest.mark.parametrize(
    ("flags", "knobs", "args"),
    [
        ("-c 8192 -np 2 -ngl 99", {"max_context": 4096, "max_sequences": 2, "gpu_layers": 99}, ""),
        ("-c 8192 -np 2 -kvu", {"max_context": 8192, "max_sequences": 2}, "-kvu"),
        ("-c 2048", {"max_context": 2048, "max_sequences": "auto"}, ""),
        ("-c 2048 -np -1 -cram 0", {"max_context": 2048, "max_sequences": "auto", "host_cache_mib": 0}, ""),
        ("-c 1000 -np 3", {"max_sequences": 3}, "-c 1000"),
        ("-c 0 -ngl -1 -fa auto", {}, "-c 0 -ngl -1 -fa auto"),
        ("-fa -ctk q8_0 -ctv q8_0", {"kv_cache_dtype": "q8_0", "flash_attention": True}, ""),
        ("-fa off -ctk q8_0", {"flash_attention": False, "kv_cache_dtype": "q8_0/f16"}, ""),
        ("-md d.gguf --draft-max 8", {"speculation": "draft", "speculative_tokens": 8}, ""),
        ("--lora a --lora b --chat-template llama3", {}, "--lora a --lora b --chat-template llama3"),
        ("-ts 3,1 --jinja --temp 0.60", {"tensor_split": [3, 1]}, "--jinja --temp 0.60"),
    ],
)
def test_llamacpp_flags_become_knobs_or_stay_as_written(launch, flags, knobs, args):
    lane = launch(f"./bin/llama-server -m m.gguf {flags}").lane

    assert {name: value for name, value in lane.knobs.items() if name != "draft_model"} == knobs
    assert (lane.build.executable, list(lane.args)) == ("./bin/llama-server", shlex.split(args))


SCRIPT = """\
#!/bin/bash
# it's the big one
set -e
SIZE=4096
export OMP_NUM_THREADS=8
cd /srv && CUDA_VISIBLE_DEVICES=1 nohup /v/bin/python3 -m vllm.entrypoints.openai.api_server \\
  --model "owner/repo" --served-model-name chat \\
  --max-model-len $SIZE --seed "${SEED:-7}" > log 2>&1 &   # in the background
"""


@pytest.mark.parametrize("text", [SCRIPT, SCRIPT.replace("\n", "\r\n"), SCRIPT.replace("\\\n", "\\ \n")])
def test_a_start_script(launch, text):
    lane = launch(text).lane

    assert (lane.name, lane.knobs, lane.args) == ("chat", {"max_context": 4096}, ("--seed", "7"))
    assert lane.env == {"OMP_NUM_THREADS": "8", "CUDA_VISIBLE_DEVICES": "1"}
    assert lane.build.executable == "/v/bin/python3"


@pytest.mark.parametrize(
    "text",
    [
        'OPTS="--max-model-len 512 -tp 2"\nvllm serve a/b --port 1 $OPTS "$@"',
        "vllm serve --port 1 a/b ${SURELY_NOT_SET:---max-model-len 512} -tp 2",
        "EXTRA=\nvllm serve a/b $EXTRA --max-model-len 512 -tp 2 < /dev/null",
        ': "${N:=512}"\nM=${SURELY_NOT_SET:-a/${B:-b}}\nvllm serve $M --max-model-len $N ${N:+-tp} 2',
        "cat <<EOF\nBob's server\nEOF\nvllm serve a/b --max-model-len 512 -tp 2",
        "vllm serve a/b \\\n  --max-model-len 512 `# enough` \\\n  -tp 2",
        "```\n(venv) me@box:~/llm$ vllm serve a/b --max-model-len 512 -tp 2\n```",
        "sudo -u llm /usr/bin/env /v/python3 /v/vllm serve a/b --max-model-len 512 -tp 2",
        "bash -lc 'cd /srv && exec vllm serve a/b --max-model-len 512 -tp 2'",
        """vllm serve a/b --max-model-len 512 -tp 2\ncurl -d '\n{"a": 1}' localhost""",
        "  services:\n    a: {image: vllm, command: a/b --max-model-len 512 -tp 2}\n    b: {command: echo it's}",
        "\x1b[32mvllm\x1b[0m serve a/b --max-model-len 512 -tp 2",
        "uv run vllm serve a/b --max-model-len 512 -tp 2",
        "[Service]\nExecStart=/v/vllm serve a/b --max-model-len 512 -tp 2",
        "services: {a: {image: vllm, command: 'a/b --port 1 ${NONE:---max-model-len 512} $NONE -tp 2'}}",
        "services: {a: {image: x, environment: {N: 512}, command: [sh, -c, vllm serve a/b --max-model-len $$N -tp 2]}}",
    ],
)
def test_flags_are_found_however_they_reach_the_engine(launch, text):
    lane = launch(text).lane

    assert (lane.model, lane.knobs, lane.args) == ("a/b", {"max_context": 512, "tensor_parallel": 2}, ())


def test_what_a_lane_cannot_say_is_noted(launch, tmp_path):
    script = "cd /srv\n. v/activate\nexport A=1 B=~/b:$SURELY_NOT_SET\nA=2\nllama-server -hf a/b -hff c-Q8_0.gguf"
    lane = launch(script).lane

    assert (lane.model, lane.env) == ("a/b:c-Q8_0", {"A": "2", "B": f"{Path.home()}/b:"})
    assert (tmp_path / "lane.yaml").read_text().startswith("# relative paths start in /srv")
    assert "# the script reads v/activate" in (tmp_path / "lane.yaml").read_text()


UNIT = """\
[Unit]
Description=Bob's server
[Service]
ExecStart=/old/llama-server -m old.gguf
ExecStart=
ExecStart = -/bin/sh -c 'exec %h/llama-server -m ${MODEL} \\
# -c 99 \\
    -c $SIZE'
; it's the big one
Environment="SIZE=1024" "GREETING=a b"
EnvironmentFile=-FOLDER/llm.env
EnvironmentFile=FOLDER/lost.env
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_unit_is_read_by_systemds_rules_and_not_a_shells(launch, tmp_path, ending):
    (tmp_path / "llm.env").write_text("MODEL='m.gguf'\nSIZE=2048\n".replace("\n", ending))
    lane = launch(UNIT.replace("FOLDER", str(tmp_path)).replace("\n", ending)).lane

    assert (lane.model, lane.knobs, lane.args) == ("m.gguf", {"max_context": 2048, "max_sequences": "auto"}, ())
    assert (lane.env["GREETING"], lane.build.executable) == ("a b", f"{Path.home()}/llama-server")
    assert "lost.env, which cannot be read here" in (tmp_path / "lane.yaml").read_text()


def test_flags_that_a_lost_backslash_cut_off_are_noted(tmp_path):
    assert "line 2 starts with a flag" in import_lane("vllm serve a/b\n  -tp 2", "start", tmp_path).as_yaml()


def test_composes_variables_come_from_the_environment_then_dot_env(tmp_path, monkeypatch):
    monkeypatch.setenv("SIZE", "512")
    (tmp_path / ".env").write_text("OWNER=a\nMODEL=${OWNER}/b # chat\nSIZE=1024\n", encoding="utf-16")
    text = "services: {a: {image: vllm, command: '$MODEL --max-model-len $SIZE $SURELY_NOT_SET'}}"
    imported = import_lane(text, "compose.yaml", tmp_path)

    assert (imported.lane["model"], imported.lane["knobs"]) == ("a/b", {"max_context": 512})
    assert "$SURELY_NOT_SET is not set here or in .env" in imported.as_yaml()


def test_settings_and_the_key_in_a_containers_env_file_are_seen(tmp_path):
    (tmp_path / "e").write_text(
        "LLAMA_ARG_MODEL=/m.gguf\nLLAMA_ARG_THREADS=3\nLLAMA_API_KEY=sesame\nDB_PASSWORD=sesame"
    )
    text = "services: {a: {image: llama.cpp, env_file: [e, {path: gone, required: false}]}}"
    lane = import_lane(text, "compose.yaml", tmp_path).lane

    assert (lane["model"], lane["knobs"]) == ("/m.gguf", {"threads": 3})
    assert lane["env"] == {"LLAMA_API_KEY": "${LLAMA_API_KEY}", "DB_PASSWORD": "${DB_PASSWORD}"}
    assert lane["env_file"] == [str(tmp_path / "e")]


def test_docker_run_keeps_its_mounts_and_gpus_but_not_productions_name_or_port(launch):
    imported = launch(
        """docker run -dit --restart=always --name llm -p8000:8000 --gpus '"device=0,1"' --ipc=host
        -v /hf:/hf -e A=b -e PASSED vllm/vllm-openai:v1 owner/repo --max-num-seqs 4""".replace("\n", "")
    )

    assert imported.lane.build.container.model_dump(exclude_defaults=True) == {
        "image": "vllm/vllm-openai:v1",
        "mounts": ("/hf:/hf",),
        "gpus": "0,1",
        "options": ("--ipc", "host", "--env", "PASSED"),
    }
    assert (imported.lane.env, imported.lane.knobs) == ({"A": "b"}, {"max_sequences": 4})


COMPOSE = """\
name: stack
services:
  db: {image: postgres}
  llm:
    image: ghcr.io/ggml-org/llama.cpp:${TAG}
    command: >
      -m /models/m.gguf --ctx-size ${SIZE:-2048}
      --parallel 2
    environment:
      LLAMA_ARG_N_GPU_LAYERS: 99
      LLAMA_ARG_N_PARALLEL: 8
      LLAMA_ARG_PORT: 80
      Price: 5$$
      HF_TOKEN: ${UNSET_TOKEN}
    volumes: ["./models:/models:ro", "cache:/cache"]
    ports: ["80:80"]
    oom_score_adj: 5
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]
  other:
    image: mine
    network_mode: host
    entrypoint: [bash, -c]
    command: ["pip install x && vllm serve owner/repo --seed 1"]
volumes:
  cache:
"""


def test_a_compose_service(launch, tmp_path):
    (tmp_path / ".env").write_text("TAG='server-cuda'  # pinned\r\n")
    imported = launch(COMPOSE, "llm")

    assert imported.lane.knobs == {"max_context": 1024, "max_sequences": 2, "gpu_layers": 99}
    assert imported.lane.env == {"Price": "5$", "HF_TOKEN": ""}
    assert (f"--volume {tmp_path}/models:/models:ro --volume stack_cache:/cache --gpus device=1 ") in " ".join(
        imported.argv(7)
    )
    assert (
        "--publish 127.0.0.1:7:7 ghcr.io/ggml-org/llama.cpp:server-cuda --model /models/m.gguf --host 0.0.0.0 --port 7 "
        "--ctx-size 2048"
    ) in " ".join(imported.argv(7))
    notes = (tmp_path / "lane.yaml").read_text()
    assert "# the service's `oom_score_adj` was not carried over" in notes
    assert f"remove build: and set model: {tmp_path}/models/m.gguf\n# a twin needs a free GPU" in notes


def test_a_service_that_starts_through_a_shell_on_the_hosts_network(launch):
    command = shlex.join(launch(COMPOSE, "other").argv(7))

    assert "--network host" in command and "--publish" not in command
    assert """--entrypoint bash mine -c 'pip install x && vllm serve "$@"' -- owner/repo --host 127.0.0.1""" in command
    assert command.endswith("--seed 1")


def test_secrets_are_not_printed(tmp_path):
    line = (
        "HF_TOKEN=open-sesame A_KEY=${A_KEY:-shut-sesame} vllm serve a/b --api-key close-sesame --hf-token ajar-sesame"
    )
    text = import_lane(line, "start", tmp_path).as_yaml()

    assert "sesame" not in text
    assert "VLLM_API_KEY: ${VLLM_API_KEY}" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "start: nothing here starts"),
        ("\nvllm serve 'a/b", "start:2: a quote is left open"),
        ("\n\nllama-server -c 1", "start:3: it names no model"),
        ("vllm serve $SURELY_NOT_SET", "start:1: $SURELY_NOT_SET is not set"),
        ("\nvllm serve $(ls -d /m/* | head -1)", "start:2: a value comes from `ls`, which import does not run"),
        ("vllm serve a/b -tp 2 \u2013max-model-len 9", "which a word processor"),
        ("services: {a: {image: 'vllm:${SURELY_NOT_SET:?needed}', command: a/b}}", "$SURELY_NOT_SET is not set"),
        ("services: {a: {image: vllm, command: $SURELY_NOT_SET}}", "names no model; $SURELY_NOT_SET is not set"),
        pytest.param("A=vllm\n" + "A=$A$A\n" * 60, "variables expand to more than", id="doubling"),
        pytest.param("vllm;" * 2001, "more than 2,000 commands", id="long"),
        ("llama-server --models-dir /models", "llama.cpp's router, and no model can be read here in /models"),
        ("docker run --gpus all", "start:1: this `docker run` names no image"),
        ("services:\n  a: [1]", "start:2: this is not a compose service"),
        ("services: {a: {image: vllm, command: a/b, environment: {A: [b]}}}", "this is not a compose service"),
        (COMPOSE, "choose one with --service: llm, other"),
    ],
)
def test_bad_input_is_named(launch, text, message):
    with pytest.raises(LanewrightError) as caught:
        launch(text)

    assert message in str(caught.value)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([SCRIPT, COMPOSE, UNIT]),
    st.integers(0, 600),
    st.integers(0, 9),
    st.text("-:[]{}$'\"#=\\ \n;a0", max_size=5),
)
def test_any_damage_gives_a_lane_or_a_plain_error(launch, text, start, length, junk):
    with contextlib.suppress(LanewrightError):
        damaged = text[:start] + junk + text[start + length :]
        assert launch(damaged.replace("${TAG}", "x"), "llm" if text is COMPOSE else None).lane.model


def test_an_imported_lane_can_be_canaried(bench):
    bench.scripted_lane()
    (bench.folder / "server").rename(bench.folder / "llama-server")
    (bench.folder / "start.sh").write_text("./llama-server -m model.gguf -c 1024 --port 80\n", encoding="utf-16")
    (bench.folder / "new.yaml").write_text(bench.run("import", "start.sh").stdout + "gate: {slowdown: 9}\n")

    assert bench.canary("new.yaml", "threads=1")["verdict"] == "pass"
