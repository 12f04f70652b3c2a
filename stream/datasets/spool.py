"""Records that wait on disk between two steps."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from beltwise.detectors.archive import pack, replacing, unpack

T = TypeVar("T")
_LENGTH_BYTES = 8


def spooling(records: Iterable[T], path: Path) -> Iterator[T]:
    """Passes them on. The file appears once it is whole, so a task that dies or runs twice does no harm."""
    with replacing(path) as draft, draft.open("wb") as file:
        for record in records:
            packed = pack(record)
            file.writelines([len(packed).to_bytes(_LENGTH_BYTES), packed])
            yield record


def spooled(path: Path, schema: type[T]) -> Iterator[T]:
    with path.open("rb") as file:
        while length := int.from_bytes(file.read(_LENGTH_BYTES)):
            yield unpack(file.read(length), schema)
