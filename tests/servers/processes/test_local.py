import os
from pathlib import Path

import pytest

from lanewright.errors import LanewrightError
from lanewright.redact import Redactor
from lanewright.servers.processes.local import Command, OwnedProcess
from tests.support.workbench import is_running, wait_until


def shell(script, folder, log=None):
    return OwnedProcess(Command(["sh", "-c", script], os.environ, folder, Redactor([])), log or folder / "log")


def test_stopping_waits_for_an_orphan_that_ignores_sigterm(tmp_path):
    process = shell("(trap '' TERM; sleep 300 & echo $!); sleep 300", tmp_path)
    wait_until(process.log.read_text)
    orphan = int(process.log.read_text())
    assert is_running(orphan)

    assert process.stop().exit_code is None
    assert not is_running(orphan)


def test_the_workers_of_an_engine_that_exits_go_with_it(tmp_path):
    process = shell("sleep 300 & echo $!; exit 7", tmp_path)
    wait_until(lambda: not process.alive)

    assert not is_running(int(process.log.read_text()))
    assert process.stop().exit_code == 7


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a device that is always full")
def test_a_log_that_cannot_be_written_is_not_blamed_on_the_engine(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    process = shell("echo hello; sleep 300", tmp_path, tmp_path / "full")
    wait_until(lambda: not process.alive)

    with pytest.raises(LanewrightError, match="No space left"):
        process.stop()
