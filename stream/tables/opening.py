"""From a path to a table. The content tells the format, since standard input has no suffix."""

import gzip
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO

from beltwise.detectors.errors import InputError
from beltwise.stream.tables.delimited import Delimited
from beltwise.stream.tables.formats import JsonLinesReader, ParquetReader, sheet_to_csv
from beltwise.stream.tables.source import Source, one_line_errors
from beltwise.stream.tables.table import FileTable


@contextmanager
def open_table(path: str | Path, name: str | None = None) -> Iterator[FileTable]:
    """Open a table in any accepted format. `-` is standard input. `name` is what messages call it."""
    name = name or name_of_file(path)
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        with one_line_errors(name):
            source = _source(name, rereadable(Path(path), Path(scratch)), Path(scratch))
            table = FileTable(name, source, is_in_place=not any(Path(scratch).iterdir()))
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


def _source(name: str, path: Path, scratch: Path) -> Source:
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed:
            return _source(name, _copy(packed, scratch), scratch)
    if start.startswith(b"PAR1\x15"):
        return ParquetReader(path)
    if start.startswith(b"PK\x03\x04"):
        sheet_to_csv(name, path, scratch / "sheet")
        return Delimited(name, scratch / "sheet", unit="row")
    if start.decode("utf-8-sig", "ignore").lstrip().startswith(("{", "[{", "[\n")):
        return JsonLinesReader(name, path)
    return Delimited(name, path)
