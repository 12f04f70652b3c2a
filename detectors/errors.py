"""How Beltwise reports trouble that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_NAMES_SHOWN = 8


class InputError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the remedy."""


class BeltwiseWarning(UserWarning):
    """The work went ahead, but not quite as the user may expect."""


def listing(names: Iterable[object]) -> str:
    """Quote the first few names for a message."""
    shown = [repr(name) for name in islice(names, _NAMES_SHOWN + 1)]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "")


def printable(text: str) -> str:
    """So that a user's text cannot steer a terminal."""
    return text if text.isprintable() else repr(text)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among `known`."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {listing(known)}"
