"""What the gateway's key opens, where it is sent, and how it is changed."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lanewright.psyche import runs
from tests.production.rig import Rig
from tests.support.workbench import wait_until

KEY, NEW_KEY = "the-gateways-own-key", "its-successor"
CORPUS = __file__.replace("production/test_keys.py", "voice/version-1/renamed")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Stranger(ThreadingHTTPServer):
    """Another server, which notes the keys that it is sent, and refuses or redirects."""

    def __init__(self, host="127.0.0.1", port=0):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Refusing)
        self.keys, self.redirect_to = [], None
        self.url = f"http://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.keys.append(self.headers["Authorization"])
        self.send_response(307 if self.server.redirect_to else 401)
        self.send_header("Location", f"{self.server.redirect_to}{self.path}")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def keyed(bench, monkeypatch):
    """`serve` with a key file, and the same key in the environment."""
    monkeypatch.setenv("LANEWRIGHT_API_KEY", KEY)
    rig = Rig(bench)
    rig.lane(more="    max_context: 4096\n")  # which a psyche needs
    (rig.folder / "keys").write_text(f"{KEY}\n")
    rig.serve("chat.yaml", "--api-key-file", "keys")
    yield rig
    rig.close()


@pytest.mark.parametrize(
    "command",
    [
        "audit {url}",
        "bench chat {url}",
        "psyche run --epochs 1 --url {url}",
        "psyche run --epochs 1 --lane {url}",
        "psyche recall --url {url}",
        "adapter pairs {corpus} --out {out} --min-words 10 --max-words 20 --url {url}",
    ],
)
def test_the_gateways_key_goes_to_no_other_server(bench, monkeypatch, command):
    monkeypatch.setenv("LANEWRIGHT_API_KEY", KEY)
    with Stranger() as stranger:
        words = [word.format(url=stranger.url, corpus=CORPUS, out=bench.folder / "out") for word in command.split()]
        said = Rig(bench).refused(*words)

    assert set(stranger.keys) == {None}, said
    assert "--api-key-env" in said


def test_a_named_key_follows_neither_a_redirect_nor_a_run_that_moves(bench, monkeypatch):
    monkeypatch.setenv("LANEWRIGHT_API_KEY", KEY)
    monkeypatch.setenv("THEIRS", "their-own-key")
    rig = Rig(bench)
    with Stranger() as first, Stranger() as second:
        first.redirect_to = second.url
        rig.refused("psyche", "run", "--url", first.url, "--api-key-env", "THEIRS")
        assert second.keys == []
        rig.refused("psyche", "resume", "--url", second.url)
        rig.refused("psyche", "resume")

    assert (set(first.keys), set(second.keys)) == ({"Bearer their-own-key"}, {None})


def test_the_key_goes_to_this_homes_gateway_and_not_to_its_neighbours(keyed, monkeypatch):
    def answer_to(url):
        """The gateway lists its lanes only to a client that has the key."""
        return keyed.refused("audit", url, "--model", "absent")

    assert "it has: chat" in answer_to(f"http://127.0.0.1:{keyed.port}/v1")
    assert "it has: chat" in answer_to(f"localhost:{keyed.port}")
    with Stranger() as other_port, Stranger("127.0.0.2", keyed.port) as other_address:
        answer_to(other_port.url)
        answer_to(other_address.url)
    assert other_port.keys + other_address.keys == [None, None]
    with suppress(OSError), Stranger("::1", keyed.port) as other_localhost:  # where the machine has IPv6
        answer_to(f"localhost:{keyed.port}")
        assert other_localhost.keys == []
    with monkeypatch.context() as patch:
        patch.setenv("LANEWRIGHT_HOME", str(keyed.folder / "another-home"))
        assert "answered 401" in answer_to(f"http://127.0.0.1:{keyed.port}")


def test_an_inference_key_gives_inference_only(keyed):
    assert keyed.ask(headers=bearer(KEY))
    for path in ("lanes", "lanes/chat/log", "runs", "runs/1/report", "psyches", "psyches/1", "psyches/1/export"):
        for headers in (bearer(KEY), {"X-Api-Key": KEY}, {}):
            assert keyed.request(f"/observatory/api/{path}", headers=headers)[0] == 401
    as_json = {"Content-Type": "application/json"}
    for path in ("psyches", "psyches/1/resume", "psyches/1/stop", "psyches/1/inject"):
        assert keyed.request(f"/observatory/api/{path}", {"lane": "chat"}, bearer(KEY) | as_json)[0] == 401
    for path in ("runs/1/cancel", "runs/1/promote", "lanes/chat/rollback"):
        assert keyed.request(f"/observatory/api/{path}", {}, bearer(KEY) | as_json)[0] == 401
    assert runs.folders() == []

    own = keyed.call("observatory", "--show-key")[1].strip()

    assert keyed.request("/observatory/api/lanes", headers=bearer(own))[1]["lanes"][0]["lane"] == "chat"
    assert keyed.request("/v1/models", headers=bearer(own))[0] == 401
    assert own not in keyed.log() + json.dumps(keyed.status())


def test_an_edit_of_the_key_file_applies_without_a_restart(keyed):
    file = keyed.folder / "keys"

    def admitted():
        offers = {KEY: bearer(KEY), NEW_KEY: bearer(NEW_KEY), "none": {}, "empty": bearer("")}
        return [name for name, headers in offers.items() if keyed.request("/v1/models", headers=headers)[0] == 200]

    assert admitted() == [KEY]
    file.write_text(f"{KEY}\n{NEW_KEY}\n")
    assert admitted() == [KEY, NEW_KEY]
    file.write_text(f"{NEW_KEY}\n")
    assert admitted() == [NEW_KEY]
    file.write_text("")
    assert admitted() == []
    file.unlink()
    assert admitted() == []
    file.write_text(KEY)
    wait_until(lambda: admitted() == [KEY])
    assert "every request is refused" in keyed.log()
    assert KEY not in keyed.log()


def test_a_psyche_started_from_the_page_is_given_a_key_that_is_still_valid(keyed):
    (keyed.folder / "keys").write_text(f"{NEW_KEY}\n")
    own = bearer(keyed.call("observatory", "--show-key")[1].strip()) | {"Content-Type": "application/json"}

    assert keyed.request("/observatory/api/psyches", {"lane": "chat", "epochs": 1}, own)[0] == 200
    wait_until(lambda: runs.summaries(1)[0]["state"] == "stopped", 300)

    with keyed.open("/metrics", headers=bearer(NEW_KEY)) as page:
        counted = [line for line in page.read().decode().splitlines() if line.startswith("lanewright_requests_total")]
    assert any('lane="chat"' in line for line in counted)
    assert not any('"401"' in line for line in counted)
