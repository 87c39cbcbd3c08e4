"""`lanewright.journal` where only lanewright-journal is installed.

Lanewright's own `journal/` folder takes precedence over this file. The two distributions share no file, so either can
be uninstalled without breaking the other.
"""

from lanewright_journal import *  # noqa: F403
from lanewright_journal import __all__ as __all__
