"""Production on a full disk. A limit of zero on the size of `serve`'s files refuses its writes as a full disk does."""

import os
import resource
import signal
import sys

import psutil
import pytest

from tests.support.workbench import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux changes another process's limits")

FULL, ROOM = (0, resource.RLIM_INFINITY), (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
QUICK_RETRIES = (
    "-c",
    "from lanewright.production import served; from lanewright.cli.main import main;"
    "served.FIRST_PAUSE = served.FAILED_PAUSE = 0.01; main()",
)


def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, FULL)


def test_a_full_disk_is_named_and_a_lane_that_failed_on_it_heals(rig):
    serve = psutil.Process(rig.serve(rig.lane(), program=QUICK_RETRIES).pid)
    run = rig.run("threads=2")
    serve.rlimit(resource.RLIMIT_FSIZE, FULL)

    refusal = rig.refused("promote", run)
    os.kill(rig.status()["process"]["pid"], signal.SIGKILL)
    wait_until(lambda: rig.status()["state"] == "failed")
    cause = rig.status()["cause"]
    serve.rlimit(resource.RLIMIT_FSIZE, ROOM)

    wait_until(lambda: rig.status()["state"] == "ready")
    assert "the disk is full" in refusal and "free some space" in refusal and "the disk is full" in cause
    assert rig.ask() == "t1"
    # Failed tries leave no folder, but for one that was under way as the disk got room.
    assert len(list((rig.folder / "home/production/engines").iterdir())) in (2, 3)


def test_an_engine_is_adopted_on_a_full_disk_and_can_be_promoted_once_there_is_room(rig):
    rig.serve(rig.lane())
    engine, run = rig.status()["process"]["pid"], rig.run("threads=2")
    rig.kill()

    shown = rig.bench.run("status", preexec_fn=fill_disk)  # with the log that the kill left
    rig.status()  # which removes it
    serve = rig.bench.start("serve", "chat.yaml", "--port", "0", preexec_fn=fill_disk)
    said = next((line for line in serve.stderr if "adopted" in line or "error" in line), "")

    assert ("adopted the engine" in said, "chat: unsupervised, revision 1" in shown.stdout) == (True, True), said
    assert (rig.status()["process"]["pid"], rig.status()["state"]) == (engine, "ready")
    assert "the disk is full" in rig.refused("promote", run)
    psutil.Process(serve.pid).rlimit(resource.RLIMIT_FSIZE, ROOM)
    assert rig.json("promote", run)["revision"] == 2
    serve.terminate()
    serve.communicate()


def test_a_promotion_without_serve_says_that_the_disk_is_full_and_changes_nothing(rig):
    file = rig.lane()
    before = file.read_text()

    done = rig.bench.run("promote", rig.run("threads=2"), preexec_fn=fill_disk)

    assert (done.returncode, file.read_text()) == (2, before)
    assert "the disk is full" in done.stderr and "free some space" in done.stderr
