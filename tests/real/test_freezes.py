"""A real llama.cpp in production is left alone during a long prefill, and replaced when it freezes."""

import asyncio

import openai
import psutil
import pytest

from tests.production.conftest import rig as rig
from tests.production.rig import serving, shorten, until
from tests.real.test_production import small_lane

pytestmark = pytest.mark.slow


async def test_a_long_prefill_with_a_queue_behind_it_is_no_freeze_and_sigstop_is(rig, monkeypatch):
    shorten(monkeypatch, "instance", _PULSE_SECONDS=0.5)
    shorten(monkeypatch, "liveness", FROZEN_SECONDS=2)
    knobs = {"max_context": 8192, "max_sequences": 1, "threads": 1}
    async with serving(small_lane(rig, "chat", knobs=knobs)) as it:
        lane = it.lanes["chat"]
        engine = psutil.Process(lane.active.process.pid)

        def ask(text, **options):
            messages = [{"role": "user", "content": text}]
            return asyncio.ensure_future(it.client.chat.completions.create(model="chat", messages=messages, **options))

        prefills = [ask(f"{number} " + "word " * 7000, max_tokens=1) for number in range(8)]
        await until(lambda: lane.route.in_flight == len(prefills))
        await asyncio.sleep(6)
        assert (it.status()["chat"]["state"], lane.route.restarts) == ("ready", 0)
        assert not any(prefill.done() for prefill in prefills)

        engine.suspend()
        await until(lambda: it.status()["chat"]["state"] == "unresponsive")
        waiting = ask("Hello", max_tokens=1)

        errors = await asyncio.gather(*prefills, return_exceptions=True)
        assert {(type(error), error.code) for error in errors} == {(openai.InternalServerError, "engine_failed")}
        assert ((await waiting).usage.completion_tokens, lane.route.restarts) == (1, 1)
