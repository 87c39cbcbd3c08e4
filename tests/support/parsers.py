"""Give an engine's own argument parser the command lines that Lanewright renders."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.flags import SupportedFlags
from lanewright.lane import Lane
from lanewright.models.resolve import Model
from lanewright.progress import Progress, one_at_a_time
from lanewright.servers.launch.arguments import effective_knobs, emit_knobs
from lanewright.servers.launch.launch import Launch
from tests.support import tools
from tests.support.workbench import ROOT


def install(folder, *requirements):
    """Install just these wheels into a folder, and nothing that they depend on."""
    options = ["--no-compile", "--no-deps", "--target", folder]
    subprocess.run([sys.executable, ROOT / ".ci" / "install.py", *options, *requirements], check=True)
    return folder


def wheels(*pinned):
    """Return a folder in the cache with these wheels."""
    folder = tools.HOME / "wheels" / "-".join(pinned).replace("==", "-")
    with one_at_a_time(folder, Progress()):
        if not (folder / "installed").exists():
            (install(folder, *pinned) / "installed").touch()
    return folder


@dataclass(frozen=True)
class Parser:
    """`code` defines `parser`, from the packages in `folder`. See run_parser.py."""

    folder: Path
    code: str
    skipped: tuple = ()
    python: tuple = (sys.executable, "-I", "-S")  # by default it sees no other package

    def ask(self, lines=()):
        """Return its `help`, the setting of each of its `flags`, and for each of `lines` the settings or an error."""
        asked = {"folders": [str(self.folder)], "code": self.code, "skipped": self.skipped, "lines": list(lines)}
        command = [*self.python, Path(__file__).with_name("run_parser.py")]
        done = subprocess.run(command, input=json.dumps(asked), capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])


def knob_sets(engine, samples):
    """Yield each knob with each of its known values, or else its sample, beside the samples of what it is part of."""
    for name, knob in engine.knobs.items():
        values = knob.choices.known if knob.choices else (True, False) if knob.type is bool else [samples[name]]
        beside = {knob.part_of: samples[knob.part_of]} if knob.part_of else {}
        yield from (beside | {name: knob.typed(value)} for value in values)


def rendered(engine, help_text, knobs, args=()):
    """Return what a twin passes to a build with this help."""
    lane = Lane(name="chat", engine=engine.name, model="owner/repo", knobs=knobs, args=args)
    build, knobs = Build((), "the wheel", SupportedFlags.from_help(help_text)), effective_knobs(lane, engine)
    launch = Launch(lane, engine, build, Model(lane.model), knobs, emit_knobs(lane, engine, build, knobs), key="a-key")
    return launch.argv(61000)
