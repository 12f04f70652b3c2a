"""A numba type that holds one number for each of `WIDTH` frames, in vector registers.

Lanes never mix, except in `total`, so a frame's result depends neither on its neighbours nor on the batch size.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, instruction, kernel
from beltwise.detectors.kernels.vectors.width import WIDTH as WIDTH


class Lanes(Protocol):
    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...


splat: Callable[[float], Lanes] = instruction("splat")
total: Callable[[Lanes], float] = instruction("total")
absolute: Callable[[Lanes], Lanes] = instruction("absolute")
multiply_add: Callable[..., Lanes] = instruction("multiply_add")
square_root: Callable[[Lanes], Lanes] = instruction("square_root")
# if_less(x, y, then, otherwise). NaN is not less than anything.
if_less: Callable[..., Lanes] = instruction("if_less")
# lanes_not_less(x, y): one bit for each lane, the first lowest.
lanes_not_less: Callable[..., int] = instruction("lanes_not_less")
trailing_zeros: Callable[[int], int] = instruction("trailing_zeros")
_rounded: Callable[[Lanes], Lanes] = instruction("rounded")
_into_exponent: Callable[[Lanes], Lanes] = instruction("into_exponent")
_biased_exponent: Callable[[Lanes], Lanes] = instruction("biased_exponent")

# These see a contiguous array of any shape as rows of WIDTH numbers. Only `prefetch` may name one past its end.
prefetch: Callable[[Floats, int], None] = instruction("prefetch")
load: Callable[[Floats, int], Lanes] = instruction("load")
store: Callable[[Floats, int, Lanes], None] = instruction("store")

# For one long vector: both touch only array[start:stop], and up to WIDTH numbers of that. The rest load as zeros.
load_part: Callable[[Floats, int, int], Lanes] = instruction("load_part")
store_part: Callable[[Floats, int, int, Lanes], None] = instruction("store_part")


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
