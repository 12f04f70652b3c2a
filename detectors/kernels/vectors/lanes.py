"""A numba type that holds one number for each of `WIDTH` frames, in vector registers.

Lanes never mix, except in `total`, so a frame's result depends neither on its neighbours nor on the batch size.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, overload, register_model

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, kernel

_TARGET = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
# The kernels keep four sums of this width in flight, which then fill half of the registers.
WIDTH = 32 if "+avx512f" in _TARGET.split(",") else 8


class Lanes(Protocol):
    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)
_MANTISSA_BITS = _WORDS([52] * WIDTH)
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _instruction(emit: Callable[..., Any], result: Any = _LANES) -> Callable[..., Any]:
    """Make `emit(builder, *vectors)` callable from kernels. A plain number stands for itself in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
        return emit(builder, *(_as_lanes(context, builder, value, kind) for value, kind in operands))

    def declare(typing_context: Any, *operands: Any) -> Any:
        return result(types.StarArgTuple.from_types(operands)), generate

    instruction: Callable[..., Any] = intrinsic(declare)
    return instruction


def _call(builder: Any, name: str, *operands: Any) -> Any:
    kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), operands)


def _emit_total(builder: Any, vector: Any) -> Any:
    width = WIDTH
    while width > 1:
        width //= 2
        picks = ir.VectorType(ir.IntType(32), width)
        low, high = (builder.shuffle_vector(vector, vector, picks(list(range(at, at + width)))) for at in (0, width))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, ir.IntType(32)(0))


splat: Callable[[float], Lanes] = _instruction(lambda b, x: x)
total: Callable[[Lanes], float] = _instruction(_emit_total, types.float64)
absolute: Callable[[Lanes], Lanes] = _instruction(lambda b, x: _call(b, "fabs", x))
multiply_add: Callable[..., Lanes] = _instruction(lambda b, x, y, z: _call(b, "fmuladd", x, y, z))
square_root: Callable[[Lanes], Lanes] = _instruction(lambda b, x: _call(b, "sqrt", x))
# if_less(x, y, then, otherwise). NaN is not less than anything.
if_less: Callable[..., Lanes] = _instruction(lambda b, x, y, p, q: b.select(b.fcmp_ordered("<", x, y), p, q))
# lanes_not_less(x, y): one bit for each lane, the first lowest.
lanes_not_less: Callable[..., int] = _instruction(
    lambda b, x, y: b.zext(b.bitcast(b.fcmp_unordered(">=", x, y), ir.IntType(WIDTH)), ir.IntType(64)), types.int64
)
_rounded: Callable[[Lanes], Lanes] = _instruction(lambda b, x: _call(b, "rint", x))
_into_exponent: Callable[[Lanes], Lanes] = _instruction(
    lambda b, x: b.bitcast(b.shl(b.bitcast(x, _WORDS), _MANTISSA_BITS), _DOUBLES)
)
_biased_exponent: Callable[[Lanes], Lanes] = _instruction(
    lambda b, x: b.uitofp(b.lshr(b.bitcast(x, _WORDS), _MANTISSA_BITS), _DOUBLES)
)


def _define_operator(symbol: Any, name: str) -> None:
    apply = _instruction(lambda builder, x, y: getattr(builder, name)(x, y))
    overload(symbol, strict=False)(lambda x, y: (lambda x, y: apply(x, y)) if x == _LANES else None)


for _symbols, _name in (
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub, operator.isub), "fsub"),
    ((operator.mul, operator.imul), "fmul"),
    ((operator.truediv,), "fdiv"),
):
    for _symbol in _symbols:
        _define_operator(_symbol, _name)


def is_plain(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, _DOUBLES.as_pointer()), [row])


def _declare_load(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=8)

    return (_LANES(array, row), generate) if is_plain(array) else None


def _declare_store(typing_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=8)

    return (types.none(array, row, _LANES), generate) if is_plain(array) else None


