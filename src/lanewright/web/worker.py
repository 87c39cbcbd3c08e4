"""The process of a psyche that the page started. It inherits the run's lock."""

import sys
from contextlib import suppress
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.psyche.loop import live_run
from lanewright.psyche.record import open_record

if __name__ == "__main__":
    with suppress(LanewrightError), open_record(Path(sys.argv[1])) as run:  # the record keeps the cause
        live_run(run, Progress())
