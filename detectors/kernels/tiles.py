"""Rows of raw features into tiles of transformed ones, and back."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import bare_kernel, inlined, kernel
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    Lanes,
    absolute,
    allocate,
    exp,
    if_less,
    load,
    log,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
)
from beltwise.detectors.kernels.vectors.transposing import transpose

# Far beyond any real value, yet its square, whitened, is still finite.
_LARGEST = 1e100
_TILES_AHEAD = 64 // WIDTH
CENTRE, GAIN, POWER, CURVED_CENTRE, CURVED_GAIN, LOG_GAIN = range(6)
"""The columns of a transform's `steps`, which has a row for each feature."""


class Tiles(NamedTuple):
    """Frames side by side, `WIDTH` to a tile. Lanes past the last frame hold a complete frame of no meaning."""

    values: Floats
    """(tiles, features, WIDTH); NaN where a feature is missing or infinite."""
    observed: Floats
    """(tiles, WIDTH): how many features each frame has."""
    log_gain: Floats
    """(tiles, WIDTH): the log of the factor by which those features were scaled."""


@inlined
def _yeo_johnson(z: Lanes, power: float) -> Lanes:
    exponent = if_less(z, 0.0, 2.0 - power, power)
    size = (exp(log(absolute(z) + 1.0) * exponent) - 1.0) / exponent
    return if_less(z, 0.0, size * -1.0, size)


@inlined
def _bounded(z: Lanes) -> Lanes:
    return minimum(maximum(z, -_LARGEST), _LARGEST)


@kernel
def tile_rows(rows: Floats, columns: Ints, steps: Floats) -> tuple[Floats, Floats, Floats]:
    """The fields of `Tiles`."""
    features, count = len(columns), -(-len(rows) // WIDTH)
    values = allocate(count * features).reshape(count, features, WIDTH)
    observed, log_gain, turned = allocate(count), allocate(count), allocate(rows.shape[1])
    for t in range(count):
        if len(rows) < (t + 1) * WIDTH:
            for j in range(features):
                store(turned, columns[j], splat(steps[j, CENTRE]))
        transpose(rows[t * WIDTH : (t + 1) * WIDTH], turned)
        present = scaling = splat(0.0)
        for j in range(features):
            prefetch(rows, (t + _TILES_AHEAD) * rows.shape[1] + j)  # memory is then read while this computes
            raw = load(turned, columns[j])
            z = _bounded((raw - steps[j, CENTRE]) * steps[j, GAIN])
            if steps[j, POWER] != 1.0:
                z = _bounded((_yeo_johnson(z, steps[j, POWER]) - steps[j, CURVED_CENTRE]) * steps[j, CURVED_GAIN])
            store(values, t * features + j, if_less(absolute(raw), np.inf, z, np.nan))
            present += if_less(absolute(raw), np.inf, 1.0, 0.0)
            scaling += if_less(absolute(raw), np.inf, steps[j, LOG_GAIN], 0.0)
        store(observed, t, present)
        store(log_gain, t, scaling)
    return values, observed, log_gain


@bare_kernel
def untile(values: Floats, log_gain: Floats, in_raw_units: bool, rows: Floats) -> None:
    """Write log densities, (tiles, classes, WIDTH), into (rows, classes). It overwrites them."""
    for t in range(len(values)):
        for k in range(values.shape[1] if in_raw_units else 0):
            store(values[t], k, load(values[t], k) + load(log_gain, t))
        transpose(values[t], rows[t * WIDTH : (t + 1) * WIDTH])
