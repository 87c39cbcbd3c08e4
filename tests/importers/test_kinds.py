"""Each kind of deployment file, from the file to the command that its twin would run."""

import contextlib
import json
import shlex

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from lanewright.cli.main import app
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane, import_lanes
from lanewright.servers.launch.prepare import expected_launch
from tests.support.workbench import write_script

SWAP = """\
globalTTL: 90
apiKeys: [open-sesame]
macros:
  size: 2048
  base: |
    # the build of last week
    /opt/bin/llama-server-b7000 --port ${PORT}
    -ngl 99 -c ${size} -np 1
models:
  "writer:q4":
    macros: {size: 512}
    aliases: [default, {id: prose}]
    env: ["CUDA_VISIBLE_DEVICES=1"]
    filters: {stripParams: temperature}
    cmd: |
      ${base} \\
      -m "${env.HOME}/my models/${MODEL_ID}.gguf"
      -ngl 20 --chat-template-kwargs '{"price": "$5"}'
  boxed:
    ttl: 0
    cmd: docker run --rm --name ${MODEL_ID} -p ${PORT}:8000 vllm/vllm-openai:v1 a/b --served-model-name b
  speech:
    cmd: whisper-server --port ${PORT}
groups:
  always: {swap: false, members: [boxed]}
"""
PRESETS = """\
version = 1
[*]
c = 4096 ; for all
np = 1
jinja = true
mlock = false

[ writer ]
model = /m/writer.gguf
ctx-size = 512
no-mmap = true
kvo = off
LLAMA_ARG_THREADS = 3
alias = prose
stop-timeout = 5

[owner/repo:Q8_0]
temp = 0.2
"""
CONFIG = """\
model: a/b
port: 9
max_model_len: 512
tensor-parallel-size: 4
enable-prefix-caching: false
trust-remote-code: false
enforce-eager: yes
served-model-name: [one, two]
speculative-config: {method: ngram, num_speculative_tokens: 3}
"""
MANIFESTS = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: llm}
data:
  LENGTH: "512"
  more.yaml: |
    max-num-seqs: 4
---
# nothing here
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: writer}
spec:
  template:
    spec:
      initContainers: [{name: fetch, image: vllm/vllm-openai:v1, command: [hf, download]}]
      containers:
        - {name: proxy, image: nginx}
        - name: engine
          image: vllm/vllm-openai:v1
          args: ["--model=$(MODEL)", --max-model-len, $(LENGTH), --config, /etc/llm/more.yaml]
          env:
            - {name: MODEL, value: a/b}
            - {name: LENGTH, valueFrom: {configMapKeyRef: {name: llm, key: LENGTH}}}
            - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          resources: {limits: {nvidia.com/gpu: 2, cpu: 1500m, memory: 2Gi}}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: hub, mountPath: /hub, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: llm, mountPath: /etc/llm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
        - {name: hub, hostPath: {path: /srv/hub}}
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: llm, configMap: {name: llm}}
---
apiVersion: v1
kind: Pod
metadata: {name: small}
spec:
  containers:
    - name: engine
      image: mine
      env: [{name: SIZE, value: "256"}]
      command: [sh, -c]
      args:
        - |
          pip install x
          exec python3 -m sglang.launch_server --model-path c/d --context-length ${SIZE}
"""
VALUES = """\
servingEngineSpec:
  vllmApiKey: open-sesame
  modelSpec:
    - name: writer
      repository: vllm/vllm-openai
      tag: v1
      modelURL: a/b
      requestGPU: 2
      hf_token: hf_sesame
      enableTool: true
      toolCallParser: hermes
      raySpec: {headNode: {}}
      env: [{name: A, value: b}]
      vllmConfig: {maxModelLen: 512, tensorParallelSize: 2, enableChunkedPrefill: false, extraArgs: [--seed=3]}
