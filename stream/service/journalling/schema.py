"""The journal's tables, and the checksums by which each shows that it still holds what was written."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from typing import Any, TypeAlias

from xxhash import xxh3_64_intdigest, xxh32_intdigest

Row: TypeAlias = tuple[int, int, Any, int]
"""A key, a number, the content or a reference to it, and a checksum."""
PRAGMAS = (
    *("page_size = 16384", "journal_mode = WAL", "synchronous = FULL", "secure_delete = OFF"),
    "fullfsync = ON",  # on macOS, a plain fsync leaves the data in the drive's cache
    f"journal_size_limit = {64 << 20}",  # the write-ahead log grows while a reader is open, and shrinks after
)
_MIGRATIONS = (
    (
        "CREATE TABLE log (position INTEGER PRIMARY KEY, volume INTEGER NOT NULL, entries BLOB NOT NULL)",
        "CREATE TABLE outputs (stop INTEGER PRIMARY KEY, start INTEGER NOT NULL, content BLOB NOT NULL)",
        "CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    ),
    ("ALTER TABLE log ADD COLUMN checksum INTEGER", "ALTER TABLE outputs ADD COLUMN checksum INTEGER"),
)
"""From each format to the next, beginning with an empty file. Rows of format 1 keep a null for a checksum."""
JOURNAL_FORMAT = len(_MIGRATIONS)
ROW_BYTES = 64
"""About what SQLite adds to the content of a row."""
_KEY_AND_CONTENT = {"log": ("position", "entries"), "outputs": ("stop", "content")}
_REVISION, _CHECKSUM = "marks revision", "marks checksum"
"""Two rows about all the other marks."""


def migrate(db: sqlite3.Connection, stored_format: int) -> None:
    """Within a transaction."""
    for step in _MIGRATIONS[stored_format:]:
        for statement in step:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {JOURNAL_FORMAT}")


def row(key: int, number: int, content: bytes) -> Row:
    """Of the log or of the outputs, with its checksum. SQLite's integers have room for 63 bits of that."""
    return key, number, content, xxh3_64_intdigest(content, xxh3_64_intdigest(b"%d %d" % (key, number))) >> 1


def is_sound(key: int, number: object, content: object, checksum: int | None = None) -> bool:
    """One flipped bit can also change a column's type."""
    return type(number) is int and type(content) is bytes and checksum in (None, row(key, number, content)[-1])


def delete_rows(db: sqlite3.Connection, table: str, last: int, room: int) -> int:
    """The oldest, up to the key `last` or until their bytes have used up the `room`. Returns what is left of that."""
    key, content = _KEY_AND_CONTENT[table]
    lengths = db.execute(f"SELECT {key}, length({content}) FROM {table} WHERE {key} <= ? ORDER BY {key}", (last,))
    reached = None
    with closing(lengths):
        while room > 0 and (found := lengths.fetchone()):
            reached, length = found
            room -= (length or 0) + ROW_BYTES
    db.execute(f"DELETE FROM {table} WHERE {key} <= ?", (reached,))
    return room


def _checksum_of(name: str, value: int | None) -> int:
    return 0 if value is None else xxh32_intdigest(f"{name} {value}".encode())


class MarksTable:
    """Named numbers. The table's checksum is the sum of theirs, so a commit need only look at those that it changes.

    Attributes:
        revision: How many commits have changed them.
    """

    def __init__(self, db: sqlite3.Connection, stored_format: int) -> None:
        self.values: dict[str, int] = dict(db.execute("SELECT name, value FROM marks")) if stored_format else {}
        self.revision, stored = self.values.pop(_REVISION, 0), self.values.pop(_CHECKSUM, None)
        self._checksum = self._written = sum(map(_checksum_of, self.values, self.values.values()))
        self.is_sound = stored_format < 2 or stored == self._checksum + _checksum_of(_REVISION, self.revision)

    def write(self, db: sqlite3.Connection, changes: Mapping[str, int | None]) -> None:
        """Within a transaction. Call `committed` once that has succeeded."""
        self._written, revision = self._checksum, self.revision + 1
        rows = [(_REVISION, revision)]
        for name, value in changes.items():
            self._written += _checksum_of(name, value) - _checksum_of(name, self.values.get(name))
            if value is None:
                db.execute("DELETE FROM marks WHERE name = ?", (name,))
            else:
                rows.append((name, value))
        rows.append((_CHECKSUM, self._written + _checksum_of(_REVISION, revision)))
        db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", rows)

    def committed(self, changes: Mapping[str, int | None]) -> None:
        self._checksum = self._written
        self.revision += 1
        for name, value in changes.items():
            if value is None:
                self.values.pop(name, None)
            else:
                self.values[name] = value
