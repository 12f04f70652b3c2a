"""Telling a damaged journal from one that cannot be reached just now."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from beltwise.detectors.errors import DamageError, InputError, PassingError, for_shell

_OF_THE_MACHINE = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
"""Result codes that say nothing of the journal's content. They are the low byte of the extended ones."""


def damaged(folder: Path, cause: object) -> DamageError:
    return DamageError(
        f"{folder}: its journal is damaged ({cause}); `beltwise salvage --state {for_shell(folder)}` keeps what "
        "was learnt and every sound decision, says what is lost, and lets the line go on with unused item numbers"
    )


def is_damage(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _OF_THE_MACHINE


@contextmanager
def one_line_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (sqlite3.Error, ValueError) as error:
        if is_damage(error):
            raise damaged(folder, error) from None
        if not all(os.access(path, os.R_OK | os.W_OK) for path in (folder, *folder.glob("journal.*"))):
            raise InputError(f"{folder}: you may not write to its journal; run this as the line's own user") from None
        raise PassingError(f"{folder}: its journal is out of reach ({error}); check the disk's free space") from None


@lru_cache(maxsize=1024)
def say_once(message: str) -> None:
    """For damage that is passed over, and so is met again."""
    logging.getLogger("beltwise").error("%s", message, extra={"reason": "journal_damaged"})
