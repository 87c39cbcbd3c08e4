"""Capture a real engine's evidence as a fixture.

    python -m tests.support.capture NAME LANE.yaml [KNOB=VALUE | --FLAG=VALUE]...

writes tests/fixtures/NAME.log and, if the engine served, NAME.json. Local folders are replaced by neutral ones.
A NAME under flags/ also keeps the lane's args, and its behaviour in every respect that a flag can move.
"""

import asyncio
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from lanewright import paths
from lanewright.config.load import load_lane
from lanewright.engines.base import Effect
from lanewright.engines.flags import options
from lanewright.progress import Progress
from lanewright.servers.effects import observe
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.profile import gather_evidence
from lanewright.servers.proofs import prove
from tests.support.servers import booted
from tests.support.workbench import ROOT


async def capture(launch, folder, for_flags):
    try:
        async with booted(launch, folder) as server:
            flags = [option.flag for option in options(launch.lane.args)] * for_flags
            evidence = await gather_evidence(server, [*launch.knobs, *flags])
            log, kept = (folder / "twin-1.log").read_bytes(), {}
            if for_flags:
                kept = {"args": launch.lane.args, "settings": await launch.engine.settings(server.client)}
                kept["behaviour"] = await observe(server, get_args(Effect))
            return evidence, log, kept
    except EngineFailedError as error:
        print(error)
        return None, (folder / "twin-1.log").read_bytes(), {}


def main(name, lane, *changes):
    launch = prepare_launch(load_lane(Path(lane), changes), Progress())
    with tempfile.TemporaryDirectory() as folder:
        evidence, log, kept = asyncio.run(capture(launch, Path(folder), name.startswith("flags/")))
    files = {".log": log.decode()}
    if evidence:
        kept |= {"knobs": evidence.knobs, "facts": evidence.facts, "repeat": asdict(evidence.repeat)}
        files[".json"] = json.dumps(kept) + "\n"
        for proof in prove(launch, evidence):
            print(proof.knob, proof.status, proof.observed, proof.evidence, sep=" | ")
    build = Path(launch.build.command[0]).parents[1]
    local = {build: "/engine", paths.cache(): "/cache", launch.lane.folder: "/lane", Path.home(): "/home"}
    for suffix, text in files.items():
        for folder, neutral in local.items():
            text = text.replace(str(folder), neutral)
        (ROOT / "tests" / "fixtures" / f"{name}{suffix}").write_bytes(text.encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