"""
UNIT = """\
[Unit]
Description=The writer
[Service]
User=llm
Restart=always
AllowedCPUs=0-7
MemoryMax=20G
ExecStartPre=/usr/bin/nvidia-smi -pl 250
WorkingDirectory=/srv
Environment="MORE=-c 512 -np 1"
ExecStart=/opt/llama-server -m m.gguf -ot blk\\.(1|2)\\.ffn=CPU $MORE
"""
MODELFILE = "# terse\nFROM writer:8b\nPARAMETER num_thread 3\nparameter temperature 0.2\n"
OLLAMA = """\
services:
  ui: {image: "ghcr.io/open-webui/open-webui:ollama"}
  llm:
    image: ollama/ollama:0.24.0
    environment: [OLLAMA_HOST=0.0.0.0, OLLAMA_NUM_PARALLEL=2, OLLAMA_ORIGINS=*]
    entrypoint: [sh, -c, "ollama serve & sleep 5; ollama pull ${NO_SUCH:-writer:8b}; wait"]
  fetch: {image: ollama/ollama, entrypoint: [sh, -c, ollama pull embedder]}
"""
DOCKERFILE = """\
ARG TAG=v1
FROM vllm/vllm-openai:${TAG}
ARG LENGTH=512
ENV LENGTH=$LENGTH \\
    PATH=/x:$PATH
WORKDIR /app
COPY run.sh .
ENTRYPOINT ["./run.sh"]
"""


@pytest.fixture
def read(tmp_path):
    """Save a file and import it. Returns the lane's data, and its notes as one text."""
    write_script(tmp_path / "bin" / "docker", "exit 1")
    write_script(tmp_path / "bin" / "docker-compose", "exit 1")

    def imported(text, service=None, name="source", **options):
        (tmp_path / name).write_text(text)
        result = import_lane(text, name, tmp_path, service, tmp_path / name, **options)
        (tmp_path / "lane.yaml").write_text(result.as_yaml())
        assert "sesame" not in result.as_yaml()
        return result.lane, " ".join(result.notes)

    return imported


@pytest.fixture
def command(tmp_path):
    return lambda: shlex.join(expected_launch(load_lane(tmp_path / "lane.yaml"))[0].argv(7))


