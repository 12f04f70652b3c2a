"""What a table needs from a file format."""

import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from gzip import BadGzipFile
from typing import NamedTuple, Protocol, TypeAlias

import polars as pl
from fastexcel import FastExcelError

from beltwise.detectors.errors import BeltwiseWarning, InputError

PLACE = "place"


class Bookmark(NamedTuple):
    """Where to go on reading a file."""

    offset: int
    """In bytes, or in rows where the format has an index of them."""
    place: int
    """How many lines or rows lie before it."""


Batch: TypeAlias = tuple[Bookmark | None, pl.DataFrame]
"""Some rows and, if the format lets a reader begin with them, their bookmark."""


class Source(Protocol):
    header: Sequence[str | None]  # None for a field that is no column
    unit: str = "line"  # What a place counts
    decimal_mark: str = "."
    guards_formulas: bool = False
    periods: Collection[int] = ()  # Fields whose numbers count months or the like

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        """Frames with `PLACE` and at least those fields, each named by its position, in any type that holds it.

        Only the fields that are not among `texts` may be parsed, since that loses their spelling.
        """


def warn(message: str) -> None:
    warnings.warn(message, BeltwiseWarning, stacklevel=2)


@contextmanager
def one_line_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        cause = "is no table, or is text in an encoding that its first megabyte does not show"
        raise InputError(f'{name} {cause}; set data.encoding, such as "cp1252" or "cp932"') from None
    except (BadGzipFile, EOFError, zlib.error, FastExcelError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is damaged or is no table ({cause}); export it again") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}; check the path") from None
