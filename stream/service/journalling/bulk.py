"""The contents of large commits, in plain files beside the database.

SQLite would write them twice, first to its write-ahead log, and read them once more to drop them. In place of such a
content, its row holds a reference as text: the file's number, an offset and a length. The row's checksum is still that
of the content, so it covers the reference too.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, pairwise
from os import SEEK_END
from pathlib import Path
from typing import BinaryIO

from beltwise.detectors.archive import remove, sync
from beltwise.detectors.errors import file_error

_PREFIX, _SUFFIX = "journal.db-", ".bulk"


class BulkFiles:
    """A file's number is the journal's volume when it was begun. So it holds nothing from the next one's number on."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[int, BinaryIO] = {}
        self._newest: int | None = None
        self._length = 0
        """Of the newest file, as far as commits refer to it."""

    def hold(self, stack: ExitStack) -> None:
        """For a reader, who can then still read a file that the service drops."""
        for number in set(self._numbers()) - self._held.keys():
            with self._unless_missing(number):
                self._held[number] = stack.enter_context(self._path(number).open("rb"))

    def read(self, reference: str) -> bytes | None:
        """None if the reference is damaged, or its file is missing."""
        with suppress(ValueError), ExitStack() as stack:
            number, offset, length = map(int, reference.split())
            with self._unless_missing(number):
                file = self._held.get(number) or stack.enter_context(self._path(number).open("rb"))
                if 0 <= offset <= offset + length <= file.seek(0, SEEK_END):
                    file.seek(offset)
                    return file.read(length)
        return None

    def continue_at(self, volume: int) -> None:
        """For the writer. A file from there on was left by a commit that never ended."""
        for number in self._numbers():
            if number >= volume:
                remove(self._path(number))
            else:
                self._newest, self._length = number, self._path(number).stat().st_size

    @contextmanager
    def storing(self, contents: list[bytes], volume: int, file_bytes: float) -> Iterator[list[str]]:
        """Write and sync them, and give their references. If the block fails, the next contents take their place."""
        if self._newest is None or self._length >= file_bytes or not self._path(self._newest).exists():
            self._path(volume).touch()
            sync(self._folder)
            self._newest, self._length = volume, 0
        with self._path(self._newest).open("r+b") as file:
            file.seek(self._length)
            file.writelines(contents)
        sync(self._path(self._newest))
        edges = list(accumulate(map(len, contents), initial=self._length))
        yield [f"{self._newest} {start} {stop - start}" for start, stop in pairwise(edges)]
        self._length = edges[-1]

    def drop_before(self, volume: int) -> bool:
        """Once no row from before that is left: one file, since each takes milliseconds. Returns whether that was all.

        A file that a reader on Windows holds is left for the next stretch.
        """
        needless = [number for number, following in pairwise(self._numbers()) if following <= volume]
        return not needless or not remove(self._path(needless[0])) or len(needless) == 1

    def _numbers(self) -> list[int]:
        names = (path.stem.removeprefix(_PREFIX) for path in self._folder.glob(f"{_PREFIX}*{_SUFFIX}"))
        return sorted(int(name) for name in names if name.isdecimal())

    def _path(self, number: int) -> Path:
        return self._folder / f"{_PREFIX}{number}{_SUFFIX}"

    @contextmanager
    def _unless_missing(self, number: int) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except OSError as error:
            raise file_error(self._path(number), error, "check its rights, and the disk") from None
