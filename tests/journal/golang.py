"""Go for the tests: the one on the PATH, or else conda-forge's, installed into the cache."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from lanewright import paths
from lanewright.engines.installer import install_package
from lanewright.files import write_atomically
from lanewright.progress import Progress, one_at_a_time
from tests.support.workbench import ROOT

MODULE = ROOT / "go" / "journal"
VERSION = "1.26.3"
HOME = paths.cache() / "go"  # read before any test moves the cache


@functools.cache
def _tools():
    if found := shutil.which("go"):
        return Path(found).resolve().parent
    prefix, progress = HOME / VERSION, Progress()
    with one_at_a_time(prefix, progress):
        if not (prefix / "installed").exists():
            assert install_package("go-nocgo", VERSION, "", prefix, progress), f"conda-forge has no Go {VERSION}"
            (prefix / "installed").touch()
    return prefix / "bin"


def run(tool, *words):
    # With telemetry on, Go leaves a process behind.
    write_atomically(HOME / "config" / "go" / "telemetry" / "mode", "off")
    settings = {"GOCACHE": str(HOME / "build"), "XDG_CONFIG_HOME": str(HOME / "config"), "GOFLAGS": "-buildvcs=false"}
    env = os.environ | settings | {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOPROXY": "off"}
    env["PATH"] = os.pathsep.join([str(_tools()), env["PATH"]])  # `go doc` runs `go`
    done = subprocess.run([_tools() / tool, *words], cwd=MODULE, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(package, folder):
    run("go", "build", "-o", folder / Path(package).name, f"./{package}")
    return folder / Path(package).name
