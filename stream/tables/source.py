"""What a table needs from a file format."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from gzip import BadGzipFile
from typing import NamedTuple, Protocol, TypeAlias

import polars as pl
from fastexcel import FastExcelError

from beltwise.detectors.errors import InputError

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

    def batches(self, numbers: Collection[int], texts: Collection[int], start: Bookmark | None) -> Iterator[Batch]:
        """Frames with `PLACE` and at least those fields, each named by its position, in any type that holds it.

        Only the fields that are not among `texts` may be parsed, since that loses their spelling.
        """


@contextmanager
def one_line_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as CSV UTF-8, xlsx or Parquet") from None
    except (BadGzipFile, EOFError, zlib.error, FastExcelError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is damaged or is no table ({cause}); export it again") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}; check the path") from None
