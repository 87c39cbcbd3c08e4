"""What an installed copy has: its files, and its dependencies."""

import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest

from tests.support.workbench import ROOT

SOURCE = ROOT / "src" / "lanewright"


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


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    packed = {name for name in zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist() if ".dist-info/" not in name}

    files = (file for file in SOURCE.rglob("*") if file.is_file() and file.suffix != ".pyc")
    assert packed == {str(file.relative_to(SOURCE.parent)) for file in files}
