"""How kernels are compiled: once, cached on disk, and never with all of `fastmath`, which would hide NaN."""

import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import register_jitable

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Fields: TypeAlias = tuple[Any, ...]
"""A named tuple as a plain one, made by `[:]`. numba takes a microsecond less to recognise it."""

_HERE = Path(__file__).parent
_SHARED_SOURCE = zlib.crc32(b"".join(map(Path.read_bytes, [*sorted(_HERE.rglob("*.py")), _HERE.parent / "flags.py"])))


def _compiled(function: FunctionT, may_allocate: bool) -> FunctionT:
    # numba renews a cache when the kernel's own file changes, but not when a callee's does. It goes by this name.
    function.__qualname__ += f"_{_SHARED_SOURCE:08x}"
    options = {"error_model": "numpy", "_nrt": may_allocate, "no_cfunc_wrapper": True}
    return cast(FunctionT, njit(cache=True, nogil=True, **options)(function))


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls. It may call those in this folder, and in its own file."""
    return _compiled(function, may_allocate=True)


def bare_kernel(function: FunctionT) -> FunctionT:
    """A kernel that makes no array, and so spends no time on counting references."""
    return _compiled(function, may_allocate=False)


def inlined(function: FunctionT) -> FunctionT:
    """Compile a function into its callers. Like a bare kernel, it makes no array, and must return none."""
    return cast(FunctionT, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


def summing(function: FunctionT) -> FunctionT:
    """Like `inlined`, but its sums may be reordered, to run along vectors. Not for what must equal a tile's result."""
    options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
    return cast(FunctionT, register_jitable(forceinline=True, **options)(function))


@cache
def _announce() -> None:
    logging.getLogger("beltwise").info("Compiling for this machine. It takes some seconds, the first time only.")


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("beltwise."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
