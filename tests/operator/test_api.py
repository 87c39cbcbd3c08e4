"""The client's retries and errors, against an API server that answers from a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from lanewright.operator import api
from lanewright.operator.api import ApiError, connect

LANE = {"metadata": {"namespace": "n", "name": "chat"}}


class Scripted(BaseHTTPRequestHandler):
    def do_PATCH(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.append((self.path, self.headers["Authorization"], json.loads(body)))
        self.send_response(self.server.statuses.pop(0))
        self.end_headers()
        self.wfile.write(b'{"message": "as scripted"}')


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "wait_fixed", lambda _: lambda _: 0)
    with HTTPServer(("127.0.0.1", 0), Scripted) as made:
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()

        def client(*statuses, scheme="http"):
            made.statuses, made.asked = list(statuses), []
            config = {
                "current-context": "a",
                "clusters": [{"name": "a", "cluster": {"server": f"{scheme}://127.0.0.1:{made.server_port}/"}}],
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "users": [{"name": "a", "user": {"token": "t0ken"}}],
            }
            (tmp_path / "config").write_text(json.dumps(config))
            return connect(tmp_path / "config", None)

        made.client = client
        yield made
        made.shutdown()


def test_a_patch_outlasts_a_restart_and_keeps_its_nulls(server):
    server.client(503, 429, 403, 200).with_retries().patch("lanes", LANE, {"spec": {"knobs": None}}, dry_run=True)

    path = "/apis/lanewright.dev/v1/namespaces/n/lanes/chat?dryRun=All"
    assert server.asked == [(path, "Bearer t0ken", {"spec": {"knobs": None}})] * 4


@pytest.mark.parametrize(("status", "seconds", "tries"), [(503, 0, 1), (409, 60, 1), (422, 60, 1), (403, 60, 7)])
def test_an_error_that_retrying_does_not_mend_has_the_servers_message(server, status, seconds, tries):
    with pytest.raises(ApiError, match="as scripted") as raised:
        server.client(*[status] * 10).with_retries(seconds).patch("lanes", LANE, {})

    assert (raised.value.status, len(server.asked)) == (status, tries)


def test_a_failed_handshake_is_said_in_one_line(server):
    with pytest.raises(ApiError, match=r"does not answer \(.*SSL.*\).*check the kubeconfig"):
        server.client(scheme="https").patch("lanes", LANE, {})
