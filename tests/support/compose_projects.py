"""Compose projects of several files, each with what its lane must hold. They are read with and without Compose."""

import textwrap

from lanewright.config.load import load_lane
from lanewright.importers.lane import import_lane

BASE = "services:\n  llm:\n    image: vllm/vllm-openai:v0.32.0\n    command: a/b --max-model-len 512\n"
GPU = "    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ['1'], capabilities: [gpu]}]}}}\n"
WRAPPER = """\
services:
  llm:
    image: mine
    entrypoint:
      - bash
      - -c
      - |
        FLAGS=(--seed "$${SEED:-1}")  # it's patched first
        sh /patch.sh || exit 1
        exec vllm serve \\
          "$$@" "$${FLAGS[@]}"
      - --
    command: [--model, a/b, --max-model-len, "${LENGTH:-512}"]
"""
SCRIPT = textwrap.dedent(WRAPPER.partition("- |\n")[2].partition("      - --")[0]).replace("$$", "$")

PROJECTS = {
    "override": (
        {
            "compose.yaml": BASE + "    environment: [A=1, B=2]\n    volumes: ['./old:/data', './kept:/kept']\n",
            "compose.override.yaml": "services:\n  llm:\n    command: a/b --max-model-len 1024\n"
            "    environment: {B: '3'}\n    volumes: ['./new:/data:ro']\n",
        },
        {
            "knobs": {"max_context": 1024},
            "env": {"A": "1", "B": "3"},
            "mounts": {"HERE/new:/data:ro", "HERE/kept:/kept"},
        },
    ),
    "extends": (
        {
            "compose.yaml": "services:\n  llm:\n    extends: {file: shared/gpu.yaml, service: gpu}\n    command: a/b\n",
            "shared/gpu.yaml": "services:\n  gpu:\n    image: vllm\n    ipc: host\n    volumes: ['./hf:/hf']\n" + GPU,
        },
        {"gpus": "1", "options": ("--ipc", "host"), "mounts": {"HERE/shared/hf:/hf"}},
    ),
    "include": (
        {"compose.yaml": "include: [llm/compose.yaml]\n", "llm/compose.yaml": BASE + "    volumes: ['./hf:/hf']\n"},
        {"knobs": {"max_context": 512}, "mounts": {"HERE/llm/hf:/hf"}},
    ),
    "profile": ({"compose.yaml": BASE + "    profiles: [gpu]\n"}, {"knobs": {"max_context": 512}}),
    "project name": (
        {"compose.yaml": BASE + "    volumes: ['hf:/hf']\nvolumes: {hf: {}}\n", ".env": "COMPOSE_PROJECT_NAME=stack\n"},
        {"mounts": {"stack_hf:/hf"}},
    ),
    "env_file": (
        {
            "compose.yaml": BASE
            + "    env_file: llm.env\n    environment: {VLLM_API_KEY: '${MY_KEY}', PRICE: '5$$'}\n",
            "llm.env": "HF_TOKEN=\"hf_sesame\"\r\nPLAIN='two $words'\r\nPRICE=1\r\n",
            ".env": "MY_KEY=open-sesame\n",
        },
        {"env": {"HF_TOKEN": "hf_sesame", "PLAIN": "two $words", "VLLM_API_KEY": "open-sesame", "PRICE": "5$"}},
    ),
    "wrapper": ({"compose.yaml": WRAPPER}, {"knobs": {"max_context": 512}, "entrypoint": ("bash", "-c", SCRIPT, "--")}),
    "no entrypoint": (
        {"compose.yaml": "services:\n  llm: {image: vllm, entrypoint: [], command: vllm serve a/b --uds /s}\n"},
        {"entrypoint": ("vllm", "serve"), "command": (), "args": ()},
    ),
    "another service's network": (
        {"compose.yaml": BASE + "    network_mode: 'service:vpn'\n  vpn: {image: vpn}\n"},
        {"network": None},
    ),
    "secrets": (
        {"compose.yaml": BASE + "    secrets: [token]\nsecrets: {token: {file: ./token}}\n", "token": "sesame"},
        {"mounts": {"HERE/token:/run/secrets/token:ro"}},
    ),
    "mount options": (
        {
            "compose.yaml": BASE + "    volumes:\n      - {type: bind, source: ./a, target: /a, bind: {selinux: z}}\n"
            "      - {type: volume, source: hf, target: /hf, volume: {subpath: hub}}\nvolumes: {hf: {name: all}}\n"
        },
        {"mounts": {"HERE/a:/a:z", "type=volume,source=all,target=/hf,volume-subpath=hub"}},
    ),
}


def check_project(name, folder):
    """Import the project, and return the notes."""
    files, expected = PROJECTS[name]
    for file, text in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(text)
    imported = import_lane(files["compose.yaml"], "compose.yaml", folder, None, folder / "compose.yaml")
    (folder / "lane.yaml").write_text(imported.as_yaml())

    lane = load_lane(folder / "lane.yaml")

    found = dict(lane) | dict(lane.build.container)
    found["mounts"] = {mount.replace(str(folder), "HERE") for mount in found["mounts"]}
    assert {key: found[key] for key in expected} == expected
    assert lane.model == "a/b"
    assert "sesame" not in imported.as_yaml()
    return " ".join(imported.notes)
