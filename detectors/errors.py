"""How Beltwise reports trouble that the user can mend."""

import errno
import os
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_NAMES_SHOWN = 8
_SHORTAGES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


class InputError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the remedy."""


class DamageError(InputError):
    """Stored bytes are no longer what was written."""


class PassingError(InputError):
    """The machine lacks something for now, such as disk space. The same call may succeed later."""


class BeltwiseWarning(UserWarning):
    """The work went ahead, but not quite as the user may expect."""


def file_error(path: object, error: OSError, remedy: str) -> InputError:
    """The remedy is for the errors that waiting does not mend."""
    if error.errno in _SHORTAGES:
        return PassingError(f"{path}: {error.strerror}; make room, or raise the limit")
    return InputError(f"{path}: {error.strerror}; {remedy}")


def listing(names: Iterable[object]) -> str:
    """Quote the first few names for a message."""
    shown = [repr(name) for name in islice(names, _NAMES_SHOWN + 1)]
    return ", ".join(shown[:_NAMES_SHOWN]) + (", ..." if len(shown) > _NAMES_SHOWN else "")


def printable(text: str) -> str:
    """So that a user's text cannot steer a terminal."""
    return text if text.isprintable() else repr(text)


def for_shell(word: object, system: str = os.name) -> str:
    """As it must be typed in a command. Windows knows no single quotes, and its backslashes need none."""
    text = str(word)
    if system != "nt":
        return shlex.quote(text)
    return text if shlex.quote(bare := text.replace("\\", "/")) == bare else f'"{text}"'


def suggestion(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among `known`."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {listing(known)}"
