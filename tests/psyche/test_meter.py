import asyncio
from types import SimpleNamespace

import pytest

from lanewright.completion import Completion
from lanewright.engines.registry import ENGINES
from lanewright.psyche.home import Home
from lanewright.psyche.meter import RequestMeter
from lanewright.servers.server import Server

REPLY = Completion(prompt_tokens=90, output_tokens=10, cached_tokens=0)


@pytest.mark.parametrize(
    ("gauge", "pool", "source", "usage"),
    [("vllm:kv_cache_usage_perc", 1000, "engine", 0.25), ("other", 1000, "counted", 0.1), ("other", None, None, None)],
)
async def test_kv_usage_is_the_engines_gauge_during_the_request_else_counted_else_unknown(gauge, pool, source, usage):
    values, read = iter([0, 0.25]), asyncio.Event()

    async def text(_):
        read.set()
        return f"{gauge} {next(values, 0)}"

    target = Server(SimpleNamespace(text=text), ENGINES["vllm"])
    meter = RequestMeter(Home(target, target, pool), 6, lambda *_: None)
    await meter.find_gauge()
    read.clear()
    meter.begin("Ash", "Ego")
    watcher = asyncio.create_task(meter.watch())
    await (read.wait() if source == "engine" else watcher)
    watcher.cancel()

    assert (meter.kv_source, meter.row("Ash", "Ego", "turn", REPLY)["kv_usage"]) == (source, usage)
