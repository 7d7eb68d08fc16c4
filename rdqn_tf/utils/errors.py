"""The errors that a command reports without a traceback."""

from __future__ import annotations


class ExplainedError(Exception):
    """An error whose message is sufficient, so that a command prints no traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message  # Unlike `str(error)`, this omits the call stack that gin appends.


class UsageError(ExplainedError, ValueError):
    """An invalid command, configuration or argument."""


class RunError(ExplainedError, RuntimeError):
    """A runtime failure, such as a non-finite loss or the exit of a required process."""
