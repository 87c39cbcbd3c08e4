"""A container's command: its GPUs, its variables and its files. Docker itself is in tests/docker."""

import json
import os
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.compare.change import refuse_idle_changes
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane
from lanewright.models.resolve import locate
from lanewright.progress import Progress
from lanewright.servers.devices import find_device, refuse_if_busy
from lanewright.servers.launch.prepare import expected_launch
from tests.support.workbench import write_gguf, write_script

IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda"
CARDS = "".join(f"{n}, Card, 0, 24000, GPU-{letter * 4}\\n" for n, letter in enumerate("abc"))


@pytest.fixture
def imported(tmp_path):
    """The lane that `import` makes of a text, with more lines added to it."""

    def lane(text, more="", *changes):
        (tmp_path / "lane.yaml").write_text(import_lane(text, "start", tmp_path).as_yaml() + more)
        return load_lane(tmp_path / "lane.yaml", changes)

    return lane


def command_of(lane, **fields):
    return replace(expected_launch(lane)[0], **fields).command(7)


def values(argv, flag):
    return [value for word, value in pairwise(argv) if word == flag]


def variables_inside(command):
    """As Docker would set them."""
    passed = [*values(command.argv, "--env"), *(word[6:] for word in command.argv if word.startswith("--env="))]
    pairs = (each.partition("=") for each in passed)
    return {name: value if given else command.env.get(name) for name, given, value in pairs}


def service(**fields):
    return json.dumps({"services": {"llm": {"image": IMAGE, "command": "-m /m.gguf", **fields}}})


