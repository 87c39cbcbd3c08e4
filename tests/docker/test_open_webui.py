"""The manual's steps for Open WebUI, with curl in its place. The requests are those of its routers/openai.py."""

import json
import re
import shlex
import subprocess

import psutil
import pytest

from lanewright.errors import LanewrightError
from lanewright.production import address
from tests.docker.deployment import output
from tests.production.conftest import rig as rig
from tests.support.workbench import ROOT, SMALL_MODEL

pytestmark = pytest.mark.docker

CHAT = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": True}
CLIENT = """
ask() {
  curl -sS --noproxy '*' -H 'Content-Type: application/json' -H "Authorization: Bearer $OPENAI_API_KEY" "$@"; echo
}
ask "$OPENAI_API_BASE_URL/models"
(OPENAI_API_KEY=wrong; ask "$OPENAI_API_BASE_URL/models")
ask "$OPENAI_API_BASE_URL/chat/completions" -d "$0"
"""


def test_a_container_reaches_the_gateway_by_following_the_manual(rig, llamacpp_image):
    section = (ROOT / "docs/reference/production.md").read_text().partition("### Open WebUI")[2]
    setup, run = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    make_key, serve = setup.splitlines()
    knobs = {"max_context": 512, "threads": 1}
    rig.bench.lane("chat.yaml", engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, twin={"device": "cpu"})
    subprocess.run(make_key, shell=True, cwd=rig.folder, check=True)
    server = rig.serve(*shlex.split(serve)[2:])

    # The stand-in has no page to publish and no data to keep.
    run = re.sub(r"-d -p \S+ -v \S+", "--rm --entrypoint sh", run).replace(":8080/", f":{rig.port}/")
    run = re.sub(r"ghcr\S+", lambda _: shlex.join([llamacpp_image, "-c", CLIENT, json.dumps(CHAT)]), run)
    listing, refusal, stream = output("sh", "-c", run, cwd=rig.folder).split("\n", 2)

    assert [(card["id"], card["context_length"]) for card in json.loads(listing)["data"]] == [("chat", 512)]
    assert json.loads(refusal)["error"]["code"] == "invalid_api_key"
    assert '"delta"' in stream and stream.rstrip().endswith("data: [DONE]")
    listening = {each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"}
    assert listening == {"127.0.0.1", address.docker_bridge()}
    assert (rig.folder / "keys").stat().st_mode & 0o077 == 0


def test_containers_are_not_let_in_without_a_key(docker):
    with pytest.raises(LanewrightError, match="--api-key-file"):
        address.open_sockets("127.0.0.1", 0, (), False, (), (), True)
