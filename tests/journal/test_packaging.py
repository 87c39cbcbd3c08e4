import ast
import subprocess
import sys
import tomllib
import zipfile

import pytest

import lanewright
from tests.support.workbench import ROOT

SOURCE, ALONE = ROOT / "src" / "lanewright" / "journal", ROOT / "packages" / "lanewright-journal"
USE = """
from lanewright.journal import Archive
archive = Archive()
archive.add("e12", "I sold the boat.")
print(archive.search("who sells boats?")[0].id, Archive.__module__.split(".")[0])
"""


def test_the_library_imports_only_itself_and_the_standard_library():
    nodes = [node for path in SOURCE.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level != 1}

    assert "json" in names
    assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names


def test_the_copies_that_each_package_needs_are_current():
    assert (ROOT / "go/journal/language.json").read_bytes() == (SOURCE / "language.json").read_bytes()
    assert {(folder / "LICENSE").read_text() for folder in (ALONE, ROOT / "go/journal")} == {
        (ROOT / "LICENSE").read_text()
    }
    assert tomllib.loads((ALONE / "pyproject.toml").read_text())["project"]["version"] == lanewright.__version__


@pytest.mark.slow
def test_both_wheels_install_together_and_each_outlives_the_other(tmp_path):
    def pip(*words):
        subprocess.run([sys.executable, "-m", "pip", "--quiet", *words], check=True)

    def used():
        return subprocess.check_output([python, "-I", "-c", USE], text=True).split()

    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, ALONE)
    [whole], [alone] = tmp_path.glob("lanewright-*.whl"), tmp_path.glob("lanewright_journal-*.whl")
    assert not set(zipfile.ZipFile(whole).namelist()) & set(zipfile.ZipFile(alone).namelist())

    pip("--python", python, "install", "--no-index", alone)  # which would fail if it had a dependency
    assert used() == ["e12", "lanewright_journal"]
    pip("--python", python, "install", "--no-deps", whole)
    assert used() == ["e12", "lanewright"]
    pip("--python", python, "uninstall", "--yes", "lanewright")
    assert used() == ["e12", "lanewright_journal"]
    pip("--python", python, "install", "--no-deps", "--no-compile", whole)
    pip("--python", python, "uninstall", "--yes", "lanewright-journal")
    assert used() == ["e12", "lanewright"]