def reserved(**request):
    return {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"], **request}]}}}


@pytest.mark.parametrize(
    ("text", "flag", "expected"),
    [
        (service(deploy=reserved(device_ids=["1"])), "--gpus", ["device=0"]),
        (service(deploy=reserved(count=1), environment={"CUDA_VISIBLE_DEVICES": "1"}), "--gpus", ["device=0"]),
        (service(gpus="all"), "--gpus", ["device=0"]),
        (service(deploy=reserved(driver="cdi", device_ids=["nvidia.com/gpu=1"])), "--device", ["nvidia.com/gpu=0"]),
        (f"""docker run --gpus '"device=1,2"' {IMAGE} -m /m.gguf""", "--gpus", ["device=0"]),
        (f"podman run --device nvidia.com/gpu=all {IMAGE} -m /m.gguf", "--device", ["nvidia.com/gpu=0"]),
    ],
)
def test_a_twin_gets_the_hosts_card_that_was_checked_and_no_number_inside(imported, text, flag, expected):
    command = command_of(imported(text, "twin: {device: 0}\n"))

    assert values(command.argv, flag) == expected
    assert "CUDA_VISIBLE_DEVICES" not in variables_inside(command)


def test_the_nvidia_runtime_is_told_the_card_by_its_own_variable(imported):
    text = service(runtime="nvidia", environment={"NVIDIA_VISIBLE_DEVICES": "1"})
    inside = variables_inside(command_of(imported(text, "twin: {device: '0,2'}\n")))

    assert (inside["NVIDIA_VISIBLE_DEVICES"], inside.get("CUDA_VISIBLE_DEVICES")) == ("0,2", None)


@pytest.mark.parametrize("fields", [{"privileged": True, "gpus": 1}, {"devices": ["/dev/kfd", "/dev/dri/renderD129"]}])
def test_a_container_that_sees_every_card_is_kept_to_one_from_inside(imported, fields):
    command = command_of(imported(service(**fields), "twin: {device: 1}\n"))

    assert [variables_inside(command)[f"{kind}_VISIBLE_DEVICES"] for kind in ("CUDA", "HIP")] == ["1", "1"]
    assert values(command.argv, "--gpus") + values(command.argv, "--device") in (["all"], ["/dev/kfd", "/dev/dri"])


def launched(bench, start, **fields):
    build = {"launcher": {"start": start, "stop": "docker rm -f t{port}"}}
    return load_lane(bench.folder / bench.lane(engine="llama.cpp", model="/m.gguf", build=build, **fields))


def test_a_launcher_that_an_earlier_import_wrote_is_moved_to_the_card_too(bench):
    start = f"""docker run --env={{env_names}} --gpus '"device=1"' -p {{port}}:{{port}} {IMAGE} {{args}}"""
    command = command_of(launched(bench, start, twin={"device": "0,2"}))

    assert values(command.argv, "--gpus") == ['"device=0,2"']
    assert "CUDA_VISIBLE_DEVICES" not in variables_inside(command)


def test_a_launcher_whose_cards_cannot_be_changed_is_refused(bench):
    start = "sh -c 'docker run --env={env_names} --gpus device=1 -p {port}:{port} x {args}'"

    with pytest.raises(LanewrightError, match="chooses GPUs itself"):
        command_of(launched(bench, start, twin={"device": 0}))


@pytest.mark.parametrize(
    ("fields", "cards"),
    [
        ({"deploy": reserved(device_ids=["2"])}, ("2",)),
        ({"deploy": reserved(device_ids=["GPU-bbbb"])}, ("1",)),
        ({"deploy": reserved(count=2)}, ("0", "1")),
        ({"deploy": reserved(device_ids=["1", "2"]), "environment": {"CUDA_VISIBLE_DEVICES": "1"}}, ("2",)),
        ({"runtime": "nvidia", "environment": {"NVIDIA_VISIBLE_DEVICES": "1"}}, ("1",)),
        ({"runtime": "nvidia"}, ("0", "1", "2")),
        ({}, ()),
    ],
)
def test_only_the_cards_that_the_container_can_see_are_checked(imported, tmp_path, monkeypatch, fields, cards):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")  # this shell's, which a container does not inherit
    write_script(tmp_path / "bin" / "nvidia-smi", f'case "$1" in --query-gpu=*) printf "{CARDS}";; esac')
    write_script(tmp_path / "bin" / "docker", "echo runc")

    assert find_device([imported(service(**fields))], Progress()).gpus == cards


def test_a_gpu_that_cannot_be_seen_from_here_is_not_taken_for_a_free_cpu(imported):
    lane = imported(service(gpus="all"))

    with pytest.raises(LanewrightError, match="no nvidia-smi to say whether production is using it"):
        refuse_if_busy(find_device([lane], Progress()), lane, Progress())


@pytest.mark.parametrize("described", [True, False])
def test_a_containers_variables_do_not_change_the_docker_client(bench, imported, described):
    env = {"PATH": "/opt/bin", "HOME": "/data", "HF_TOKEN": "open-sesame"}
    lane = launched(bench, "docker run --env={env_names} -p {port} x {args}", env=env)
    command = command_of(imported(service()).model_copy(update={"env": env}) if described else lane)

    assert variables_inside(command) == env
    assert (command.env["PATH"], command.env["HOME"]) == (os.environ["PATH"], os.environ["HOME"])
    assert "sesame" not in " ".join(command.argv)


def test_sudo_is_kept_where_it_is_needed_and_lets_the_variables_through(imported, monkeypatch):
    monkeypatch.setattr("lanewright.importers.container._DOCKER_SOCKET", "/nowhere", raising=False)
    command = command_of(imported(f"sudo docker run -e A=b {IMAGE} -m /m.gguf"))

    assert command.argv[:4] == ["sudo", "--preserve-env=A", "docker", "run"]
    assert command.stop.startswith("sudo docker stop")


@pytest.mark.parametrize("start", [None, "docker run -p {port} x {args}", "docker run --env={env} -p {port} x {args}"])
def test_an_engines_key_reaches_its_container_and_no_command_line(bench, imported, start):
    command = command_of(launched(bench, start) if start else imported(service()), key="k" * 32)

    assert variables_inside(command)["LLAMA_API_KEY"] == "k" * 32
    assert "k" * 32 not in " ".join(command.argv) + command.redactor.text("k" * 32)


def test_a_key_in_this_shell_reaches_the_container_whose_twin_is_asked_with_it(imported, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "from-the-shell")

    assert variables_inside(command_of(imported(service())))["LLAMA_API_KEY"] == "from-the-shell"


def test_every_file_that_the_lane_names_is_shown_to_the_container(imported, tmp_path):
    (tmp_path / "models").mkdir()
    parts = [write_gguf(tmp_path / f"m-0000{part}-of-00002.gguf") for part in (1, 2)]
    draft, projector = write_gguf(tmp_path / "models" / "d.gguf"), write_gguf(tmp_path / "p:1.gguf")
    (tmp_path / "voice.gguf").symlink_to(draft)
    changes = [f"model={parts[1]}", "speculation=draft", f"draft_model={draft}", "lora=voice.gguf"]
    lane = imported(service(volumes=["./models:/models"]), "", *changes, "args=--mmproj p:1.gguf")

    argv = command_of(lane).argv

    assert set(values(argv, "--volume")) == {
        f"{tmp_path}/models:/models",
        *(f"{part}:{part}:ro" for part in parts),
        f"{draft}:{tmp_path}/voice.gguf:ro",
    }
    assert values(argv, "--mount") == [f"type=bind,source={projector},target={projector},readonly"]
    assert [values(argv, flag) for flag in ("--model", "--model-draft", "--mmproj")] == [
        [str(parts[0])],
        ["/models/d.gguf"],
        [str(projector)],
    ]


def test_a_model_under_a_bind_mount_is_read_on_the_host(imported, tmp_path):
    (tmp_path / "models").mkdir()
    write_gguf(tmp_path / "models" / "m.gguf", context=512)
    text = service(volumes=["./models:/models"], command="-m /models/m.gguf -c 1024 -np 1")

    launch = expected_launch(imported(text))[0]

    assert launch.model.argument == "/models/m.gguf"
    assert "beyond the model's 512" in launch.known_issues()[0]
    assert (
        f"there is no model at {tmp_path}/models/n.gguf"
        in expected_launch(imported(text, "", "model=/models/n.gguf"))[1][0]
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"--mmproj": ["mmproj-Q8_0.gguf"], "--model-draft": []}),
        ("--no-mmproj --spec-type draft-mtp", {"--mmproj": [], "--model-draft": ["mtp-m-Q4_0.gguf"]}),
    ],
)
def test_a_hub_gguf_brings_the_files_that_llamacpp_would_fetch_with_it(bench, imported, monkeypatch, flags, expected):
    from lanewright.servers.launch.prepare import prepare_launch

    names = [
        "m-Q4_K_M.gguf",
        "m-Q8_0.gguf",
        "mmproj-F16.gguf",
        "mmproj-Q8_0.gguf",
        "mtp-m-Q4_0.gguf",
        "x/mmproj-Q4_0.gguf",
    ]

    def fetch(repo, revision, choose, env, progress):
        return [write_gguf(bench.folder / name) for name in choose(names)]

    monkeypatch.setattr("lanewright.models.hub.fetch", fetch)
    write_script(bench.folder / "llama-server", "exit 0")

    argv = prepare_launch(imported(f"./llama-server -hf a/b:Q4_K_M {flags}"), Progress()).argv(7)

    assert {flag: [each.rpartition("/")[2] for each in values(argv, flag)] for flag in expected} == expected
    assert locate("a/b:Q4_K_M", "gguf", bench.folder).choose(names) == ["m-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, {"VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "HF_HOME"}),
        ({"volumes": ["/hf:/root/.cache/huggingface/hub"]}, {"VLLM_CACHE_ROOT", "TRITON_CACHE_DIR"}),
        ({"volumes": ["/cache:/root/.cache"]}, {"TRITON_CACHE_DIR"}),
        ({"environment": {"HF_HUB_OFFLINE": "1", "TRITON_CACHE_DIR": "/t"}}, {"VLLM_CACHE_ROOT"}),
    ],
)
def test_caches_that_the_service_does_not_place_are_kept_in_a_volume(imported, fields, kept):
    command = command_of(imported(service(image="vllm", command="a/b", **fields)))

    in_volume = {name for name, value in variables_inside(command).items() if value.startswith("/var/cache/lanewright")}
    assert in_volume & {"VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "HF_HOME"} == kept
    assert "lanewright-cache:/var/cache/lanewright" in values(command.argv, "--volume")


@pytest.mark.parametrize("text", [service(), "./llama-server -m m.gguf"])
def test_a_version_that_would_change_nothing_is_refused(imported, text):
    with pytest.raises(LanewrightError, match="both twins would run the same build"):
        refuse_idle_changes(imported(text), imported(text, "", "build.version=8646"))


def test_set_image_changes_the_containers(imported):
    assert "llama.cpp:new" in command_of(imported(service(), "", "image=llama.cpp:new")).argv


@pytest.mark.parametrize(
    ("container", "message"),
    [
        ({"image": "--privileged"}, "it must be an image's name"),
        ({"image": "x", "gpus": "two"}, "it must be all, or GPU numbers"),
        ({"image": "x", "options": "-p 80:80"}, "options has --publish"),
        ({"image": "x", "options": "--ipc host --ctx-size 1 2"}, "put the engine's flags in args"),
        ({"image": "x", "options": "--ipc 'host"}, "options has an open quote"),
        ({"image": "x", "program": "rm"}, "does not run containers"),
        ({"image": "x", "volumes": []}, "unknown key 'build.container.volumes'"),
    ],
)
def test_a_bad_container_is_named(bench, container, message):
    with pytest.raises(LanewrightError, match=message):
        command_of(load_lane(bench.folder / bench.lane(engine="vllm", model="a/b", build={"container": container})))


@given(st.lists(st.sampled_from(["-d", "-it", "--rm", "-e", "A=b", "-p1:2", "--gpus=all", "--net", "host", "x", "-v"])))
def test_a_docker_run_is_put_together_as_it_was_taken_apart(words):
    from lanewright.servers.containers.docker_run import parse_docker_run

    assert parse_docker_run(["docker", "run", *words]).words == ["docker", "run", *words]
