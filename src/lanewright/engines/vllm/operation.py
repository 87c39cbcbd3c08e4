"""vLLM in production."""

from __future__ import annotations

from lanewright.client import Client
from lanewright.engines.operation import Operation, OwnSleep
from lanewright.engines.vllm.footprint import footprint
from lanewright.engines.vllm.server import NEEDS_DEV_MODE


async def _sleep(client: Client, discard: bool) -> None:
    await client.text(f"/sleep?level={2 if discard else 1}", {})


async def _wake(client: Client, discarded: bool) -> None:
    if not discarded:
        await client.text("/wake_up", {})
        return
    # Waking only gives the weights room again. Without a reload the engine answers, with noise.
    await client.text("/wake_up?tags=weights", {})
    await client.text("/collective_rpc", {"method": "reload_weights"})
    await client.text("/wake_up?tags=kv_cache", {})
    await client.text("/reset_prefix_cache", {})


OPERATION = Operation(
    usual_port=8000,
    cache_types=("auto", "fp8"),
    footprint=footprint,
    proven_on_twins=(*sorted(NEEDS_DEV_MODE), "scheduling_policy", "max_sequences", "max_batch_tokens"),
    in_flight=("vllm:num_requests_running", "vllm:num_requests_waiting"),
    # reload_weights reads only the main checkpoint, so a separate drafter would be left as noise.
    own_sleep=OwnSleep("sleep_mode", _sleep, _wake, lambda knobs: "draft_model" not in knobs),
)