def test_a_llama_swap_model_keeps_its_names_its_idle_time_and_its_turns(read, command, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    lane, notes = read(SWAP, "writer:q4")

    assert lane["model"] == "/home/me/my models/writer:q4.gguf"
    assert lane["knobs"] == {"max_context": 512, "max_sequences": 1, "gpu_layers": 20}
    assert lane["serve"] == {"aliases": ["writer:q4", "default", "prose"], "group": "swap", "idle_timeout": 90}
    assert (lane["env"], lane["imported"]["service"]) == ({"CUDA_VISIBLE_DEVICES": "1"}, "writer:q4")
    assert command().startswith("/opt/bin/llama-server-b7000 ") and """'{"price": "$5"}'""" in command()
    assert all(text in notes for text in ("`filters`", "`apiKeys`", "-ngl 99 was left out"))


def test_llama_swap_with_a_container_and_with_windows_paths(read):
    boxed, _ = read(SWAP, "boxed")
    windows, _ = read(
        'models:\n  a:\n    cmd: >\n      "C:\\Program Files\\llama-server.exe"\n      -m D:\\new\\a.gguf\n'
    )

    assert (boxed["name"], boxed["args"], boxed.get("serve")) == ("boxed", ["--served-model-name", "b"], None)
    assert (windows["model"], windows["build"]["executable"]) == (
        "D:\\new\\a.gguf",
        "C:\\Program Files\\llama-server.exe",
    )


def test_a_preset_adds_to_the_shared_section(read):
    lane, notes = read(PRESETS, "writer")

    assert lane["knobs"] == {"max_context": 512, "max_sequences": 1, "threads": 3}
    assert (lane["args"], lane["serve"]) == (["--jinja", "--no-mmap", "--no-kv-offload"], {"aliases": ["prose"]})
    assert "stop-timeout" in notes
    assert read(PRESETS, "owner/repo:Q8_0")[0]["model"] == "owner/repo:Q8_0"


def test_a_routers_own_flags_outrank_its_presets_and_its_folder_is_listed(tmp_path):
    (tmp_path / "p.ini").write_text(PRESETS + "[eyes]\nc = 256\n")
    for file in ("plain.gguf", "eyes/a-00001-of-00002.gguf", "eyes/a-00002-of-00002.gguf", "eyes/mmproj.gguf"):
        (tmp_path / "m" / file).parent.mkdir(exist_ok=True)
        (tmp_path / "m" / file).touch()

    lanes = import_lanes("llama serve --models-preset p.ini --models-dir m --models-max 1 -t 8", "x", tmp_path, None)

    assert list(lanes) == ["writer", "owner/repo:Q8_0", "eyes", "plain"]
    assert {each.lane["knobs"]["threads"] for each in lanes.values()} == {8}
    eyes = lanes["eyes"].lane
    assert (eyes["model"], eyes["knobs"]["max_context"]) == (f"{tmp_path}/m/eyes/a-00001-of-00002.gguf", 256)
    assert f"{tmp_path}/m/eyes/mmproj.gguf" in eyes["knobs"].values() and eyes["serve"] == {"group": "swap"}


@pytest.mark.parametrize(
    ("text", "model", "cards"),
    [
        (CONFIG, "a/b", 4),
        (f"```yaml\n---\n{CONFIG}```\n", "a/b", 4),
        ("vllm serve c/d --config c.yaml -tp 2", "c/d", 2),
        ("services: {a: {image: vllm, volumes: ['.:/etc/v'], command: --config /etc/v/c.yaml}}", "a/b", 4),
    ],
)
def test_vllms_config_file_by_itself_and_under_a_command(read, tmp_path, text, model, cards):
    (tmp_path / "c.yaml").write_text(CONFIG)
    lane, _ = read(text)

    knobs = {"max_context": 512, "tensor_parallel": cards, "prefix_caching": False}
    assert lane["knobs"] == knobs | {"speculation": "ngram", "speculative_tokens": 3}
    assert (lane["model"], lane["args"]) == (model, ["--enforce-eager", "--served-model-name", "one", "two"])


def test_a_workload_among_other_manifests(read, command):
    lane, notes = read(MANIFESTS, "writer")

    assert (lane["model"], lane["knobs"]) == ("a/b", {"max_context": 512, "max_sequences": 4})
    assert lane["build"]["container"] == {
        "image": "vllm/vllm-openai:v1",
        "mounts": ["/srv/hub:/hub:ro"],
        "gpus": "0,1",
        "options": ["--cpus", "1.5", "--memory", "2048m", "--shm-size", "1024m"],
    }
    assert all(text in notes for text in ("HF_TOKEN comes from hub", "POD_IP", "volume data", "`initContainers`"))
    assert "--max-model-len 512" in command()


def test_a_pod_that_starts_through_a_script(read, command):
    lane, _ = read(MANIFESTS, "small")

    assert (lane["engine"], lane["knobs"]) == ("sglang", {"max_context": 256})
    assert """'pip install x\nexec python3 -m sglang.launch_server "$@"\n' -- --model-path c/d""" in command()


def test_the_production_stacks_values(read, command):
    lane, notes = read(VALUES)

    assert lane["knobs"] == {"max_context": 512, "tensor_parallel": 2, "prefix_caching": False}
    assert "--enable-auto-tool-choice --tool-call-parser hermes --no-enable-chunked-prefill --seed=3" in command()
    assert (lane["build"]["container"]["gpus"], set(lane["env"])) == ("0,1", {"A", "HF_TOKEN", "VLLM_API_KEY"})
    assert "`raySpec` was not carried over" in notes


def test_a_units_limits_and_its_drop_ins(read, tmp_path):
    (tmp_path / "llm.service.d").mkdir()
    (tmp_path / "llm.service.d" / "more.conf").write_text("[Service]\nMemoryMax=30G\n")
    lane, notes = read(UNIT, name="llm.service")

    assert (lane["model"], lane["args"]) == ("/srv/m.gguf", ["-ot", r"blk\.(1|2)\.ffn=CPU"])
    assert lane["knobs"] == {"max_context": 512, "max_sequences": 1}
    assert all(text in notes for text in ("AllowedCPUs=0-7, MemoryMax=30G", "ExecStartPre", "sudo systemctl stop llm"))
    assert "Restart" not in notes


@pytest.mark.parametrize(
    "text",
    [
        "[Service]\nEnvironment=N=512\nExecStart=HERE/run.sh a/b",
        "[Container]\nImage=docker.io/vllm/vllm-openai\nExec=a/b --max-model-len 512\nPublishPort=1:1",
        '[program:llm]\ncommand=HERE/run.sh a/b\nenvironment=N="512",B=2\n',
        "<plist><dict><key>ProgramArguments</key><array><string>vllm</string><string>serve</string><string>a/b</string>"
        "<string>--max-model-len=512</string></array></dict></plist>",
        "envs: {N: 512}\nrun: |\n  vllm serve a/b --max-model-len $N",
        "image: {repository: vllm/vllm-openai, tag: v1}\nargs: [a/b, --max-model-len, 512]",
        "services: {a: {image: x, environment: [N=512], volumes: ['./run.sh:/r.sh'], entrypoint: /r.sh a/b}}",
        "services: {a: {image: x, entrypoint: /unseen.sh, command: vllm serve a/b --max-model-len 512}}",
        "services: {a: {image: vllm, volumes: ['${NO_SUCH}:/hf'], command: 'a/b \\ --max-model-len 512'}}",
        "services: {a: {image: mine, command: --model a/b --max-model-len 512}}",
        "image: mine\nenv: [N=512]\ncommands:\n  - vllm serve a/b --max-model-len $N",
        "apiVersion: v2\nkind: HelmRelease\nspec: {values: {image: vllm, args: [a/b, --max-model-len=512]}}",
        "[Service]\nEnvironmentFile=-/no/such\nExecStart=/v/vllm serve a/b --max-model-len 512 $EXTRA_ARGS",
        "services: {a: {build: ., command: [a/b], environment: [N=512]}}",
    ],
)
def test_other_ways_to_start_an_engine(read, command, tmp_path, text):
    write_script(tmp_path / "run.sh", 'M=$1; shift\nexec vllm serve "$M" --max-model-len "$N"')
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    lane, _ = read(text.replace("HERE", str(tmp_path)))

    assert (lane["model"], lane["knobs"], lane.get("args")) == ("a/b", {"max_context": 512}, None)
    assert command().count("--max-model-len") == 1


def test_a_wrapper_that_passes_its_arguments_on_stays_and_its_own_flags_are_named(read, tmp_path):
    write_script(tmp_path / "w.sh", 'sh /patch.sh\nexec vllm serve --seed 1 "$@"')
    lane, notes = read("services: {a: {image: x, volumes: ['.:/w'], entrypoint: /w/w.sh, command: --model a/b -tp 2}}")

    assert (lane["build"]["container"]["entrypoint"], lane["knobs"]) == (["/w/w.sh"], {"tensor_parallel": 2})
    assert "the entrypoint adds --seed 1" in notes


def test_a_dockerfile_with_the_script_that_it_copies(read, tmp_path):
    write_script(tmp_path / "run.sh", "exec vllm serve a/b --max-model-len $LENGTH")
    lane, notes = read(DOCKERFILE)

    assert (lane["knobs"], lane["env"]) == ({"max_context": 512}, {"LENGTH": "512"})
    assert "docker build --tag" in notes


def test_a_modelfile_becomes_knobs_unless_it_holds_more(read, tmp_path):
    plain, _ = read(MODELFILE)
    told, notes = read(MODELFILE + 'SYSTEM """Be brief.\nRUN away."""\n', name="terse.Modelfile")

    assert (plain["model"], plain["knobs"]) == ("writer:8b", {"threads": 3, "parameters": {"temperature": 0.2}})
    assert (told["name"], told["model"]) == ("terse", str(tmp_path / "terse.Modelfile"))
    assert "adds its system to writer:8b" in notes


@pytest.mark.parametrize(
    "text",
    [
        '[Service]\nEnvironment="OLLAMA_HOST=0.0.0.0" OLLAMA_CONTEXT_LENGTH=512\nEnvironment=OLLAMA_FLASH_ATTENTION=1',
        "OLLAMA_CONTEXT_LENGTH=512\nOLLAMA_FLASH_ATTENTION=true\n",
        "docker run -e OLLAMA_CONTEXT_LENGTH=512 -e OLLAMA_FLASH_ATTENTION=1 ollama/ollama serve",
    ],
)
def test_ollamas_variables_are_knobs_and_its_model_is_left_to_fill_in(read, text):
    lane, notes = read(text)

    assert (lane["engine"], lane["model"], lane.get("env")) == ("ollama", None, None)
    assert lane["knobs"] == {"max_context": 512, "flash_attention": True} and "--model NAME" in notes
    assert read(text, model="writer:8b")[0]["serve"] == {"aliases": ["writer:8b"]}


def test_an_installer_gives_the_unit_that_it_writes_and_is_not_taken_for_one(read):
    text = "#!/bin/sh\ncat > o.conf <<EOF\n[Service]\nEnvironment=OLLAMA_NUM_PARALLEL=2\nEOF\nollama pull writer:8b\n"
    lane, _ = read(text)

    assert (lane["model"], lane["knobs"], lane.get("imported")) == ("writer:8b", {"max_sequences": 2}, None)


def test_an_ollama_service_has_a_lane_for_each_model_that_is_pulled(read, command):
    with pytest.raises(LanewrightError, match="--service: writer:8b, embedder"):
        read(OLLAMA)
    lane, _ = read(OLLAMA, "writer:8b")

    assert (lane["model"], lane["knobs"], lane["env"]) == ("writer:8b", {"max_sequences": 2}, {"OLLAMA_ORIGINS": "*"})
    assert command().endswith("--entrypoint ollama ollama/ollama:0.24.0 serve")  # a twin pulls nothing


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models: {a: {cmd: '${server} -m a'}}", "source:1: there is no macro 'server'"),
        ("macros: {a: '${a} x'}\nmodels: {a: {cmd: '${a}'}}", "a macro holds itself"),
        ("models: {a: {cmd: [1]}}", "not a model that llama-swap can start"),
        ("[a]\nmodel = a.gguf\n--jinja", "source:3: this is not a preset's line"),
        ("[a]\nc = 1", "it names no model; [a] names no file"),
        ("llama-server --models-preset gone.ini", "no model can be read here in gone.ini"),
        ("vllm serve --config gone.yaml", "--config names gone.yaml, which cannot be read here"),
        ("apiVersion: v1\nkind: Service\nmetadata: {name: llm}", "it only has the Service llm"),
        ("apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ .Values.name }}", "import what `helm template` prints"),
        ("[Service]\nExecStart=/opt/go.sh", "it only has /opt/go.sh"),
        ("[Service]\nExecStart=/bin/llama-swap -config c.yaml", "import its config file"),
        ("name: a\nengine: vllm\nmodel: a/b", "a lane file already"),
        ("services: {a: {image: vllm, command: 'a/b --max-num-seqs $NO_SUCH'}}", "has no value; $NO_SUCH is not set"),
    ],
)
def test_a_refusal_names_what_was_not_understood(read, text, message):
    with pytest.raises(LanewrightError) as caught:
        read(text)

    assert message in str(caught.value)


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([SWAP, PRESETS, CONFIG, MANIFESTS, VALUES, UNIT, MODELFILE, OLLAMA, DOCKERFILE]),
    st.floats(0, 1),
    st.integers(0, 30),
    st.text("-:[]{}$'\"#=\\ \n;a0", max_size=4),
)
def test_any_damage_gives_lanes_or_a_plain_error(tmp_path, text, place, length, junk):
    at = int(place * len(text))
    with contextlib.suppress(LanewrightError):
        lanes = import_lanes(text[:at] + junk + text[at + length :], "source", tmp_path, None).values()
        assert all(isinstance(each, LanewrightError) or "engine: " in each.as_yaml() for each in lanes)


