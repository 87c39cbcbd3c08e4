"""Lanewright, except that a promotion's step is where someone gets SIGKILL.

The file `kill` holds the step and the victim's process id, and is used once.
"""

import os
import signal
from pathlib import Path

from lanewright.cli.main import main
from lanewright.production import swap

announce = swap.announce


def announce_and_kill(step, *rest):
    announce(step, *rest)
    order = Path("kill")
    if order.exists() and order.read_text().split()[0] == step:
        victim = int(order.read_text().split()[1])
        order.unlink()
        os.kill(victim, signal.SIGKILL)


swap.announce = announce_and_kill
main()
