"""How kernels are declared. numba is loaded only when the first one is called, so clients never wait for it."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from importlib import import_module
from typing import Any, TypeAlias, TypeVar, cast

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
Fields: TypeAlias = tuple[Any, ...]
"""A named tuple as a plain one, made by `[:]`. numba takes a microsecond less to recognise it."""


def _loaded(module: str) -> Any:
    return import_module(f"{__package__}.{module}")


class _Deferred:
    """Stands for what `make` returns, for Python and for numba, and makes it at the first use."""

    __slots__ = ("__call__", "__dict__")  # so that each has a `__call__` of its own, with no Python code in between

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self.__call__ = self._first_call

    @cached_property
    def made(self) -> Any:
        return self._make()

    @cached_property
    def _callee(self) -> Any:
        """What a kernel calls."""
        return self.made

    @cached_property
    def _numba_type_(self) -> Any:
        return _loaded("compiler").type_of(self._callee)

    def _first_call(self, *arguments: Any, **named: Any) -> Any:
        self.__call__ = self.made
        return self.made(*arguments, **named)


class _Kernel(_Deferred):
    @cached_property
    def _callee(self) -> Any:
        return _loaded("linking").call_by_name(self.made.py_func)


def _kernel(function: FunctionT, may_allocate: bool) -> FunctionT:
    deferred = _Kernel(lambda: _loaded("compiler").cached(function, may_allocate))
    return cast(FunctionT, update_wrapper(deferred, function))


def _inlined(function: FunctionT, **options: Any) -> FunctionT:
    deferred = _Deferred(lambda: _loaded("compiler").inlined(function, **options))
    return cast(FunctionT, update_wrapper(deferred, function))


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python or other kernels call.

    It may call those in its own file, in this folder, and in its own folder if that is named `kernels`.
    """
    return _kernel(function, may_allocate=True)


def bare_kernel(function: FunctionT) -> FunctionT:
    """A kernel that makes no array, and so spends no time on counting references."""
    return _kernel(function, may_allocate=False)


def inlined(function: FunctionT) -> FunctionT:
    """Compile a function into its callers. Like a bare kernel, it makes no array, and must return none."""
    return _inlined(function)


def summing(function: FunctionT) -> FunctionT:
    """Like `inlined`, but its sums may be reordered, to run along vectors. Not for what must equal a tile's result."""
    return _inlined(function, fastmath={"reassoc", "contract"})


def instruction(name: str, *arguments: Any) -> Any:
    """For kernels alone: the one of that name in `vectors/instructions.py`, or what that makes of the arguments."""

    def make() -> Any:
        found = getattr(_loaded("vectors.instructions"), name)
        return found(*arguments) if arguments else found

    return _Deferred(make)
