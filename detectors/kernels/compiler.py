"""How kernels are compiled: once, cached on disk, and never with all of `fastmath`, which would hide NaN."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import event
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from beltwise.detectors.kernels.caching import KernelCache

_SECONDS_PER_REPORT = 4


def cached(function: Callable[..., Any], may_allocate: bool) -> Any:
    # What is not stated here would be taken over from the first caller.
    options = {"error_model": "numpy", "fastmath": False, "forceinline": False, "_nrt": may_allocate}
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
    with suppress(RuntimeError):  # no folder can be written to, so it is compiled in memory
        dispatcher._cache = KernelCache(function)
    return dispatcher


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False, **options)(function)


def type_of(value: object) -> Any:
    """Also of what was registered in the middle of a compilation."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(value)


class _Progress(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._started = 0
        self._reported = 0.0

    def on_start(self, compilation: Any) -> None:
        dispatcher = compilation.data["dispatcher"]
        if not (dispatcher.py_func.__module__.startswith("beltwise.") and dispatcher.targetoptions.get("nogil")):
            return
        log = logging.getLogger("beltwise")
        if not self._started:
            is_cached = isinstance(dispatcher._cache, KernelCache)
            how_often = (
                "the first time only" if is_cached else "at every start, until NUMBA_CACHE_DIR names a writable folder"
            )
            log.info("Compiling for this machine. It takes some seconds, %s.", how_often)
            self._reported = time.monotonic()
        elif time.monotonic() - self._reported > _SECONDS_PER_REPORT:
            log.info("Still compiling, now at routine %d.", self._started + 1)
            self._reported = time.monotonic()
        self._started += 1

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Progress())