def test_a_command_can_be_the_argument(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path / "go.sh", "vllm serve $1 -tp $2")

    for words in (["vllm serve a/b -tp 2"], ["--", "vllm", "serve", "a/b", "-tp", "2"], ["go.sh", "a/b", "2"]):
        lane = json.loads(CliRunner().invoke(app, ["import", "--json", *words]).stdout)["lane"]
        assert (lane["model"], lane["knobs"]) == ("a/b", {"tensor_parallel": 2})


def test_a_lane_is_written_for_each_model_and_none_is_replaced(tmp_path):
    (tmp_path / "swap.yaml").write_text(SWAP)
    words = ["import", str(tmp_path / "swap.yaml"), "--out", str(tmp_path / "lanes")]

    first, again = (CliRunner().invoke(app, words) for _ in range(2))

    assert {load_lane(file).name for file in (tmp_path / "lanes").iterdir()} == {"writer-q4", "boxed"}
    assert first.exit_code == 2 and "speech runs whisper-server" in " ".join(first.stderr.split())
    assert "this file exists" in str(again.exception)


@pytest.mark.parametrize("chosen", [[], ["--service", "own"], ["--service", "own", "--model", "m/a.gguf"]])
def test_a_lane_that_is_written_elsewhere_keeps_its_paths(tmp_path, monkeypatch, chosen):
    monkeypatch.chdir(tmp_path)
    cmd = "bin/llama-server -m m/a.gguf --slot-save-path slots"
    (tmp_path / "swap.yaml").write_text(f"models:\n  own:\n    cmd: {cmd}\n    env: [LLAMA_CACHE=kept, MODE=kept]")

    CliRunner().invoke(app, ["import", "swap.yaml", "--out", "lanes", *chosen], catch_exceptions=False)

    lane = load_lane(tmp_path / "lanes/own.yaml")
    argv = expected_launch(lane)[0].argv(7)
    assert {str(tmp_path / path) for path in ("bin/llama-server", "m/a.gguf", "slots")} <= set(argv)
    assert lane.env == {"LLAMA_CACHE": str(tmp_path / "kept"), "MODE": "kept"}


