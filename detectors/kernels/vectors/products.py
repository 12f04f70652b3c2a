"""The products of matrices and vectors in which the kernels spend their time."""

from typing import TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.compiling import inlined, summing
from beltwise.detectors.kernels.vectors.lanes import WIDTH, Lanes, load, load_part, multiply_add, splat, store, total

BLOCK = 4
"""Rows of a matrix that are applied together. Whiteners and offsets are padded with zeros to a multiple of it."""

Block: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]


@inlined
def on_diagonal(matrix: Floats, j: int) -> float:
    """Of a covariance or a scatter: a square one, or a diagonal that is stored as one row."""
    return matrix[min(j, len(matrix) - 1), j]  # type: ignore[no-any-return]


@inlined
def store_block(tile: Floats, row: int, block: Block) -> None:
    store(tile, row, block[0])
    store(tile, row + 1, block[1])
    store(tile, row + 2, block[2])
    store(tile, row + 3, block[3])


@inlined
def add_products(sums: Block, matrix: Floats, row: int, tile: Floats, start: int, stop: int) -> Block:
    """sums + matrix[row : row + BLOCK, start:stop] @ tile[start:stop]"""
    y0, y1, y2, y3 = sums
    # Unsigned indices spare the test for negative ones.
    w0, w1, w2, w3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
    for j in range(start, stop):
        z, column = load(tile, j), np.uint64(j)
        y0 = multiply_add(z, matrix[w0, column], y0)
        y1 = multiply_add(z, matrix[w1, column], y1)
        y2 = multiply_add(z, matrix[w2, column], y2)
        y3 = multiply_add(z, matrix[w3, column], y3)
    return y0, y1, y2, y3


@inlined
def whiten(tile: Floats, whitener: Floats, offset: Floats, diagonal: bool, white: Floats) -> Lanes:
    """Fill `white` with whitener @ tile + offset, and return its squared length."""
    features = len(tile)
    squared = splat(0.0)
    if whitener.shape[1] < features:  # just the diagonal is stored
        for j in range(len(offset)):
            y = multiply_add(load(tile, min(j, features - 1)), whitener[j, 0], offset[j])
            store(white, j, y)
            squared = multiply_add(y, y, squared)
        return squared
    for row in range(0, features, BLOCK):
        w0, w1, w2, w3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        block = splat(offset[w0]), splat(offset[w1]), splat(offset[w2]), splat(offset[w3])
        y0, y1, y2, y3 = add_products(block, whitener, row, tile, 0, 0 if diagonal else row)
        # The corner on the diagonal, without its zeros.
        z = load(tile, row)
        y0, y1 = multiply_add(z, whitener[w0, w0], y0), multiply_add(z, whitener[w1, w0], y1)
        y2, y3 = multiply_add(z, whitener[w2, w0], y2), multiply_add(z, whitener[w3, w0], y3)
        if row + 1 < features:
            z = load(tile, row + 1)
            y1, y2 = multiply_add(z, whitener[w1, w1], y1), multiply_add(z, whitener[w2, w1], y2)
            y3 = multiply_add(z, whitener[w3, w1], y3)
        if row + 2 < features:
            z = load(tile, row + 2)
            y2, y3 = multiply_add(z, whitener[w2, w2], y2), multiply_add(z, whitener[w3, w2], y3)
        if row + 3 < features:
            y3 = multiply_add(load(tile, row + 3), whitener[w3, w3], y3)
        store_block(white, row, (y0, y1, y2, y3))
        squared = multiply_add(y3, y3, multiply_add(y2, y2, multiply_add(y1, y1, multiply_add(y0, y0, squared))))
    return squared


@inlined
def moved_length(white: Floats, offset: Floats, applied: Floats) -> Lanes:
    """The squared length that `white` would have had with `offset` in place of the one `applied`."""
    squared = splat(0.0)
    for j in range(len(white)):
        y = load(white, j) + (offset[j] - applied[j])
        squared = multiply_add(y, y, squared)
    return squared


@inlined
def dot(one: Floats, other: Floats) -> float:
    """Over the length of the first."""
    sums = splat(0.0)
    for at in range(0, len(one), WIDTH):
        sums = multiply_add(load_part(one, at, len(one)), load_part(other, at, len(one)), sums)
    return total(sums)


@summing
def squared_gap(one: Floats, other: Floats) -> float:
    squared = 0.0
    for j in range(len(one)):
        squared += (one[j] - other[j]) ** 2
    return squared
