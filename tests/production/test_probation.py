"""Probation through a real `serve`, with a scripted engine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lanewright.production.probation import saved
from tests.production.rig import everything_stored
from tests.support.workbench import wait_until


@pytest.fixture
def told(monkeypatch):
    """What a webhook has been told."""
    events = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            events.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        monkeypatch.setenv("LANEWRIGHT_WEBHOOK", f"http://127.0.0.1:{server.server_port}/a-secret-path")
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        yield events
        server.shutdown()
        thread.join()


def chat(rig, numbers):
    for number in numbers:
        body = {"model": "chat", "messages": [{"role": "user", "content": f"Private question {number}"}]}
        assert rig.request("/v1/chat/completions", body)[0] == 200


def probation_metrics(rig):
    with rig.open("/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample.value for family in families for sample in family.samples if "probation" in sample.name]


def test_harm_is_rolled_back_once_across_a_restart_with_its_evidence_and_no_request_dropped(rig, told):
    rig.lane()
    rig.serve()
    chat(rig, range(20))
    assert rig.status()["probation"] is None
    rig.end()
    rig.serve()
    rig.json("promote", rig.run("threads=2"))
    chat(rig, range(20, 23))
    wait_until(lambda: (probation := saved.load("chat").probation) and probation.requests == 3)
    assert probation_metrics(rig) == [1, 0, 0]
    rig.kill()
    assert "revision 2, watching: nothing is worse than on revision 1 in 3 requests" in rig.call("status")[1]
    rig.serve()

    with rig.load("chat") as streams:
        rig.faults("mute@2")
        chat(rig, range(23, 40))
        wait_until(lambda: told and streams[-1][1] == 1)

    [*_, rollback, alarm] = rig.json("history", "chat")["history"]
    assert (rollback["action"], rollback["outcome"], rollback["revision"]) == ("rollback", "done", 1)
    assert "replies were empty, against 0.0% on revision 1" in rollback["reason"]
    assert [(each["event"], each["text"]) for each in told] == [("rolled_back", f"chat: {alarm['cause']}")]
    assert "threads: 1 " in (rig.folder / "chat.yaml").read_text()
    assert rig.status()["probation"]["state"] == "rolled_back"
    assert probation_metrics(rig) == [0, 1, 1]
    assert [each["kind"] for each in rig.json("drift", code=1)["lanes"][0]["differences"]] == ["probation"]

    rig.faults("mute")  # a revision that was rolled back to is not on probation
    chat(rig, range(40, 60))
    rig.json("start", "chat")
    rig.json("drift")
    assert rig.end() == 0
    assert [action for action, *_ in rig.history()][-3:] == ["rollback", "alarm", "start"]
    assert not any(text in everything_stored() + rig.log().encode() for text in (b"Private question", b"a-secret-path"))


def test_a_webhook_that_is_no_url_is_refused_and_not_shown(rig, monkeypatch):
    monkeypatch.setenv("LANEWRIGHT_WEBHOOK", "hooks.example/a-secret-path")

    said = rig.refused("serve", rig.lane())

    assert "LANEWRIGHT_WEBHOOK" in said
    assert "a-secret-path" not in said
