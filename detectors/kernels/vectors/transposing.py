"""Turning rows into tiles and back, a small square at a time."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined
from beltwise.detectors.kernels.vectors.lanes import is_plain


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


def _by_squares(side: int) -> Callable[[Floats, Floats, int, int], None]:
    """A transposition of at least `side` rows and columns. The last squares overlap the ones before."""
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
        return (signature, generate) if is_plain(source) and is_plain(target) else None

    square = intrinsic(declare)

    @inlined
    def transpose(source: Floats, target: Floats, rows: int, columns: int) -> None:
        for i in range(0, rows, side):
            for j in range(0, columns, side):
                square(source, target, min(i, rows - side), min(j, columns - side))

    return transpose


_by_fours, _by_twos, _by_ones = map(_by_squares, (4, 2, 1))


@inlined
def transpose(source: Floats, target: Floats) -> None:
    """target[j, i] = source[i, j], wherever both have such a place."""
    rows, columns = min(len(source), target.shape[1]), min(source.shape[1], len(target))
    if min(rows, columns) >= 4:
        _by_fours(source, target, rows, columns)
    elif min(rows, columns) >= 2:
        _by_twos(source, target, rows, columns)
    else:
        _by_ones(source, target, rows, columns)
