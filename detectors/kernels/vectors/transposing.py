"""Turning rows into tiles and back, a small square at a time."""

from collections.abc import Callable

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, instruction


def _by_squares(side: int) -> Callable[[Floats, Floats, int, int], None]:
    """A transposition of at least `side` rows and columns. The last squares overlap the ones before."""
    square = instruction("transposing_square", side)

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
