"""The machine instructions behind `lanes`, which says what each does. Only the compiler loads this file."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

from beltwise.detectors.kernels.vectors.width import WIDTH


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


splat = _instruction(lambda b, x: x)
total = _instruction(_emit_total, types.float64)
absolute = _instruction(lambda b, x: _call(b, "fabs", x))
multiply_add = _instruction(lambda b, x, y, z: _call(b, "fmuladd", x, y, z))
square_root = _instruction(lambda b, x: _call(b, "sqrt", x))
if_less = _instruction(lambda b, x, y, p, q: b.select(b.fcmp_ordered("<", x, y), p, q))
lanes_not_less = _instruction(
    lambda b, x, y: b.zext(b.bitcast(b.fcmp_unordered(">=", x, y), ir.IntType(WIDTH)), ir.IntType(64)), types.int64
)
rounded = _instruction(lambda b, x: _call(b, "rint", x))
into_exponent = _instruction(lambda b, x: b.bitcast(b.shl(b.bitcast(x, _WORDS), _MANTISSA_BITS), _DOUBLES))
biased_exponent = _instruction(lambda b, x: b.uitofp(b.lshr(b.bitcast(x, _WORDS), _MANTISSA_BITS), _DOUBLES))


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


def _is_plain(array: Any) -> bool:
    return bool(array.layout == "C" and array.dtype == types.float64)


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(array.data, _DOUBLES.as_pointer()), [row])


def _declare_load(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=8)

    return (_LANES(array, row), generate) if _is_plain(array) else None


def _declare_store(typing_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=8)

    return (types.none(array, row, _LANES), generate) if _is_plain(array) else None


def _declare_prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.bitcast(_row_address(context, builder, signature, arguments), cgutils.voidptr_t)
        hints = list(map(ir.IntType(32), (0, 3, 1)))  # to read, into the nearest cache, data
        kind = ir.FunctionType(ir.VoidType(), [first.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 8 * WIDTH, 64):
            builder.call(function, [builder.gep(first, [ir.IntType(64)(line)]), *hints])

    return (types.none(array, row), generate) if _is_plain(array) else None


prefetch = intrinsic(_declare_prefetch)
load = intrinsic(_declare_load)
store = intrinsic(_declare_store)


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
    return (_LANES(array, types.intp, types.intp), _generate_part) if _is_plain(array) else None


def _declare_store_part(typing_context: Any, array: Any, start: Any, stop: Any, lanes: Any) -> Any:
    return (types.none(array, types.intp, types.intp, _LANES), _generate_part) if _is_plain(array) else None


load_part = intrinsic(_declare_load_part)
store_part = intrinsic(_declare_store_part)


def _shuffled(builder: Any, vectors: list[Any]) -> list[Any]:
    """Each round swaps one bit of the row's number with that bit of the column's."""
    side = len(vectors)
    picks = ir.VectorType(ir.IntType(32), side)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        low = [side + at - bit if at & bit else at for at in range(side)]
        vectors = [
            builder.shuffle_vector(vectors[row & ~bit], vectors[row | bit], picks([at + (row & bit) for at in low]))
            for row in range(side)
        ]
    return vectors


def transposing_square(side: int) -> Any:
    """Of (source, target, i, j): the square that begins at source[i, j] goes to target[j, i]."""
    pointer = ir.VectorType(ir.DoubleType(), side).as_pointer()

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(argument: int, row: Any, down: int, column: Any) -> Any:
            kind, place = signature.args[argument], [builder.add(row, row.type(down)), column]
            array = context.make_array(kind)(context, builder, arguments[argument])
            return builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, place), pointer)

        i, j = arguments[2:]
        vectors = [builder.load(address(0, i, down, j), align=8) for down in range(side)]
        for down, vector in enumerate(_shuffled(builder, vectors)):
            builder.store(vector, address(1, j, down, i), align=8)

    def declare(typing_context: Any, source: Any, target: Any, i: Any, j: Any) -> Any:
        signature = types.none(source, target, types.intp, types.intp)
        return (signature, generate) if _is_plain(source) and _is_plain(target) else None

    return intrinsic(declare)
