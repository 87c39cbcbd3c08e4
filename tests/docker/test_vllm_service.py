"""The README's path, on a real vLLM in a real Compose service."""

import json
import re

import pytest

from tests.docker.deployment import KEY, Deployment, output, own_containers
from tests.support.workbench import SMALL_MODEL, named, verdicts

pytestmark = [pytest.mark.docker, pytest.mark.long]

COMPOSE = """\
services:
  llm:
    image: {image}
    command: {model} --max-model-len 1024 --enforce-eager --no-enable-prefix-caching
    environment: {{HF_HUB_OFFLINE: "1", VLLM_API_KEY: "${{KEY}}"}}
    volumes: ["{hub_cache}:/root/.cache/huggingface/hub"]
    ports: ["127.0.0.1:{port}:8000"]
    ipc: host
"""
# A shared test machine's noise must not decide the verdict.
GATE = "gate: {depth: 512, slowdown: 3, turn: {output_tokens: 8}}\n"


def caches_prefixes(service):
    return re.search(r'enable_prefix_caching="(\w+)"', service.get("/metrics"))[1] == "True"


def test_a_change_goes_from_a_compose_file_through_a_canary_and_back(bench, vllm_image, hub_cache, compose):
    bench.options, service = ["--quick"], Deployment(bench)
    text = COMPOSE.format(image=vllm_image, model=SMALL_MODEL, hub_cache=hub_cache, port=service.port)
    service.write(text, f"KEY={KEY}")

    with service.up():
        lane, started = service.import_lane(GATE), service.inspect()["State"]["StartedAt"]
        assert not caches_prefixes(service)

        refused = bench.run("canary", lane, "--set", "model=nobody/no-such-model")
        assert (refused.returncode, "cannot fetch nobody/no-such-model" in refused.stderr) == (2, True), refused.stderr
        assert service.inspect()["State"]["StartedAt"] == started

        run = bench.canary(lane, "prefix_caching=true")

        assert (run["verdict"], verdicts(run)["fidelity"], own_containers()) == ("pass", "pass", []), run["checks"]
        assert named(run["proofs"], "knob")["prefix_caching"]["status"] == "proven"
        assert not any("gave no --help" in warning for warning in run["warnings"])
        assert service.inspect()["State"]["StartedAt"] != started
        kept = output(
            "docker", "run", "--rm", "--volume", "lanewright-cache:/c", "--entrypoint", "ls", vllm_image, "/c"
        )
        assert "vllm" in kept.split()

        bench.run("promote", "last", "--emit", "compose", "--out", "compose.override.yaml")
        service.compose("up", "--detach")
        service.wait_until_it_answers()

        assert caches_prefixes(service)
        assert json.loads(service.get("/v1/models"))["data"][0]["id"] == SMALL_MODEL
