"""One look at everything that Lanewright depends on. It changes nothing, and asks no other machine."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from pathlib import Path

from lanewright.store.runs import Record
from lanewright.upkeep import engines, machine, state
from lanewright.upkeep.findings import Findings


def examine(files: Sequence[Path], version: str) -> Record:
    findings = Findings()
    devices = machine.devices_here(findings)
    found = {
        "version": version,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        **devices,
        **machine.folders(findings),
        "builds": engines.builds(findings),
        "default_builds": engines.defaults(),
        "extras": machine.extras(findings),
        "store": state.store_health(findings),
        "serve": state.production(findings),
        "psyches": state.psyches(findings),
        "lanes": [engines.lane_file(file, devices["gpus"], findings) for file in files],
    }
    ordered = findings.worst_first()
    failed = any(finding["severity"] == "error" for finding in ordered)
    return {"verdict": "fail" if failed else "pass", "findings": ordered, **found}
