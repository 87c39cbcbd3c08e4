"""What the library raises, and what it warns of."""

from __future__ import annotations


class JournalError(Exception):
    """The base of every error here. Its message says what was wrong, where, and what to do."""


class InputError(JournalError, ValueError):
    """An argument was refused, and nothing changed."""


class StoreError(JournalError):
    """A file is damaged, too new, held by another writer, or cannot be written."""


class DreamError(JournalError):
    """The model failed or answered nonsense. The journal is as it was."""


class JournalWarning(UserWarning):
    """Opening changed something: a torn record was set aside, archive entries restored, or the system text replaced."""
