"""A compose service that is up and answering, as a user has before they meet Lanewright."""

import json
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager

from lanewright.models.resolve import locate, resolve_model
from lanewright.progress import Progress
from lanewright.servers.processes.ports import free_port
from tests.support.workbench import SMALL_MODEL, is_healthy, wait_until

# A shared test machine's noise must not decide a verdict.
GATE = "gate: {depth: 128, slowdown: 9, recall_drop: 0.5, turn: {new_tokens: 8, output_tokens: 4}}\n"
KEY = "open-sesame-0123"
LLAMACPP = """\
services:
  llm:
    image: {image}
    command: -m /models/chat.gguf --alias chat -c ${{CONTEXT}} -np 1
    env_file: llm.env
    environment: {{HOME: /models, PATH: /app}}
    volumes: ["./models:/models:ro"]
    ports: ["127.0.0.1:{port}:8080"]
    restart: unless-stopped
"""


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def own_containers(*options):
    """Those that Lanewright started, in any state."""
    return output("docker", "ps", "--all", "--quiet", "--filter", "name=^lanewright-[0-9]+$", *options).split()


def running_twins():
    lines = output("docker", "ps", "--no-trunc", "--filter", "name=^lanewright-[0-9]+$", "--format", "{{.Command}}")
    return [line for line in lines.splitlines() if "--help" not in line and "--port" in line]


def small_gguf(folder):
    """A copy, since a link would lead out of the container."""
    (folder / "models").mkdir()
    model = resolve_model(locate(SMALL_MODEL, "gguf", folder), {}, Progress())
    return shutil.copy(model.argument, folder / "models" / "chat.gguf")


class Deployment:
    def __init__(self, bench):
        self.bench, self.folder, self.port = bench, bench.folder, free_port()

    def write(self, compose_file, variables):
        """Give the project a name of its own. Its folder's name would be shared by like-named tests."""
        (self.folder / "compose.yaml").write_text(compose_file)
        (self.folder / ".env").write_text(f"{variables}\nCOMPOSE_PROJECT_NAME=test_{self.port}\n")

    def compose(self, *words):
        return output("docker", "compose", *words, cwd=self.folder)

    def wait_until_it_answers(self):
        wait_until(lambda: is_healthy(self.port), 900)

    def inspect(self):
        return json.loads(output("docker", "inspect", self.compose("ps", "--all", "--quiet", "llm").strip()))[0]

    def get(self, path):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}", headers={"Authorization": f"Bearer {KEY}"}
        )
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.read().decode()

    def import_lane(self, gate=GATE):
        """Write chat.yaml, with the line for stopping the service that the import's own comment offers."""
        text = self.bench.run("import", "compose.yaml").stdout
        [twin] = [line.removeprefix("# ") for line in text.splitlines() if line.startswith("# twin: ")]
        (self.folder / "chat.yaml").write_text(f"{text}{twin}\n{gate}")
        return "chat.yaml"

    @contextmanager
    def up(self):
        try:
            self.compose("up", "--detach")
            self.wait_until_it_answers()
            yield self
        finally:
            self.compose("down", "--volumes", "--timeout", "1")


def llamacpp_service(bench, image):
    deployment = Deployment(bench)
    small_gguf(bench.folder)
    deployment.write(LLAMACPP.format(image=image, port=deployment.port), "CONTEXT=512")
    (bench.folder / "llm.env").write_text(f'LLAMA_API_KEY="{KEY}"\n')
    return deployment
