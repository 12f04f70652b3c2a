"""The container of every file that Beltwise stores: a versioned header, a checksum and msgpack.

It is the one module of `detectors` that touches the disk, so that `model.save` can exist.
"""

import os
import re
import secrets
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
import numpy as np
from pydantic import ValidationError

from beltwise.detectors.errors import DamageError, InputError, file_error
from beltwise.detectors.settings import Settings

ContentT = TypeVar("ContentT")
_SMALL = 256
_SECONDS_FOR_READERS, _SECONDS_BETWEEN_ATTEMPTS = 2.0, 0.02


@cache
def element_type(annotation: Any) -> np.dtype[Any]:
    """The stored type of an array comes from its field's annotation, never from the input."""
    element: np.dtype[Any] = np.dtype(get_args(get_args(annotation)[1])[0])
    return element.newbyteorder("<")


def content_of(array: Any) -> bytes | memoryview:
    """To copy a small array is quicker than to make a view of it."""
    return array.tobytes() if array.size < _SMALL else np.ascontiguousarray(array).data


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, content_of(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Settings):
        return value.model_dump(mode="json", exclude_unset=True)
    raise InputError(f"{value!r:.60} cannot be stored; use text, whole numbers or floats as labels and keys")


def _decode(kind: Any, stored: Any) -> Any:
    if get_origin(kind) is not np.ndarray:
        return kind.model_validate(stored)
    shape, content = stored
    return np.frombuffer(content, element_type(kind)).reshape(shape).copy()


def pack(content: object) -> bytes:
    """Dataclasses and structs of plain values, arrays and settings, as msgpack."""
    return msgspec.msgpack.encode(content, enc_hook=_encode)


def unpack(body: bytes, schema: type[ContentT]) -> ContentT:
    return msgspec.msgpack.decode(body, type=schema, dec_hook=_decode)


def copied(content: ContentT) -> ContentT:
    """A deep copy of just the stored fields, so that nothing cached comes along."""
    return unpack(pack(content), type(content))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It becomes `path`, whole and synced, only if the block succeeds."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.touch()
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield draft
        sync(draft)
        move(draft, path)
        sync(path.parent)
    except OSError as error:
        remedy = "close any program that has it open, or " * os.path.isfile(path)  # noqa: PTH113 (it never raises)
        raise file_error(path, error, f"{remedy}choose a folder that exists and is writable") from None
    finally:
        if draft.exists():
            remove(draft)


def move(path: Path, target: Path) -> None:
    """Windows refuses while either is open, as it is for a moment in a reader or a virus scanner."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            path.replace(target)
            return
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    path.replace(target)


def remove(path: Path) -> bool:
    """Whether it is gone. Windows keeps a file that any program has open."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        return False
    return True


def sync(path: Path) -> None:
    """A file or a folder. Windows syncs only what is open for writing, and cannot open a folder."""
    if not path.is_dir():
        descriptor = os.open(path, os.O_RDWR)
    else:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except PermissionError:
            return
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # there, fsync leaves the data in the drive's cache
            import fcntl

            with suppress(OSError):  # network disks lack it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Format:
    """A kind of file. Its first line reads `beltwise KIND format VERSION crc32 CHECKSUM`."""

    kind: str
    version: int
    """The one that is written. Every earlier one is read too."""
    remedy: str
    """What to do when such a file cannot be read."""

    def write(self, path: Path, body: bytes) -> None:
        header = f"beltwise {self.kind} format {self.version} crc32 {zlib.crc32(body):08x}\n"
        with replacing(path) as draft, draft.open("wb") as file:
            file.writelines([header.encode(), body])

    def read(self, path: Path, schema: type[ContentT]) -> ContentT:
        return self.load(path, lambda body: unpack(body, schema))

    def load(self, path: Path, decode: Callable[[bytes], ContentT]) -> ContentT:
        """`decode` gets the body once its checksum has passed."""
        try:
            with path.open("rb") as file:
                header = re.fullmatch(rb"beltwise (\w+) format (\d+) crc32 (\w{8})\n", file.readline(100))
                if not header or header[1].decode() != self.kind:
                    raise DamageError(f"{path}: it is not a whole Beltwise {self.kind} file; {self.remedy}")
                if (version := int(header[2])) > self.version:
                    raise InputError(
                        f"{path}: it has format {version}, and this release reads up to {self.version}; "
                        "upgrade Beltwise"
                    )
                body = file.read()
        except OSError as error:
            raise file_error(path, error, "check the path") from None
        if header[3].decode() != f"{zlib.crc32(body):08x}":
            raise DamageError(f"{path}: it is cut short or damaged; {self.remedy}")
        try:
            return decode(body)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            if unknown := _unknown_choice(error):
                raise InputError(f"{path}: it has {unknown}, which this release lacks; upgrade Beltwise") from None
            raise InputError(f"{path}: its content is invalid ({error}); {self.remedy}") from None


def _unknown_choice(error: BaseException | None) -> str | None:
    """A whole file with a setting of an unknown kind was written by a later release."""
    while error and not isinstance(error, ValidationError):
        error = error.__cause__ or error.__context__
    for fault in error.errors() if isinstance(error, ValidationError) else ():
        if fault["type"] == "literal_error":
            return f"{'.'.join(map(str, fault['loc']))} = {fault['input']!r}"
    return None
