"""`bisect` on the scripted engine, where each of a few made-up flags brings on a fault."""

import json
import re
import signal
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

from lanewright.cli.main import app
from lanewright.errors import LanewrightError
from tests.support import workbench
from tests.support.workbench import wait_until, write_script

FLAGS = {
    "--garble": "garbles",
    "--left*--right": "garbles",
    "--crash": "crashes",
    "--drift": "drifts",
    "--rope-freq-base": "worse",
    "--die": "dies",
    "--stick": "never-ready",
}
HARMLESS = ["--one", "--two", "--three"]


def engine(path, fault=""):
    cases = "\n".join(f'case "$* " in *\\ {flag}\\ *) FAULT={fault};; esac' for flag, fault in FLAGS.items())
    needy = 'case "$* " in *--needed\\ *) ;; *--needy\\ *) echo "error: unknown argument: --needy"; exit 1;; esac'
    script = Path(workbench.__file__).with_name("scripted_engine.py")
    start = f'export FAULT\nexec "{sys.executable}" -S "{script}" "$@"'
    return write_script(path, f'case "$*" in *--help*) exit;; esac\nFAULT={fault}\n{cases}\n{needy}\n{start}')


def lanes(bench, args, **fields):
    bench.scripted_lane(file="good.yaml", **fields)
    bench.scripted_lane(file="bad.yaml", args=args, **fields)
    engine(bench.folder / "server")
    return "good.yaml", "bad.yaml"


def command(bench, *words):
    with chdir(bench.folder):
        return CliRunner().invoke(app, list(words), catch_exceptions=False)


def bisect(bench, *words):
    done = command(bench, "bisect", *words, "--json")
    found = json.loads(done.stdout)
    assert done.exit_code == {"pass": 0, "fail": 1, "inconclusive": 3}[found["verdict"]]
    return found


def test_one_flag_among_eight_takes_seven_boots_and_one_pause_of_production(bench):
    production = {"stop": "echo stop >> events", "start": "echo start >> events"}
    args = [*HARMLESS, "--four", "--five", "--garble", "--seven", "--eight"]

    found = bisect(bench, *lanes(bench, args, twin={"production": production}))

    assert (found["guilty"], found["check"], found["rest"]) == (["--garble"], "generation", "good")
    assert found["boots"] == len(bench.lines("pids")) == 7
    events = bench.lines("events")
    assert (events[0], events[-1], events.count("stop"), events.count("start")) == ("stop", "start", 1, 1)
    confirming = json.loads(command(bench, "runs", found["causes"][0]["run"], "--json").stdout)
    assert [check["name"] for check in confirming["checks"]] == ["boot", "generation"]
    assert "Crate 15" in found["causes"][0]["reproduction"]


def test_a_failed_canary_suggests_it_and_its_secrets_come_from_the_file(bench):
    lane, _ = lanes(bench, [], env={"MY_TOKEN": "sk-0123456789abcdef", "NOTE": "$$5"})
    changes = ["--flag=--garble", "--set", "threads=3", "--only", "settings", "--flag=--crash"]
    suggested = re.search(
        r"`lanewright (bisect \S+)` finds which of the 3", command(bench, "canary", lane, *changes).stdout
    )

    done = command(bench, *suggested[1].split())

    assert done.stdout.startswith("FAIL  chat: --crash\n  This alone fails boot.")
    assert "sk-0123" not in done.output and str(bench.folder) not in done.stdout
    assert "MY_TOKEN='***' NOTE='$5'" in done.stdout


@pytest.mark.lengthy
def test_a_pair_and_another_cause_are_found_past_mixtures_that_do_not_boot(bench):
    args = ["--needy", "--left", "--garble", "--right", "--needed"]

    found = bisect(bench, *lanes(bench, args), "--check", "Generation")

    assert sorted(cause["guilty"] for cause in found["causes"]) == [["--garble"], ["--left", "--right"]]
    assert "skipped" in {trial["outcome"] for trial in found["trials"]}


@pytest.mark.lengthy
def test_a_mixture_that_does_not_boot_for_its_own_reason_is_not_the_cause(bench):
    assert bisect(bench, *lanes(bench, ["--needy", "--crash", "--needed"]))["guilty"] == ["--crash"]


@pytest.mark.lengthy
def test_a_part_of_a_trade_is_held_to_the_trades_budget(bench):
    good, bad = lanes(bench, ["--drift", "--rope-freq-base", "10"], gate={"depth": 256, "likelihood_drop": 0.4})

    found = bisect(bench, good, bad)

    assert (found["guilty"], found["check"], found["rest"]) == (["--rope-freq-base=10"], "likelihood", "good")
    assert bisect(bench, *lanes(bench, ["--drift"]))["check"] == "fidelity"


