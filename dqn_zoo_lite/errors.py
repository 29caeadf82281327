"""Errors that a command reports in a line or two, without a traceback."""


class UserError(Exception):
    """The base class. The message names the cause, and the command exits with `exit_code`."""

    exit_code = 2


class ValidationError(UserError):
    """An argument is invalid, or conflicts with a stored run. No work has been done."""


class RunError(UserError):
    """A run failed after it had started."""

    exit_code = 1


class RunInterruptedError(UserError):
    """A signal stopped the work, and the same command resumes it."""

    exit_code = 75  # EX_TEMPFAIL of sysexits.h.


class DirectoryLockedError(UserError):
    """Another process holds the directory's lock."""

    exit_code = 73  # EX_CANTCREAT of sysexits.h.
