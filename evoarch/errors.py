"""The exception types, and the shared wording of error messages."""

import difflib
import enum
from collections.abc import Iterable

__all__ = ["AbortSearch", "FailureKind", "ProcessKilled", "TrialError", "unknown"]


class UserError(Exception):
    """Raised for invalid input. The command line prints its message without a traceback."""


def unknown(what: str, name: object, choices: Iterable[str]) -> UserError:
    """Create the error for a name that is not among the valid choices.

    Args:
        what: The kind of name, such as "metric".
        name: The name that was given.
        choices: The valid names.

    Returns:
        An error for the caller to raise, which lists the choices and suggests the closest one.
    """
    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    choice_list = ", ".join(by_lower_case.values()) or "none"
    return UserError(f"Unknown {what} {name!r}.{hint} Choices: {choice_list}.")


class RepeatedFailureError(UserError):
    """Raised when a search is aborted because its trials keep failing."""


class Stopped(Exception):
    """Raised by `Context.report` in a trial that the stopping rule has decided to stop early."""


class AbortSearch(UserError):
    """Raised inside a trial for a setup error that every trial would have.

    The search ends at once with this message. The trial runs again when the search is resumed.
    """


class FailureKind(enum.StrEnum):
    """Why a trial failed. The rules for retrying trials and aborting a search read only this."""

    ERROR = "error"
    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    NAN = "nan"
    INFRASTRUCTURE = "infrastructure"


class TrialError(Exception):
    """Raised inside a trial to fail it with a message and a `FailureKind`, without a traceback."""

    def __init__(self, message: str, kind: FailureKind = FailureKind.ERROR) -> None:
        super().__init__(message)
        self.kind = kind


class ProcessKilled(TrialError):
    """Raised inside a trial whose child process was terminated by a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
