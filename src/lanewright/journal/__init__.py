"""Long memory for an agent, written so that each prompt extends the last and the engine's prefix cache stays warm."""

from ._archive import Archive
from ._errors import DreamError, InputError, JournalError, JournalWarning, StoreError
from ._journal import Journal
from ._values import Attempt, Dream, Entry, Epoch, Hit, Policy, Request, Tail, Turn, Usage

__all__ = [
    "Archive",
    "Attempt",
    "Dream",
    "DreamError",
    "Entry",
    "Epoch",
    "Hit",
    "InputError",
    "Journal",
    "JournalError",
    "JournalWarning",
    "Policy",
    "Request",
    "StoreError",
    "Tail",
    "Turn",
    "Usage",
]
