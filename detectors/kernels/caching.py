"""Compiled kernels on disk."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from beltwise.detectors.kernels.linking import with_links
from beltwise.detectors.kernels.vectors.width import WIDTH

_CHECKSUM_BYTES = 4


@cache
def _source_in(folder: Path) -> int:
    return zlib.crc32(b"".join(map(Path.read_bytes, sorted(folder.rglob("*.py")))))


def _callees_of(function: Callable[..., Any]) -> list[int]:
    """Checksums of the other files that a kernel may use. numba renews a cache only when its own file changes."""
    here = Path(__file__).parent
    own = [folder for folder in Path(function.__code__.co_filename).parents[:2] if folder.name == "kernels"]
    return [zlib.crc32((here.parent / "flags.py").read_bytes()), *map(_source_in, [here, *own])]


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A damaged file counts as missing. numba would crash on it, or run its machine code.

    Each file is named after all that its code depends on. numba's index can mix up what two processes save at once.
    """

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name_of(key), data)

    def load(self, key: Any) -> Any:
        name = self._name_of(key)
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        is_whole = len(content) > _CHECKSUM_BYTES and content == _with_checksum(content[:-_CHECKSUM_BYTES])
        return self._load_data(name) if is_whole else None

    def _name_of(self, key: Any) -> str:
        signature, *machine_and_code = key
        causes = list(map(str, signature)), machine_and_code, self._version, self._source_stamp, WIDTH
        return f"{Path(self._index_name).stem}.{hashlib.sha256(repr(causes).encode()).hexdigest()[:20]}.nbc"

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BytesIO]:
        yield (content := BytesIO())
        with super()._open_for_write(path) as file:
            file.write(_with_checksum(content.getvalue()))


class KernelCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _callees_of(function)
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile. Code that is compiled already needs only the runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start's time
            super().save_overload(signature, with_links(compiled))