def test_a_containers_relative_paths_start_where_it_was_run(read, tmp_path):
    run = "docker run -v ./m:/m:ro -v hub:/hub --mount type=bind,src=../t,dst=/t --env-file e vllm/vllm-openai a/b"

    after_cd = read(f"cd /srv/llm\n{run}")[0]["build"]["container"]
    [moved] = import_lanes(run, "run.sh", tmp_path, None).values()

    assert after_cd["mounts"] == ["/srv/llm/m:/m:ro", "hub:/hub", "type=bind,src=/srv/t,dst=/t"]
    assert after_cd["options"] == ["--env-file", "/srv/llm/e"]
    assert moved.lane["build"]["container"]["mounts"][0] == f"{tmp_path}/m:/m:ro"


@pytest.mark.parametrize(
    "text",
    [
        "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - image: vllm/vllm-openai\n    args: [c/d]\n"
        "    args: [a/b, --enforce-eager]",
        "image: vllm/vllm-openai\nargs: [c/d]\nargs: [a/b, --enforce-eager]",
        "models:\n  one:\n    cmd: vllm serve c/d\n    cmd: vllm serve a/b --enforce-eager",
        "model: a/b\nmax-model-len: 512\nenforce-eager: false\nenforce-eager: true",
    ],
)
def test_the_last_of_a_repeated_key_counts(read, text):
    lane, notes = read(text)

    assert (lane["model"], lane["args"]) == ("a/b", ["--enforce-eager"])
    assert "is given twice, and the last one counts" in notes


def test_paths_on_a_drive_get_a_comment(read):
    assert "does not run on Windows" in read("llama-server -m E:/m/a.gguf")[1]
    assert "Windows" not in read("llama-server -m /m/a.gguf")[1]


def test_a_changed_model_does_not_take_the_name_of_its_base(read):
    assert "serve" not in read("FROM writer:8b\nPARAMETER top_k 3", name="Modelfile")[0]


@pytest.mark.parametrize(
    ("limits", "expected"), [("{}", {"options": ["--runtime", "nvidia"]}), ("{nvidia.com/gpu: 1}", {"gpus": "0"})]
)
def test_a_pod_may_have_its_gpu_from_its_runtime_class_alone(read, limits, expected):
    container = f"{{image: vllm/vllm-openai, args: [a/b], resources: {{limits: {limits}}}}}"

    lane, _ = read(f"apiVersion: v1\nkind: Pod\nspec:\n  runtimeClassName: nvidia\n  containers: [{container}]")

    assert lane["build"]["container"] == {"image": "vllm/vllm-openai", **expected}
