"""`adapter gate`: store a run for each candidate, boot one twin with them all, prove, generate, and judge."""

from __future__ import annotations

import asyncio
import json
import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from lanewright import paths
from lanewright.checks.result import Result
from lanewright.checks.settings import judge_proofs
from lanewright.compare.recorder import RecordedProgress
from lanewright.engines.evidence import Reading
from lanewright.engines.lora import IF_UNKNOWN, by_effect
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.device_lease import lease_device
from lanewright.servers.launch.launch import Launch, lane_redactor
from lanewright.servers.launch.prepare import check_lane, prepare_launch
from lanewright.servers.managed import ManagedServer
from lanewright.servers.proofs import Proof, against_digests
from lanewright.servers.side import describe_side
from lanewright.stats.rules import RISK, overall
from lanewright.store.runs import Record, Recording, open_store
from lanewright.voice.gate.generate import Sampling, generate_samples
from lanewright.voice.gate.judge import LEAST_PROMPTS, AdapterJudge
from lanewright.voice.gate.rule import AxisCheck, GateSample, prompts_needed
from lanewright.voice.lora.card import write_card
from lanewright.voice.lora.export import base_of, check_fits, export, library
from lanewright.voice.lora.weights import Adapter
from lanewright.voice.pairs.folder import Pairs, open_pairs
from lanewright.voice.stored import digest


@dataclass(frozen=True)
class _Arm:
    adapter: Adapter
    name: str  # in the twin
    run: Recording


def pairs_of(adapters: Sequence[Adapter], given: Path | None) -> Pairs:
    """Open the pairs that the adapters were trained on, since copying is measured against those."""
    known = [adapter.training.pairs for adapter in adapters if adapter.training]
    if not given and (silent := [adapter.label for adapter in adapters if not adapter.training]):
        raise LanewrightError(f"{silent[0]} does not say what it was trained on", remedy="name that with --pairs")
    pairs = open_pairs(given or Path(known[0].path))
    for adapter in adapters:
        if adapter.training and adapter.training.pairs.digest != pairs.manifest.digest:
            what = f"{adapter.label} was not trained on these pairs as they are now"
            raise LanewrightError(what, where=str(pairs.path), remedy="name its own with --pairs, and gate it alone")
    return pairs


def _name(adapter: Adapter) -> str:
    return f"{adapter.name}-{adapter.digest.removeprefix('sha256:')[:8]}"


def _with_adapters(plain: Launch, adapters: Sequence[Adapter], folder: Path, progress: Progress) -> Launch:
    """Prepare the lane with these adapters, in place of any that it already offers by name."""
    lane, lora = plain.lane, plain.engine.lora
    base = base_of(describe_side(plain), lane.folder, progress)
    for adapter in adapters:
        check_fits(adapter, base, progress)
    files = {_name(adapter): str(export(adapter, base, folder, _name(adapter))) for adapter in adapters}
    needs = lora.hot.ready(lane, max(adapter.rank for adapter in adapters)) if lora.hot else {}
    change = {"knobs": lane.knobs | {lora.knob: lora.value(files)}, "args": tuple(needs.get("args", lane.args))}
    return prepare_launch(lane.model_copy(update=change), progress, beside=plain)


def _opening(adapter: Adapter, plain: Launch, launch: Launch, judge: AdapterJudge, frozen: Record) -> Record:
    """Return what is stored before the twin boots, in the form of an AdapterRun."""
    empty: Record = {name: [] for name in ("proofs", "baseline_proofs", "checks", "gains", "matches", "side_by_side")}
    return empty | {
        "kind": "adapter",
        **dict.fromkeys(("verdict", "axes", "error", "series", "matrix", "shape", "schedule", "timing")),
        "adapter": {"name": adapter.label, "path": str(adapter.folder), "digest": adapter.digest},
        "changes": [{"setting": "adapter", "baseline": None, "candidate": adapter.label}],
        "gate": asdict(judge.rule) | {"confidence": 1 - 2 * RISK},
        "frozen": frozen,
        "plan": {},
        "figures": {},
        "warnings": [],
        "baseline": describe_side(plain),
        "candidate": describe_side(launch),
    }


def _proof(launch: Launch, effects: Record, name: str) -> Proof:
    """Prove this adapter alone. The knob's own proof would be that of the worst."""
    lora = launch.engine.lora
    files = lora.paths(launch.knobs)
    key = name if name in effects else files[name]
    reading = by_effect(Reading(name if key in effects else None, ()), [key], effects)
    reading = against_digests(reading, [launch.digests[lora.knob][list(files).index(name)]])
    status, quotes = reading.status or "unknown", "\n".join(reading.quotes) or "the engine does not list it"
    emitted = shlex.join(launch.emitted[lora.knob])
    return Proof(
        "adapter", name, emitted, reading.observed, status, quotes, IF_UNKNOWN if status == "unknown" else None
    )


