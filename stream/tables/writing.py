"""Writing a table a chunk at a time."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Protocol

import msgspec
import numpy as np
import polars as pl

from beltwise.detectors.archive import replacing
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.tables.cells import guarded

_BYTES_IN_MEMORY = 1 << 26


class Writer(Protocol):
    def write(self, columns: Mapping[str, Values]) -> None:
        """Append rows, with the same columns each time. NaN and None are empty cells."""

    def finish(self) -> None:
        """Called by `open_writer` after the last chunk."""
        return


class _CsvWriter(Writer):
    def __init__(self, file: IO[bytes], separator: str = ",") -> None:
        self._file = file
        self._separator = separator
        self._has_header = False

    def write(self, columns: Mapping[str, Values]) -> None:
        if not self._has_header:
            self._append(pl.DataFrame([list(columns)], orient="row"))
            self._has_header = True
        self._append(_frame(columns))

    def _append(self, frame: pl.DataFrame) -> None:
        frame = frame.with_columns(guarded(pl.col(pl.String)).name.keep())
        # Not to the file, since polars would hide a closed pipe in an error of its own.
        frame.write_csv(text := BytesIO(), include_header=False, separator=self._separator)
        self._file.write(text.getbuffer())
        self._file.flush()


class _JsonLinesWriter(Writer):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, columns: Mapping[str, Values]) -> None:
        # JSON has no infinity, and null would read back as missing.
        records = [
            {name: str(value) if value in (math.inf, -math.inf) else value for name, value in row.items()}
            for row in _frame(columns).iter_rows(named=True)
        ]
        self._file.write(msgspec.json.Encoder().encode_lines(records))


class _ParquetWriter(Writer):
    """polars cannot append to Parquet, so the chunks wait on disk."""

    def __init__(self, file: IO[bytes], scratch: Path) -> None:
        self._file = file
        self._scratch = scratch
        self._parts: list[Path] = []

    def write(self, columns: Mapping[str, Values]) -> None:
        self._parts.append(self._scratch / str(len(self._parts)))
        _frame(columns).write_parquet(self._parts[-1], compression="lz4")

    def finish(self) -> None:
        parts = [pl.scan_parquet(part, glob=False) for part in self._parts] or [pl.LazyFrame()]
        pl.concat(parts, how="vertical_relaxed").sink_parquet(self._file)


def write_scratch(path: Path, chunks: Iterable[Mapping[str, Values | pl.Series]]) -> None:
    """Arrow for this process alone, so it is neither packed nor synced. Later chunks wait beside it."""
    parts = []
    size = 0.0
    for at, frame in enumerate(map(_frame, chunks)):
        size += frame.estimated_size()
        if size <= _BYTES_IN_MEMORY:
            parts.append(frame.lazy())
        else:
            frame.write_ipc(part := path.with_suffix(f".{at}"))
            parts.append(pl.scan_ipc(part, glob=False))
    pl.concat(parts).sink_ipc(path, compression="uncompressed")


def _frame(columns: Mapping[str, Values | pl.Series]) -> pl.DataFrame:
    series = {
        name: pl.Series(values.tolist(), dtype=pl.String, strict=False)
        if isinstance(values, np.ndarray) and values.dtype == object
        else pl.Series(values)
        for name, values in columns.items()
    }
    return pl.DataFrame(series).with_columns(pl.selectors.float().cast(pl.Float64).fill_nan(None))


_WRITERS: dict[str, Callable[[IO[bytes], Path], Writer]] = {
    ".csv": lambda file, _: _CsvWriter(file),
    ".tsv": lambda file, _: _CsvWriter(file, "\t"),
    ".jsonl": lambda file, _: _JsonLinesWriter(file),
    ".parquet": _ParquetWriter,
}


@contextmanager
def open_writer(path: str | Path | None) -> Iterator[Writer]:
    """Write CSV to standard output, or a file in the format of its suffix, which appears only once it is whole."""
    if path is None or str(path) == "-":
        sys.stdout.flush()
        yield _CsvWriter(sys.stdout.buffer)
        return
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS or Path(path).is_dir():
        raise InputError(f"{path} cannot be written as a table; name a file that ends in one of {listing(_WRITERS)}")
    with (
        replacing(Path(path)) as draft,
        draft.open("wb") as file,
        TemporaryDirectory(prefix=".beltwise-", dir=draft.parent) as scratch,
    ):
        writer = _WRITERS[suffix](file, Path(scratch))
        yield writer
        writer.finish()
