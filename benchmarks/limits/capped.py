"""Run one trial in a child process that has a cap on its memory and its CPU time, and judge how it ended."""

import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lanewright.cli.main import main
from lanewright.errors import LanewrightError
from lanewright.journal import JournalError

ADDRESS_SPACE = 2 << 30
ACCEPT_SECONDS, REFUSE_SECONDS = 60, 5
MOST_GROWTH = 20  # for ten times the input
NOISE_SECONDS = 0.05
_WALL_SECONDS = 900  # for a child that waits for ever, and so uses no CPU
_REFUSED, _CRASHED = 2, 70

Step = Callable[[int], object]


@dataclass(frozen=True)
class Trial:
    name: str
    make: Step  # writes an input of that size into the current folder
    use: Step
    size: int = 0
    says: str | None = None  # a pattern for its refusal; None if it must be accepted
    grows: bool = False  # whether a tenth of it is tried too


@dataclass(frozen=True)
class Ending:
    code: int
    seconds: float
    peak_bytes: int
    said: str


def limit(name: str, size: int, make: Step, use: Step, says: str, grows: bool = False) -> list[Trial]:
    """At the limit, and one past it."""
    return [Trial(name, make, use, size, None, grows), Trial(f"{name}+1", make, use, size + 1, says)]


def command(line: str) -> Step:
    def run(_: int) -> None:
        sys.argv = ["lanewright", *line.split()]
        main()

    return run


def nothing(_: int) -> None:
    pass


def run(trial: Trial, size: int) -> Ending:
    """The input is made in a child of its own, so that making it counts for nothing."""
    seconds = REFUSE_SECONDS if trial.says else ACCEPT_SECONDS
    with tempfile.TemporaryDirectory(prefix="lanewright-limits-") as folder:
        if (made := _child(lambda: trial.make(size), Path(folder), None)).code:
            raise RuntimeError(f"the input of {trial.name} could not be made:\n{made.said}")
        return _child(lambda: trial.use(size), Path(folder), seconds)


def miss(trial: Trial, ending: Ending, tenth: Ending | None = None) -> str | None:
    last = ending.said.strip().rpartition("\n")[2][-160:]
    if ending.code < 0:
        return "ran out of time" if -ending.code in (signal.SIGXCPU, signal.SIGALRM) else f"signal {-ending.code}"
    if ending.code == _CRASHED or re.search("Traceback|has a bug", ending.said):
        return f"crashed: {last}"
    if (ending.code == _REFUSED) != bool(trial.says):
        return "accepted" if trial.says else f"refused: {last}"
    if trial.says and not re.search(trial.says, ending.said):
        return f"does not name the limit: {last}"
    if tenth and (why := miss(trial, tenth)):
        return f"a tenth of it: {why}"
    return "grows faster than its input" if tenth and growth(ending, tenth) > MOST_GROWTH else None


def growth(whole: Ending, tenth: Ending) -> float:
    return whole.seconds / max(tenth.seconds, NOISE_SECONDS)


def _child(work: Callable[[], object], folder: Path, seconds: int | None) -> Ending:
    sys.stdout.flush()
    with tempfile.TemporaryFile() as output:
        if not (child := os.fork()):
            try:
                os.dup2(output.fileno(), 1)
                os.dup2(output.fileno(), 2)
                sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1)
                os.chdir(folder)
                os.environ["LANEWRIGHT_HOME"] = str(folder / "home")
                if seconds:
                    _cap(seconds)
                os._exit(_exit_code(work))
            finally:
                os._exit(_CRASHED)
        _, status, usage = os.wait4(child, 0)
        output.seek(max(0, output.seek(0, os.SEEK_END) - (64 << 10)))
        said = output.read().decode(errors="replace")
    return Ending(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10, said)


def _cap(seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(_WALL_SECONDS)


def _exit_code(work: Callable[[], object]) -> int:
    """A function's refusal is given the exit code that the command line would give it."""
    try:
        work()
    except SystemExit as ended:
        return int(ended.code or 0)
    except (LanewrightError, JournalError) as error:
        print(error)
        return _REFUSED
    except BaseException:
        traceback.print_exc()
        return _CRASHED
    return 0
