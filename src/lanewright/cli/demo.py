"""`demo`."""

from __future__ import annotations

import shlex
import shutil
import sys
from pathlib import Path

from lanewright.cli import extras, output


def demo(as_json: output.JsonFlag = False) -> None:
    """Run three real canaries on a small model.

    The first time, it downloads llama.cpp and SmolLM2-135M-Instruct: about 500 MB without a GPU.
    """
    from lanewright.checks.plan import Plan
    from lanewright.compare.canary import run_canary
    from lanewright.compare.demo import CHANGES, write_lane
    from lanewright.compare.report.terminal import verdict_lines
    from lanewright.config.flags import as_changes
    from lanewright.config.load import load_lane

    path = write_lane()
    command, lane = _own_command(), shlex.quote(str(path))
    runs = []
    for number, (question, option, change) in enumerate(CHANGES, 1):
        words = f"--flag={change}" if option == "--flag" else f"{option} {change}"
        heading = [f"{number} of {len(CHANGES)}. {question}", f"$ {command} canary {lane} {words} --quick"]
        candidate = load_lane(path, as_changes([change], None) if option == "--flag" else [change])
        output.print_lines(heading, stderr=as_json)
        with extras.showing_comparison(as_json) as progress:
            runs.append(run_canary(load_lane(path), candidate, progress, Plan(quick=True)))
        output.print_lines(["", *verdict_lines(runs[-1]), ""], stderr=as_json)
    if as_json:
        output.print_json({"runs": [run.document() for run in runs]})
        return
    output.print_plain(
        "What to try next:\n"
        f"  {command} runs {runs[0].id}   # every proof and digest of the first run\n"
        f"  {command} report {runs[0].id}   # the same as a page, with charts\n"
        f"  {command} canary {lane} --set speculation=ngram\n"
        f"  cp {lane} my-lane.yaml   # then name your own model and knobs in it\n"
    )


def _own_command() -> str:
    """What to type to get this program: `make demo` does not put it on the PATH."""
    script = Path(sys.executable).with_name("lanewright")
    if shutil.which("lanewright") or not script.exists():
        return "lanewright"
    return shlex.quote(str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script))
