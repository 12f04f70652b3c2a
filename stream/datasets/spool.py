"""Records that wait on disk between two steps."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TypeVar

from beltwise.detectors.archive import pack, unpack

T = TypeVar("T")
_LENGTH_BYTES = 8


def spooling(records: Iterable[T], path: Path) -> Iterator[T]:
    """Passes them on. The file appears once it is whole, so a task that dies or runs twice does no harm."""
    with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        for record in records:
            packed = pack(record)
            draft.writelines([len(packed).to_bytes(_LENGTH_BYTES), packed])
            yield record
    Path(draft.name).replace(path)


def spooled(path: Path, schema: type[T]) -> Iterator[T]:
    with path.open("rb") as file:
        while length := int.from_bytes(file.read(_LENGTH_BYTES)):
            yield unpack(file.read(length), schema)
