"""What an installed copy has: its files, and its dependencies."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest

from tests.support.workbench import ROOT

SOURCE = ROOT / "src" / "lanewright"
PIP = [sys.executable, "-m", "pip", "--quiet"]


def plain(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"lanewright"}


def test_every_import_is_declared_and_every_dependency_is_imported_and_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    base, extras = set(map(plain, project["dependencies"])), project["optional-dependencies"]
    allowed = {"voice/train": set(map(plain, extras["train"])), "operator": set(map(plain, extras["kubernetes"]))}
    providers, used = metadata.packages_distributions(), set()
    for file in SOURCE.rglob("*.py"):
        needed = {plain(providers.get(name, [name])[0]) for name in imported(file)}
        assert needed <= base.union(*(names for part, names in allowed.items() if SOURCE / part in file.parents)), file
        used |= needed

    assert used == base.union(*allowed.values())
    assert used <= {plain(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "-w", folder, ROOT], check=True)
    [file] = folder.glob("*.whl")
    return file


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}

    files = (file for file in SOURCE.rglob("*") if file.is_file() and file.suffix != ".pyc")
    assert packed == {str(file.relative_to(SOURCE.parent)) for file in files}


@pytest.mark.slow
def test_a_copy_installed_from_the_wheel_runs_a_canary(wheel, bench):
    """It borrows this environment's dependencies. benchmarks/install.py tries whole installs, and from a Git URL."""
    site = bench.folder / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-compile", "--target", site, wheel], check=True)
    # With a cache of its own, it does not queue for the device behind other tests.
    env = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(bench.folder / "cache")}
    installed = {"env": env, "cwd": bench.folder, "text": True}
    location = subprocess.check_output([sys.executable, "-c", "import lanewright; print(lanewright)"], **installed)
    canary = ["canary", bench.scripted_lane(), "--only", "settings"]

    verdict = subprocess.check_output([sys.executable, site / "bin" / "lanewright", *canary], **installed)

    assert str(site) in location
    assert verdict.startswith("PASS")
