"""A forked command must be told from one in a new interpreter by its speed alone."""

import pytest

from tests.support import forkserver
from tests.support.workbench import Workbench


@pytest.mark.parametrize("words", [["render", "lane.yaml", "--json"], ["canary", "naïve.yaml"], ["--nonesuch"]])
def test_a_fork_says_what_a_new_interpreter_says(bench, words):
    bench.scripted_lane()

    forked, fresh = forkserver.run(words, bench.folder, 600), Workbench(bench.folder).run(*words)

    assert (forked.returncode, forked.stdout, forked.stderr) == (fresh.returncode, fresh.stdout, fresh.stderr)


def test_a_change_to_where_modules_are_found_needs_a_new_interpreter(bench, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(bench.folder))

    assert forkserver.run(["--version"], bench.folder, 600) is None