def _declare_prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.bitcast(_row_address(context, builder, signature, arguments), cgutils.voidptr_t)
        hints = list(map(ir.IntType(32), (0, 3, 1)))  # to read, into the nearest cache, data
        kind = ir.FunctionType(ir.VoidType(), [first.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 8 * WIDTH, 64):
            builder.call(function, [builder.gep(first, [ir.IntType(64)(line)]), *hints])

    return (types.none(array, row), generate) if is_plain(array) else None


# These see a contiguous array of any shape as rows of WIDTH numbers. Only `prefetch` may name one past its end.
prefetch: Callable[[Floats, int], None] = intrinsic(_declare_prefetch)
load: Callable[[Floats, int], Lanes] = intrinsic(_declare_load)
store: Callable[[Floats, int, Lanes], None] = intrinsic(_declare_store)


def _generate_part(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, start, stop, *stored = arguments
    first = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [start])
    address, count, one = builder.bitcast(first, _DOUBLES.as_pointer()), builder.sub(stop, start), start.type(1)
    count = builder.select(builder.icmp_signed("<", count, count.type(WIDTH)), count, count.type(WIDTH))
    bits = builder.trunc(builder.sub(builder.shl(one, count), one), ir.IntType(WIDTH))
    operands = [address, ir.IntType(32)(8), builder.bitcast(bits, ir.VectorType(ir.IntType(1), WIDTH))]
    name, operands = ("store", stored + operands) if stored else ("load", operands + [_DOUBLES(None)])
    kind = ir.FunctionType(ir.VoidType() if stored else _DOUBLES, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{WIDTH}f64.p0")
    result = builder.call(function, operands)
    return None if stored else result


def _declare_load_part(typing_context: Any, array: Any, start: Any, stop: Any) -> Any:
    return (_LANES(array, types.intp, types.intp), _generate_part) if is_plain(array) else None


def _declare_store_part(typing_context: Any, array: Any, start: Any, stop: Any, lanes: Any) -> Any:
    return (types.none(array, types.intp, types.intp, _LANES), _generate_part) if is_plain(array) else None


# For one long vector: both touch only array[start:stop], and up to WIDTH numbers of that. The rest load as zeros.
load_part: Callable[[Floats, int, int], Lanes] = intrinsic(_declare_load_part)
store_part: Callable[[Floats, int, int, Lanes], None] = intrinsic(_declare_store_part)


@kernel
def allocate(rows: int) -> Floats:
    """Uninitialised (rows, WIDTH) that starts on a cache line: a load across two lines takes twice as long."""
    memory = np.empty(rows * WIDTH + 8)
    skip = -(np.int64(memory.ctypes.data) // 8) % 8
    return memory[skip : skip + rows * WIDTH].reshape(rows, WIDTH)


@kernel
def zero_tiles(tiles: int, rows: int) -> Floats:
    """(tiles, rows, WIDTH), likewise aligned."""
    memory = allocate(tiles * rows)
    for row in range(len(memory)):
        store(memory, row, splat(0.0))
    return memory.reshape(tiles, rows, WIDTH)


@inlined
def minimum(x: Lanes, y: Lanes | float) -> Lanes:
    return if_less(x, y, x, y)


@inlined
def maximum(x: Lanes, y: Lanes | float) -> Lanes:
    return if_less(y, x, x, y)


_LN2 = math.log(2)
_LN2_HEAD = float(np.float32(_LN2))  # short enough that its product with any exponent is exact
_LN2_REST = -1.904654299957768e-09
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@inlined
def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    value = splat(coefficients[0])
    for coefficient in coefficients[1:]:
        value = multiply_add(value, x, coefficient)
    return value


@inlined
def _power_of_two(exponent: Lanes) -> Lanes:
    return _into_exponent(exponent + (2.0**52 + 1023))


@inlined
def exp(x: Lanes) -> Lanes:
    """Good to a few units in the last place. Zero below -700, so that no slow subnormal arises."""
    bounded = minimum(maximum(x, -700.0), 700.0)
    twos = _rounded(bounded * (1 / _LN2))
    rest = multiply_add(twos, -_LN2_REST, multiply_add(twos, -_LN2_HEAD, bounded))
    return if_less(x, -700.0, 0.0, _polynomial(rest, _EXP_SERIES) * _power_of_two(twos))


@inlined
def log(x: Lanes) -> Lanes:
    """For positive, finite, normal numbers."""
    twos = _biased_exponent(x * math.sqrt(2)) - 1023.0
    near_one = x * _power_of_two(twos * -1.0)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return multiply_add(twos, _LN2, ratio * _polynomial(ratio * ratio, _ATANH_SERIES))