async def _sample(
    twin: ManagedServer, arms: Sequence[_Arm], judge: AdapterJudge, frozen: Record, progress: Progress
) -> None:
    launch, requests = twin.launch, frozen["requests"]
    lora, at_once = launch.engine.lora, frozen["sampling"]["concurrency"]

    def taken(label: str, side: str, takers: Sequence[_Arm], number: int, sample: GateSample) -> None:
        progress.step(f"{label} is writing: {number + 1} of {len(requests)}")
        for arm in takers:
            arm.run.add_sample("voice", number, side, asdict(sample))

    try:
        await twin.start()
        async with twin.watching("the gate"):
            knobs = {name: value for name, value in launch.knobs.items() if launch.engine.knobs[name].refers_to}
            facts = await launch.engine.gather(twin.client, knobs, (), progress)
            proven: list[tuple[_Arm, Result]] = []
            for arm in arms:
                proof = _proof(launch, facts["effects"], arm.name)
                check = judge_proofs([], [proof], [proof.knob])[0]
                arm.run.update(
                    launch.redactor.data({"proofs": [asdict(proof)], "checks": [AxisCheck(None, check).document()]})
                )
                if check.verdict == "fail":  # it would only write what the base does
                    arm.run.update({"verdict": "fail"})
                else:
                    proven.append((arm, check))
            if not proven:
                return
            noted = partial(taken, "the base model", "baseline", [arm for arm, _ in proven])
            base = await generate_samples(twin.client, requests, lora.uncached, at_once, noted)
            for arm, check in proven:
                fields = lora.picking(launch.knobs)[arm.name] | lora.uncached
                noted = partial(taken, arm.adapter.label, "candidate", [arm])
                found = judge.compare(base, await generate_samples(twin.client, requests, fields, at_once, noted))
                verdict = overall([check.verdict, found["verdict"]])
                arm.run.update(
                    found | {"verdict": verdict, "checks": [AxisCheck(None, check).document(), *found["checks"]]}
                )
    finally:
        await twin.stop()


def _freeze(adapters: Sequence[Adapter], pairs: Pairs, judge: AdapterJudge, sampling: Sampling) -> Record:
    prompts = judge.texts.prompts
    frozen = {
        "candidate_digests": [adapter.digest for adapter in adapters],
        "pairs_digest": pairs.manifest.digest,
        "corpus_digest": pairs.manifest.corpus.digest,
        "sampling": asdict(sampling),
        "requests": [sampling.request(pair, number, judge.rule.max_tokens) for number, pair in enumerate(prompts)],
    }
    return frozen | {"digest": digest(json.dumps([frozen, asdict(judge.rule)]))}


def run_gate(
    lane: Lane, adapters: Sequence[Adapter], pairs: Pairs, judge: AdapterJudge, sampling: Sampling, progress: Progress
) -> list[Record]:
    started, progress = time.monotonic(), RecordedProgress(progress, lane_redactor(lane))
    adapters = list({adapter.digest: adapter for adapter in adapters}.values())
    if lane.twin.host:
        remedy = "run the gate on that host"
        raise LanewrightError("a twin on another host cannot read the adapter", where=lane.where("twin"), remedy=remedy)
    count, rule = len(judge.texts.prompts), judge.rule
    if count < (needed := max(LEAST_PROMPTS, prompts_needed(min(rule.copy_margin, rule.damage_margin)))):
        progress.warn(f"{count} prompts can show a failure, but a pass takes at least {needed}")
    check_lane(lane)
    plain, frozen = prepare_launch(lane, progress), _freeze(adapters, pairs, judge, sampling)
    with open_store(paths.home()) as store:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gate-", dir=library())))
            launch = _with_adapters(plain, adapters, folder, progress)
            reserved = stack.enter_context(lease_device([lane], progress))
            openings = (_opening(adapter, plain, launch, judge, frozen) for adapter in adapters)
            runs = [stack.enter_context(store.recording(lane.name, opening)) for opening in openings]
            arms = [_Arm(adapter, _name(adapter), run) for adapter, run in zip(adapters, runs, strict=True)]
            progress.note(f"run {', '.join(run.id for run in runs)}: candidates, prompts, seeds and rule are frozen")
            lease = stack.enter_context(reserved.without_production(progress, *(run.lock for run in runs)))
            twin, error = ManagedServer(launch, "twin", lease, runs[0].folder, progress), None
            twin.where_to_read_log = "with `lanewright runs last --log twin`"
            try:
                asyncio.run(_sample(twin, arms, judge, frozen, progress))
            except LanewrightError as raised:
                error = launch.redactor.text(str(raised))
                raise
            finally:
                timing = {"wall_seconds": time.monotonic() - started, "engine_seconds": twin.engine_seconds}
                for run in runs:
                    run.update({"timing": timing, "warnings": progress.warnings, "error": error})
                    for log in runs[0].folder.glob("*.log") if run is not runs[0] else ():
                        shutil.copy(log, run.folder)
        records = [store.find(run.id) for run in runs]
    for adapter in adapters:
        write_card(adapter, progress)
    return records
