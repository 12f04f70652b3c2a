"""From a path to a table. The content tells the format, since standard input has no suffix."""

import codecs
import gzip
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO

import polars as pl

from beltwise.configs.schema import Columns
from beltwise.detectors.errors import InputError
from beltwise.stream.tables.delimited import Delimited
from beltwise.stream.tables.formats import ColumnarReader, JsonLinesReader, sheet_to_csv
from beltwise.stream.tables.source import Source, one_line_errors, warn
from beltwise.stream.tables.table import FileTable

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
"""The few letters in a table of numbers cannot tell more code pages apart."""
_SAMPLE_SIZE = 1 << 20


@contextmanager
def open_table(path: str | Path, columns: Columns | None = None, name: str | None = None) -> Iterator[FileTable]:
    """Open a table in any accepted format. `-` is standard input. `name` is what messages call it."""
    name, columns = name or name_of_file(path), columns or Columns()
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        with one_line_errors(name):
            source = _source(name, rereadable(Path(path), Path(scratch)), Path(scratch), columns)
            table = FileTable(name, source, columns, is_in_place=not any(Path(scratch).iterdir()))
        yield table


def name_of_file(path: str | Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def rereadable(path: Path, scratch: Path) -> Path:
    """The file itself or, for a pipe, a copy in `scratch`."""
    if str(path) == "-":
        return _copy(sys.stdin.buffer, scratch)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file in it")
    with path.open("rb") as file:
        return path if file.seekable() else _copy(file, scratch)


def _copy(stream: IO[bytes] | gzip.GzipFile, scratch: Path) -> Path:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        shutil.copyfileobj(stream, file)
    return Path(file.name)


def _encoding_of(start: bytes) -> str | None:
    if start.isascii() and b"\0" not in start:  # chardet takes a tenth of a short command's time to load
        return None
    import chardet

    return chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=_SAMPLE_SIZE)["encoding"]


def _source(name: str, path: Path, scratch: Path, stated: Columns) -> Source:
    with path.open("rb") as file:
        start = file.read(_SAMPLE_SIZE)
    if start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed:
            return _source(name, _copy(packed, scratch), scratch, stated)
    if start.startswith(b"PAR1\x15"):
        return ColumnarReader(pl.scan_parquet(path.resolve(), glob=False))
    if start.startswith(b"ARROW1\0"):
        return ColumnarReader(pl.scan_ipc(path.resolve(), glob=False))
    if start.startswith(b"PK\x03\x04"):
        sheet_to_csv(name, path, scratch / "sheet", stated.sheet)
        return Delimited(name, scratch / "sheet", stated, unit="row")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or a locked workbook; save it as xlsx without a password, or as CSV")
    encoding = codecs.lookup(stated.encoding or _encoding_of(start) or "utf-8").name
    if encoding == "cp1252" and not stated.encoding:
        warn(f"{name} is read as Windows-1252; if its names look wrong, set data.encoding")
    if not encoding.startswith("utf-8"):
        with path.open(encoding=encoding) as text, (path := scratch / "text").open("w", encoding="utf-8") as copy:
            shutil.copyfileobj(text, copy)
    if start[:64].decode(encoding, "ignore").lstrip("\ufeff \t\r\n").startswith(("{", "[{", "[\n")):
        return JsonLinesReader(name, path)
    return Delimited(name, path, stated)
