"""Probation on a real llama.cpp."""

import pytest

from tests.production.conftest import rig as rig
from tests.real.test_production import small_lane
from tests.support.workbench import wait_until

pytestmark = pytest.mark.slow


def test_a_promotion_that_cuts_replies_short_is_rolled_back_and_no_request_is_dropped(rig):
    """A limit on the server's side, which short requests never meet."""
    small_lane(rig, "chat", knobs={"max_context": 512, "max_sequences": 2, "threads": 1})
    rig.serve()

    def ask(number):
        messages = [{"role": "user", "content": f"Say in one word what comes after {number}."}]
        schema = {"const": "the next one"}  # a small model does not end its reply by itself
        body = {"model": "chat", "messages": messages, "json_schema": schema}
        status, reply = rig.request("/v1/chat/completions", body)
        assert status == 200, reply
        return reply["choices"][0]["finish_reason"]

    assert {ask(number) for number in range(10, 30)} == {"stop"}
    with rig.load("chat", max_tokens=2, temperature=0) as streams:
        rig.json("promote", rig.run("args=--n-predict 2"))
        reasons = []
        while rig.status()["revision"] == 2 and len(reasons) < 100:
            reasons.append(ask(30 + len(reasons)))
        wait_until(lambda: rig.status()["probation"]["state"] == "rolled_back" and streams[-1][1] == 1, 300)

    assert reasons[0] == "length"
    assert ask(10) == "stop"
    assert "replies were cut off, against 0.0% on revision 1" in rig.call("history", "chat")[1]
    assert {revision for _, revision, _ in streams} == {1, 2}
