"""Lanewright, except that a promotion's step is where someone gets SIGKILL.

The file `kill` holds the step and the victim's process id, and is used once.
"""

import os
import signal
from pathlib import Path

from lanewright.cli.main import main
from lanewright.production import swap

reach = swap.reach


def reach_and_kill(step, *rest):
    reach(step, *rest)
    order = Path("kill")
    if order.exists() and order.read_text().split()[0] == step:
        victim = int(order.read_text().split()[1])
        order.unlink()
        os.kill(victim, signal.SIGKILL)


swap.reach = reach_and_kill
main()
