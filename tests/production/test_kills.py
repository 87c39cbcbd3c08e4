"""SIGKILL at each step of a promotion."""

from pathlib import Path

import pytest

from lanewright.production.swap import STEPS
from tests.support.workbench import wait_until

pytestmark = pytest.mark.slow

KILLER = [Path(__file__).with_name("killer.py")]
BEFORE_THE_SWITCH = list(STEPS)[: list(STEPS).index("switch") + 1]
STEPS_OF = {
    "together": [step for step in STEPS if step != "hold"],
    "turns": [step for step in STEPS if step not in ("drain", "stop")],
}


def settled(rig, threads, done):
    """One engine, which the file, the history and the answers all agree on."""
    wait_until(lambda: not rig.json("status")["lanes"][0]["changing"])
    [engine] = rig.engines()
    history = rig.json("history", "chat")["history"]
    assert (engine[engine.index("--threads") + 1], rig.ask()) == (str(threads), f"t{threads}")
    assert f"threads: {threads}   # one is plenty" in (rig.folder / "chat.yaml").read_text()
    assert [(entry["action"], entry["outcome"]) for entry in history[-2:]] == [
        ("promote", "began"),
        ("promote", "done" if done else "interrupted"),
    ]
    assert history[-1]["changes"][0]["candidate" if done else "baseline"] == threads
    assert history[-1]["revision"] == rig.status()["revision"] == threads
    assert rig.json("drift")["verdict"] == "pass"


@pytest.mark.parametrize("schedule", STEPS_OF)
def test_a_killed_serve_returns_to_exactly_one_revision(rig, schedule):
    rig.lane(schedule=schedule)
    rig.serve(program=KILLER)
    threads = 1

    for step in STEPS_OF[schedule]:
        (rig.folder / "kill").write_text(f"{step} {rig.process.pid}")
        assert "ended before it answered" in rig.refused("promote", rig.run(f"threads={threads + 1}"))
        assert rig.process.wait() == -9
        rig.serve(program=KILLER)

        threads += step not in BEFORE_THE_SWITCH
        settled(rig, threads, step not in BEFORE_THE_SWITCH)


@pytest.mark.parametrize("schedule", STEPS_OF)
def test_a_killed_promote_is_finished_by_the_supervisor(rig, schedule):
    rig.lane(schedule=schedule)
    rig.serve(program=KILLER)

    with rig.load("chat"):
        for threads, step in enumerate(STEPS_OF[schedule], 2):
            promoting = rig.bench.start("promote", rig.run(f"threads={threads}"))
            (rig.folder / "kill").write_text(f"{step} {promoting.pid}")
            promoting.communicate()

            assert promoting.returncode == -9
            settled(rig, threads, True)
