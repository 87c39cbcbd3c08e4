"""One probe, against a twin of a lane or a running server."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lanewright.checks.bench import NEED_COMPLETIONS, NEED_COUNTS, Bench, Result, run_probe
from lanewright.checks.extras import Extras
from lanewright.compare.failure import TwinError
from lanewright.compare.record import RecordedProgress
from lanewright.compare.solo import Solo, solo
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.remote import Server, connected

_SAMPLES, _SAMPLE_LETTERS = 4, 200


def bench(
    probe: str, target: Lane | Server, extras: Extras, turn: Mapping[str, int], progress: Progress
) -> dict[str, Any]:
    redactor = lane_redactor(target) if isinstance(target, Lane) else target.redactor
    progress = RecordedProgress(progress, redactor)
    if isinstance(target, Lane):
        extras.recall.refuse_if_short(target.knobs.get("max_context"))
        with solo(target, progress) as held:
            result = asyncio.run(_on_twin(probe, held, extras, turn))
            held.keep_logs = result.verdict == "fail"
    else:
        result = asyncio.run(_on_server(probe, target, extras, turn, progress))
    document: dict[str, Any] = redactor.data(
        {
            "verdict": result.verdict,
            "probe": probe,
            "lane": target.name if isinstance(target, Lane) else None,
            "url": None if isinstance(target, Lane) else target.url,
            "checks": [asdict(check) for check in result.checks],
            "figures": result.figures,
            "warnings": progress.kept,
        }
    )
    return document


async def _on_twin(probe: str, held: Solo, extras: Extras, turn: Mapping[str, int]) -> Result:
    try:
        async with held.twins() as twins, twins.using("twin", f"the {probe} probe") as target:
            return await run_probe(probe, Bench(target, held.launch.lane, extras, turn, held.progress))
    except TwinError as failure:
        return Result([failure.as_check()])


async def _on_server(probe: str, server: Server, extras: Extras, turn: Mapping[str, int], progress: Progress) -> Result:
    text = extras.recall.life.text if extras.recall.life else ""
    starts = range(0, len(text), max(_SAMPLE_LETTERS, len(text) // _SAMPLES))
    sample = "".join(f" {text[start : start + _SAMPLE_LETTERS]}" for start in starts)
    async with connected(server, progress, sample=sample, needs_counts=probe in NEED_COUNTS) as target:
        if target.chat_only and probe in NEED_COMPLETIONS:
            what = f"the probe {probe} needs /v1/completions, which this server refuses"
            raise LanewrightError(what, where=server.url, remedy="try load, workload, recall or serving")
        if target.engine is None:
            progress.note("this server shows no tokenizer, so sizes in tokens are estimates")
        usual_sizes = Lane(name="server", engine="unknown", model="unknown")
        return await run_probe(probe, Bench(target, usual_sizes, extras, turn, progress))
