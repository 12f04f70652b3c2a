"""One kernel calls another by name. numba would copy the callee into each caller, and optimise it there again."""

import copy
import hashlib
import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_SYMBOL = re.compile(r"beltwise_kernel_[0-9a-f]+")
_links: dict[str, Callable[[], Any]] = {}
"""By symbol: what defines it in another process."""


def _link(module: str, name: str, argument_types: tuple[Any, ...]) -> Any:
    """Load or compile a kernel, under a symbol that is the same in every process. Returns how to call that."""
    dispatcher = getattr(import_module(module), name).made
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    identity = repr((module, name, list(map(str, argument_types))))
    symbol = f"beltwise_kernel_{hashlib.sha256(identity.encode()).hexdigest()[:20]}"
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))
    _links[symbol] = partial(_link, module, name, argument_types)
    descriptor = copy.copy(compiled.fndesc)
    descriptor.mangled_name = symbol
    return descriptor


def call_by_name(function: Callable[..., Any]) -> Any:
    """What other kernels call in place of this one. It takes every argument by position."""

    def declare(typing_context: Any, *given: Any) -> Any:
        argument_types = tuple(map(types.unliteral, given))
        descriptor = _link(function.__module__, function.__name__, argument_types)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            return context.call_internal(builder, descriptor, descriptor.restype(*argument_types), values)

        return descriptor.restype(types.StarArgTuple.from_types(argument_types)), generate

    return intrinsic(declare)


def with_links(compiled: Any) -> Any:
    """For the cache: the kernels that it calls are loaded before it is."""
    called = sorted(set(_SYMBOL.findall(compiled.library.get_llvm_str())))
    return compiled._replace(reload_init=[_links[symbol] for symbol in called])
