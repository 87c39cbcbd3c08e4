"""docs/limits.md says what the code does, and the benchmark that tries the limits can tell a miss."""

import re
import subprocess
import sys

import pytest

from benchmarks.limits import page
from benchmarks.limits.capped import Ending, Trial, miss, nothing
from tests.support.workbench import ROOT

SOURCE = ROOT / "src" / "lanewright"
NOT_ON_INPUT = {"journal._state:MAX_SCALE"}


def test_the_page_has_the_numbers_of_the_code():
    assert page.PAGE.read_text() == page.page(), "run `make docs`"


def test_no_number_in_a_table_is_typed_in():
    rows = [line for line in page.TEMPLATE.read_text().splitlines() if line.startswith("|")]
    assert [row for row in rows if re.search(r"\d", re.sub(r"`.*?`|1/", "", page.FIELD.sub("", row)))] == []


def test_every_constant_named_as_a_limit_is_on_the_page():
    defined = {
        f"{'.'.join(path.relative_to(SOURCE).with_suffix('').parts)}:{name}"
        for path in SOURCE.rglob("*.py")
        for name in re.findall(r"(?m)^(MAX_\w+) = ", path.read_text())
    }
    listed = {name for name, _ in page.FIELD.findall(page.TEMPLATE.read_text())}
    assert defined - listed == NOT_ON_INPUT, "give it a row in benchmarks/limits/page.md, and run `make docs`"


def ended(code, said="", seconds=1.0):
    return Ending(code, seconds, 0, said)


@pytest.mark.parametrize(
    ("says", "ending", "tenth", "why"),
    [
        (None, ended(1), ended(0, seconds=0.1), None),
        ("8 KiB", ended(2, "larger than 8 KiB"), None, None),
        ("8 KiB", ended(0), None, "accepted"),
        ("8 KiB", ended(2, "damaged"), None, "does not name the limit"),
        ("8 KiB", ended(2, "8 KiB: Lanewright has a bug (MemoryError)"), None, "crashed"),
        (None, ended(2, "too large"), None, "refused"),
        (None, ended(-24), None, "ran out of time"),
        (None, ended(0, seconds=10), ended(0, seconds=0.1), "grows faster than its input"),
    ],
)
def test_a_trial_is_judged(says, ending, tenth, why):
    found = miss(Trial("one", nothing, nothing, says=says), ending, tenth)
    assert (found and found.partition(":")[0]) == why


def test_the_benchmark_runs():
    command = [sys.executable, "-m", "benchmarks.limits", "import/depth*", "observatory/*"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1].partition(";")[0]) == (0, "4 trials, 0 missed"), done
