"""Use an engine's own sleep mode, which frees its device and keeps its process. Both steps are verified."""

from __future__ import annotations

import asyncio
import time

from lanewright.client import RequestError
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import EngineLog
from lanewright.production.instance import Instance

_LOG_SECONDS = 2  # an engine's workers write their lines after its reply
_KNOWN_PROMPT = "One, two, three, four, five, six,"


async def _known_reply(instance: Instance) -> str:
    return (await instance.client.complete(_KNOWN_PROMPT, 8)).text


async def fall_asleep(instance: Instance, discard: bool) -> bool:
    """Put the engine to sleep, and return whether its log shows that memory was freed. It answers 200 either way."""
    launch, process = instance.launch, instance.process
    own = launch.engine.serving_traits.own_sleep
    assert own
    if discard and not own.can_reload(launch.knobs):
        return False
    process.note(usable=False)
    try:
        reply = await _known_reply(instance)
        mark = process.log.stat().st_size
        await own.sleep(instance.client, discard)
    except RequestError:
        return False
    deadline = time.monotonic() + _LOG_SECONDS
    while True:
        with process.log.open("rb") as log:
            log.seek(mark)
            since = EngineLog.of(line.decode(errors="replace") for line in log)
        reading = launch.engine.knobs[own.knob].read(True, Evidence(launch.knobs, since))
        if reading or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.05)
    if freed := bool(reading and reading.observed):
        process.note(usable=True, asleep={"discarded": discard, "reply": reply})
    return freed


async def wake(instance: Instance) -> str | None:
    """Wake the engine, and return what is wrong with it afterwards, if anything."""
    own, asleep = instance.launch.engine.serving_traits.own_sleep, instance.notes["asleep"]
    assert own
    instance.process.note(usable=False)
    try:
        await own.wake(instance.client, asleep["discarded"])
        if await _known_reply(instance) != asleep["reply"]:
            return "it answers differently than before its sleep"
    except RequestError as error:
        return error.what
    instance.process.note(usable=True, asleep=None)
    return None
