"""Canary a change to an LLM server on a twin before it reaches production.

These names and `lanewright.journal` are the Python API. Every other module is internal.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

__all__ = ["LanewrightError", "list_runs", "read_run", "run_canary"]
__version__ = "0.1.0"

if TYPE_CHECKING:
    from lanewright.api import list_runs, read_run, run_canary
    from lanewright.errors import LanewrightError
else:

    def __getattr__(name):
        """Loaded on first use, so that importing the journal imports nothing else."""
        if name not in __all__:
            raise AttributeError(f"module 'lanewright' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("lanewright.api"), name)

    def __dir__():
        return [*globals(), *__all__]
