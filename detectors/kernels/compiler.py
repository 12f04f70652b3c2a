"""How kernels are compiled: once, cached on disk, and never with all of `fastmath`, which would hide NaN."""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from beltwise.detectors.kernels.vectors.width import WIDTH

_HERE = Path(__file__).parent
_SHARED_SOURCE = zlib.crc32(b"".join(map(Path.read_bytes, [*sorted(_HERE.rglob("*.py")), _HERE.parent / "flags.py"])))
_CHECKSUM_BYTES = 4


def cached(function: Callable[..., Any], may_allocate: bool) -> Any:
    # numba renews a cache when the kernel's own file changes, but not when a callee's does. It goes by this name.
    function.__qualname__ = f"{function.__name__}_{_SHARED_SOURCE:08x}_{WIDTH}"
    dispatcher = njit(nogil=True, error_model="numpy", _nrt=may_allocate, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no folder can be written to, so it is compiled in memory
        dispatcher._cache = _Cache(function)
    return dispatcher


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False, **options)(function)


def type_of(value: object) -> Any:
    """Also of what was registered in the middle of a compilation."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(value)


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _is_whole(path: str) -> bool:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return len(content) > _CHECKSUM_BYTES and content == _with_checksum(content[:-_CHECKSUM_BYTES])


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A damaged file counts as missing. numba would crash on it, or run its machine code."""

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BytesIO]:
        yield (content := BytesIO())
        with super()._open_for_write(path) as file:
            file.write(_with_checksum(content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start's time
            super().save_overload(signature, compiled)


@cache
def _announce(is_cached: bool) -> None:
    how_often = "the first time only" if is_cached else "at every start, until NUMBA_CACHE_DIR names a writable folder"
    logging.getLogger("beltwise").info("Compiling for this machine. It takes some seconds, %s.", how_often)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if dispatcher.py_func.__module__.startswith("beltwise.") and dispatcher.targetoptions.get("nogil"):
            _announce(isinstance(dispatcher._cache, _Cache))

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
