"""`import` of a real llama.cpp in a container, whose entrypoint adds a flag and a variable."""

import json

import pytest

from lanewright.servers.processes.ports import free_port
from tests.docker.deployment import KEY, output, small_gguf
from tests.support.workbench import is_healthy, wait_until, write_script

pytestmark = pytest.mark.docker


def test_a_container_is_imported_as_its_engine_really_runs(bench, llamacpp_image):
    small_gguf(bench.folder)
    write_script(bench.folder / "models" / "start", 'export GGML_NO_BACKTRACE=1; exec /app/llama-server -t 1 "$@"')
    port, mount = free_port(), f"{bench.folder / 'models'}:/models:ro"
    name = f"test_{port}"
    options = ["--name", name, "-p", f"127.0.0.1:{port}:8080", "-v", mount, "-e", f"LLAMA_API_KEY={KEY}", "-m", "2g"]
    flags = ["-m", "/models/chat.gguf", "--alias", "chat", "-c", 512, "-np", 1]
    output("docker", "run", "--detach", *options, "--entrypoint", "/models/start", llamacpp_image, *flags)
    try:
        wait_until(lambda: is_healthy(port), 300)
        pid = output("docker", "inspect", "--format", "{{.State.Pid}}", name).strip()
        by_name, by_pid = bench.json("import", name), bench.json("import", "--pid", pid)
    finally:
        output("docker", "rm", "--force", name)

    lane = by_name["lane"]
    assert by_pid == by_name and KEY not in json.dumps(by_name)
    assert (lane["name"], lane["knobs"]) == ("chat", {"max_context": 512, "max_sequences": 1, "threads": 1})
    assert lane["env"] == {"LLAMA_API_KEY": "${LLAMA_API_KEY}", "GGML_NO_BACKTRACE": "1"}
    assert lane["build"]["container"] == {
        "image": llamacpp_image,
        "mounts": [mount],
        "entrypoint": ["/app/llama-server"],
        "options": ["--memory", str(2 << 30)],
    }
    assert not [note for note in by_name["warnings"] if "not carried over" in note]
