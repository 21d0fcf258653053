"""The errors and warnings that users see."""

import difflib
import logging
import warnings
from collections.abc import Iterable


class MargatError(ValueError):
    """Bad input. The message gives the place, the cause and the remedy."""


class UnknownIdError(MargatError):
    """Its remedy quotes a real id, which a server must not tell its clients. They get the `cause`."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause


def for_a_client(error: MargatError) -> str:
    return error.cause if isinstance(error, UnknownIdError) else str(error)


class MargatWarning(UserWarning):
    """The work went on, but the user should know about this."""


def warn(message: str) -> None:
    warnings.warn(message, MargatWarning, stacklevel=3)


def log_notes(notes: Iterable[str]) -> None:
    """What was assumed or repaired, for Python's users. The command prints its notes itself."""
    for note in notes:
        logging.getLogger("margat").warning("margat: %s", note)


def choices(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among `known`."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {listed}."
