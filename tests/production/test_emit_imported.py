"""`promote --emit` for a lane that was imported: the user's own command or compose file, with only the change made."""

import json

import pytest
from ruamel.yaml import YAML

from lanewright.checks.plan import Plan
from tests.support.workbench import write_gguf, write_script

COMPOSE = """\
services:
  llm:
    image: llama.cpp:old
    command: -m /models/m.gguf --port 19000 -t 1
    volumes: ["./:/models"]
    environment: {LLAMA_ARG_BATCH: 64}
"""


@pytest.fixture
def tried(rig):
    """Import a file, and store a passed run of some changes to it."""
    for program in ("docker", "docker-compose"):
        write_script(rig.folder / "bin" / program, "exit 0")
    for name in ("llama-server", "newer/llama-server"):
        write_script(rig.folder / name, "exit 0")
    write_gguf(rig.folder / "m.gguf")
    write_gguf(rig.folder / "n.gguf", context=1)

    def run(text, *changes, file="start.sh"):
        (rig.folder / file).write_text(text)
        (rig.folder / "chat.yaml").write_text(rig.call("import", rig.folder / file)[1])
        return rig.run(*changes, plan=Plan())

    return run


@pytest.mark.parametrize(
    ("command", "changes", "expected"),
    [
        (
            "./llama-server -m m.gguf --port 19000 -t 1",
            ["threads=2"],
            "./llama-server -m m.gguf --port 19000 --threads 2",
        ),
        (
            "A=1 B=2 nohup ./llama-server -m m.gguf -t 1",
            ["env.A=x y", "threads="],
            "A='x y' B=2 nohup ./llama-server -m m.gguf",
        ),
        ("./llama-server -m m.gguf", ["model=n.gguf"], "./llama-server -m HERE/n.gguf --alias m.gguf"),
        ("./llama-server -m m.gguf", ["build.executable=newer/llama-server"], "newer/llama-server -m m.gguf"),
        (
            "docker run -d -t -m 8g -p 19000:8080 -e A=1 llama.cpp:old -m /m.gguf -t 1",
            ["image=llama.cpp:new", "env.A=2", "threads=2"],
            "docker run -d -t -m 8g -p 19000:8080 --env A=2 llama.cpp:new -m /m.gguf --threads 2",
        ),
        (
            "HF_TOKEN=open-sesame ./llama-server -m m.gguf --api-key shut-sesame",
            ["threads=2"],
            'HF_TOKEN="${HF_TOKEN:?}" ./llama-server -m m.gguf --api-key "${API_KEY:?}" --threads 2',
        ),
    ],
)
def test_the_command_is_the_users_own_with_only_the_change_made(rig, tried, monkeypatch, command, changes, expected):
    monkeypatch.setenv("HF_TOKEN", "open-sesame")
    monkeypatch.setenv("LLAMA_API_KEY", "shut-sesame")

    emitted = rig.json("promote", tried(command, *changes), "--emit", "command")

    assert emitted["text"] == expected.replace("HERE", str(rig.folder)) + "\n"
    assert [warning for warning in emitted["warnings"] if "secrets" not in warning] == []
    assert "sesame" not in (rig.folder / "chat.yaml").read_text()


def test_a_command_can_be_fitted_to_a_script(rig, tried):
    run = tried("./llama-server -m m.gguf -t 1", "threads=2")
    (rig.folder / "other.sh").write_text("PORT=19000\nexec llama-server -m /m.gguf \\\n  --port $PORT -t 1\n")

    text = rig.json("promote", run, "--emit", "command", "--onto", rig.folder / "other.sh")["text"]

    assert text == "exec llama-server -m /m.gguf --port 19000 --threads 2\n"


def service_in(text):
    return YAML(typ="safe").load(text)["services"]["llm"]


def test_a_patch_fits_the_file_that_was_imported(rig, tried):
    run = tried(COMPOSE, "model=/models/n.gguf", "max_batch_tokens=", "image=llama.cpp:new", file="compose.yaml")

    emitted = rig.json("promote", run, "--emit", "compose")

    assert service_in(emitted["text"]) == {
        "image": "llama.cpp:new",
        "command": "-m /models/n.gguf --port 19000 -t 1 --alias m.gguf".split(),
        "environment": {"LLAMA_ARG_BATCH": None},
    }
    assert emitted["warnings"] == []


def test_a_file_that_only_the_candidate_needs_is_mounted(rig, tried, tmp_path_factory):
    voice = write_gguf(tmp_path_factory.mktemp("elsewhere") / "voice.gguf")

    patch = service_in(
        rig.json("promote", tried(COMPOSE, f"lora={voice}", file="compose.yaml"), "--emit", "compose")["text"]
    )

    assert (patch["command"][-2:], patch["volumes"]) == (["--lora", str(voice)], [f"{voice}:{voice}:ro"])


OVERRIDE = """\
# for the big machine
services:
  llm:
    command: -m /models/m.gguf --port 19000 -t 8
    environment: [DB_PASSWORD=open-sesame]
"""


@pytest.fixture
def override(rig, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "open-sesame")
    (rig.folder / "compose.override.yaml").write_text(OVERRIDE)
    return rig.folder / "compose.override.yaml"


def test_an_override_keeps_what_it_held(rig, tried, override):
    run = tried(COMPOSE, "kv_cache_dtype=q8_0", "env.A=on", file="compose.yaml")

    emitted = rig.json("promote", run, "--emit", "compose", "--out", override)

    assert override.read_text().startswith("# for the big machine\n")
    assert service_in(override.read_text()) == {
        "command": "-m /models/m.gguf --port 19000 -t 8 --cache-type-k q8_0 --cache-type-v q8_0".split(),
        "environment": {"DB_PASSWORD": "open-sesame", "A": "on"},
    }
    assert "sesame" not in json.dumps(emitted)
    for other in ("compose.yaml", "chat.yaml"):
        before = (rig.folder / other).read_text()
        rig.refused("promote", run, "--emit", "compose", "--out", rig.folder / other)
        assert (rig.folder / other).read_text() == before


def test_an_earlier_change_survives_a_shell_that_empties_the_override(rig, tried, override):
    run = tried(COMPOSE, "flash_attention=on", file="compose.yaml")
    override.write_text("")

    patch = service_in(rig.json("promote", run, "--emit", "compose")["text"])

    assert patch["command"] == "-m /models/m.gguf --port 19000 -t 8 --flash-attn on".split()


def test_a_script_that_passes_its_arguments_on_is_patched_in_its_command(rig, tried):
    script = 'sh /patch.sh; exec llama-server --jinja "$$@"'
    text = json.dumps(
        {"services": {"llm": {"image": "mine", "entrypoint": ["sh", "-c", script, "--"], "command": "-m /m.gguf"}}}
    )

    patch = service_in(rig.json("promote", tried(text, "threads=2", file="compose.yaml"), "--emit", "compose")["text"])

    assert patch == {"command": ["-m", "/m.gguf", "--threads", "2"]}