@pytest.mark.lengthy
def test_a_stored_canary_names_the_check_until_a_lane_changes(bench):
    good, bad = lanes(bench, ["--one", "--garble"])
    canary = json.loads(command(bench, "canary", good, "--candidate", bad, "--json").stdout)

    def first_checks(*options):
        run = bisect(bench, good, bad, *options)["trials"][0]["run"]
        return json.loads(command(bench, "runs", run, "--json").stdout)["plan"]["checks"]

    assert canary["verdict"] == "fail" and first_checks() == ["generation"]
    lanes(bench, ["--garble"])
    assert first_checks() == []


@pytest.mark.lengthy
def test_an_engine_that_dies_on_the_way_gets_the_earlier_requests_too(bench):
    found = bisect(bench, *lanes(bench, ["--one", "--die"]))

    assert (found["guilty"], found["check"], found["rest"]) == (["--die"], "health", "good")


@pytest.mark.lengthy
def test_the_first_bad_of_the_listed_builds_is_found_past_one_that_does_not_boot(bench):
    faults = ["", "", "crashes", "garbles", "garbles"]
    good = bench.scripted_lane(file="good.yaml", build={"executable": "./b0"})
    bad = bench.scripted_lane(file="bad.yaml", build={"executable": "./b4"}, args=["--one"])
    builds = [f"--build={engine(bench.folder / f'b{at}', fault)}" for at, fault in enumerate(faults)]

    [cause] = bisect(bench, good, bad, *builds[1:4], "--check=generation")["causes"]

    named = [f"build.executable={bench.folder}/b{at}" for at in range(5)]
    assert (cause["last_good"], cause["skipped_builds"], cause["guilty"]) == (named[1], [named[2]], [named[3]])
    assert "`build.executable=b3`, after `build.executable=b1`" in cause["reproduction"]


def test_a_lane_that_is_no_worse_has_nothing_guilty(bench):
    good, bad = lanes(bench, HARMLESS)

    found, same = bisect(bench, good, bad, "--check", "generation"), bisect(bench, good, good)

    assert (found["verdict"], found["guilty"], found["boots"]) == ("pass", [], 2)
    assert (same["verdict"], same["guilty"], same["boots"]) == ("pass", [], 0)


@pytest.mark.lengthy
def test_the_time_limit_ends_it_as_inconclusive(bench):
    found = bisect(bench, *lanes(bench, ["--stick"]), "--time-limit", "1")

    assert (found["verdict"], found["guilty"]) == ("inconclusive", [])
    assert "time limit" in found["summary"]


@pytest.mark.lengthy
def test_an_interrupt_restores_production_and_shows_the_suspects(bench):
    production = {"stop": "true", "start": "echo start >> events"}
    words = lanes(bench, ["--stick", "--garble"], twin={"production": production})
    script = (bench.folder / "server").read_text()
    (bench.folder / "server").write_text(
        script.replace("export FAULT", 'case "$*" in *--garble*) FAULT=garbles;; esac')
    )
    process = bench.start("bisect", *words, "--check", "generation", "--json")
    wait_until(lambda: bench.lines("events").count("engine up") == 3, 300)

    process.send_signal(signal.SIGINT)
    found = json.loads(process.communicate()[0])

    assert (found["verdict"], found["guilty"], found["suspects"]) == ("inconclusive", [], ["--stick", "--garble"])
    assert bench.lines("events")[-1] == "start"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["good.yaml"], "one lane file is not enough"),
        (["last"], "no run matches"),
        (["good.yaml", "bad.yaml", "--check", "generashun"], "did you mean 'generation'"),
        (["good.yaml", "bad.yaml", "--build", "9222"], "both lanes have the same build"),
        (["good.yaml", "old.yaml", "--build", "./nowhere"], "there is no executable"),
        (["good.yaml", "vllm.yaml"], "cannot be mixed"),
    ],
)
def test_bad_input_is_refused_before_anything_boots(bench, words, complaint):
    bench.scripted_lane(file="old.yaml", build={"version": "8646"})
    bench.lane("vllm.yaml", engine="vllm", model="some/model")
    lanes(bench, ["--garble"])

    with pytest.raises(LanewrightError, match=complaint):
        command(bench, "bisect", *words)

    assert bench.lines("pids") == []
